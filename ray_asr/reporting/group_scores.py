"""The best checkpoint against the base model, for each corpus and each language of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ray_asr.common.errors import UserError
from ray_asr.common.tables import format_table
from ray_asr.metrics.groups import group_by_source
from ray_asr.metrics.pooling import get_pooled_metric
from ray_asr.metrics.scores import aggregate_scores, compute_paired_difference
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory
from ray_asr.runs.scored_clips import ScoredClip, read_scored_clips
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.runs.validation_store import ValidationResult

type ScoredClips = Mapping[int, ScoredClip]  # by index among the validation clips

_MIN_CLIPS = 10  # with fewer, the bootstrap confidence interval is far too narrow
_NOT_SCORED = "not scored"
# The best checkpoint changes far less often than the report is rendered.
_compute_cached_difference = lru_cache(maxsize=256)(compute_paired_difference)


@dataclass(frozen=True)
class GroupChange:
    """A rate is None if its validation did not score the group, as before a --val-data is added."""

    attribute: str  # corpus or language
    name: str
    metric: str  # the group's own: cer if it has a language that is written without spaces
    is_ranked: bool
    clip_count: int
    base_rate: float | None
    best_rate: float | None
    difference: tuple[float, float, float] | None  # best minus base, and its 95% CI

    @property
    def is_worse(self) -> bool:
        return bool(self.difference and self.difference[1] > 0 and self.clip_count >= _MIN_CLIPS)


@dataclass(frozen=True)
class GroupComparison:
    step: int  # of the best trained checkpoint
    changes: Sequence[GroupChange]
    warnings: Sequence[str]


def _compare_clips(
    indices: Sequence[int], base: ScoredClips, best: ScoredClips, metric: str
) -> tuple[int, float | None, float | None, tuple[float, float, float] | None]:
    """Return the last four fields of a GroupChange. Rates use the clips that both scored."""
    paired = [
        index
        for index in indices
        if index in base and index in best and base[index].score.chars == best[index].score.chars
        if base[index].score.words == best[index].score.words
    ]
    indices = paired or indices
    before, after = (tuple(side[i].score for i in indices if i in side) for side in (base, best))
    rates = [getattr(aggregate_scores(side), metric) if side else None for side in (before, after)]
    difference = _compute_cached_difference(after, before, metric) if paired else None
    return len(indices), rates[0], rates[1], difference


def _format_warning(change: GroupChange, step: int) -> str:
    hint = "Raise its --data-weight" if change.is_ranked else "Add similar audio to --data"
    return (
        f"The {change.attribute} {change.name} got worse: its {change.metric.upper()} rose from "
        f"{change.base_rate:.4f} to {change.best_rate:.4f} at step {step}. {hint}, or lower the "
        "learning rates."
    )


def _compare_results(
    run: RunDirectory, base: ValidationResult | None, best: ValidationResult
) -> GroupComparison | None:
    rows = read_validation_clips(run).to_pylist()
    if not (groups := group_by_source(rows)):
        return None
    base_clips, best_clips = (
        read_scored_clips(run, base) if base else {},
        read_scored_clips(run, best),
    )
    task = run.read_settings().task
    changes: list[GroupChange] = []
    warnings: dict[tuple[int, ...], str] = {}
    for attribute, by_name in groups.items():
        for name, indices in by_name.items():
            metric = get_pooled_metric((rows[index]["language"] for index in indices), task)
            is_ranked = any(rows[index]["weight"] for index in indices)
            scores = _compare_clips(indices, base_clips, best_clips, metric)
            changes.append(change := GroupChange(attribute, name, metric, is_ranked, *scores))
            if change.is_worse:  # once, if a corpus and a language have the same clips
                warnings.setdefault(tuple(indices), _format_warning(change, best.step))
    return GroupComparison(best.step, changes, list(warnings.values()))


def compare_groups(history: RunHistory) -> GroupComparison | None:
    """None for one corpus in one language, or without a validation of a trained checkpoint."""
    if not (best := history.best_trained):
        return None
    try:
        return _compare_results(history.run, history.base, best)
    except OSError, ValueError, UserError:  # the clips or the settings are no longer readable
        return None


def _format_cells(change: GroupChange) -> Iterator[str]:
    yield from (f"{change.attribute} {change.name}", f"{change.clip_count:,}")
    yield change.metric.upper()
    for rate in (change.base_rate, change.best_rate):
        yield _NOT_SCORED if rate is None else f"{rate:.4f}"
    yield f"{change.difference[0]:+.4f}" if change.difference else ""
    yield ", ".join(["worse"] * change.is_worse + ["monitored"] * (not change.is_ranked))


def format_group_scores(history: RunHistory) -> str:
    """A table and its warnings for the console. Empty if `compare_groups` returns None."""
    if not (comparison := compare_groups(history)):
        return ""
    header = ["", "clips", "metric", "base", f"step {comparison.step}", "change", ""]
    rows = [list(_format_cells(change)) for change in comparison.changes]
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    return "\n".join([format_table(rows, header, "<><>>>", indent=2), *warnings])
