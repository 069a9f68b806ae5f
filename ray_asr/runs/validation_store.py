"""A run's validation results, and retention of the best checkpoints.

Each result is a file named by step and weights digest, so repeating a validation is idempotent.
best_meta.json and val_log.csv are derived only from those files, so they recover after a kill.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

from ray_asr.common.errors import UserError
from ray_asr.common.records import (
    Key,
    dump_record,
    format_versioned_json,
    parse_record,
    parse_versioned_json,
)
from ray_asr.common.spreadsheet import format_csv
from ray_asr.common.storage import StoragePath
from ray_asr.metrics.groups import compute_source_scores
from ray_asr.metrics.pooling import pool_scores
from ray_asr.metrics.scores import ClipScore
from ray_asr.runs.checkpoint import INDEX_FILE, Checkpoint, remove_checkpoint
from ray_asr.runs.directory import BestEntry, RunDirectory, format_checkpoint_name, parse_step
from ray_asr.runs.validation_clips import get_clips_file, read_validation_clips

FORMAT_VERSION = 1
_COLUMNS = ["step", "val_loss", "wer", "cer", "wer_raw", "cer_raw", "loop_rate", "clips", "seconds"]
_GROUP_RATES = ["wer", "cer"]
# What breaks a tie in the error rate.
_LOSS_TIE_BREAK, _RAW_RATE_TIE_BREAK = "val_loss", "raw"


@dataclass(frozen=True)
class GroupResult:
    """The scores of one corpus or one language."""

    attribute: Annotated[str, Key("attribute")]  # corpus or language
    name: Annotated[str, Key("name")]
    clips: Annotated[int, Key("clips")]
    wer: Annotated[float, Key("wer")]
    cer: Annotated[float, Key("cer")]


@dataclass(frozen=True)
class ValidationResult:
    step: Annotated[int, Key("step")]
    weights: Annotated[str, Key("weights")]  # the weights file's digest
    finished_at: Annotated[float, Key("finished_at")]
    val_loss: Annotated[float, Key("val_loss")]
    wer: Annotated[float, Key("wer")]
    cer: Annotated[float, Key("cer")]
    wer_raw: Annotated[float, Key("wer_raw")]
    cer_raw: Annotated[float, Key("cer_raw")]
    loop_rate: Annotated[float, Key("loop_rate")]
    clips: Annotated[int, Key("clips")]
    seconds: Annotated[float, Key("seconds")]
    memory_gb: Annotated[float, Key("memory_gb")] = 0.0
    # `write_result` sets these two. The defaults are those of an earlier release's files.
    groups: Annotated[tuple[GroupResult, ...], Key("groups")] = ()
    tie_break: Annotated[str, Key("tie_break")] = field(default=_LOSS_TIE_BREAK, compare=False)

    @property
    def group_rates(self) -> dict[str, float]:
        """The error rates of `groups`, by their column in val_log.csv."""
        return {
            f"{group.attribute}_{group.name}_{rate}": getattr(group, rate)
            for group in self.groups
            for rate in _GROUP_RATES
        }


def get_rank_key(result: ValidationResult, metric: str) -> tuple[float, float, int]:
    return getattr(result, metric), getattr(result, f"{metric}_raw"), result.step


def rank_results(results: Iterable[ValidationResult], metric: str) -> list[ValidationResult]:
    """Best first. A tie goes to the lower raw error rate, then to the earlier step.

    A run of an earlier release retained its checkpoints by the lower loss, so it keeps that rule.
    """
    results = list(results)
    if any(result.tie_break == _LOSS_TIE_BREAK for result in results):
        return sorted(results, key=lambda r: (getattr(r, metric), r.val_loss, r.step))
    return sorted(results, key=lambda result: get_rank_key(result, metric))


def get_result_file(run: RunDirectory, step: int, weights_digest: str) -> StoragePath:
    return run.validations / f"step-{step:07d}_{weights_digest[:8]}.json"


@dataclass(frozen=True)
class ClipResult:
    path: Annotated[str, Key("path")]
    hypothesis: Annotated[str, Key("hypothesis")]
    score: Annotated[ClipScore, Key("score")]
    corpus: Annotated[str, Key("corpus")] = ""  # `write_result` sets it


def _pool_clip_results(
    run: RunDirectory, result: ValidationResult, clips: Sequence[ClipResult]
) -> tuple[ValidationResult, list[ClipResult]]:
    """Return one clip result for each scored row, since a clip can be in two corpora."""
    by_path = {clip.path: clip for clip in clips}
    rows = [row for row in read_validation_clips(run).to_pylist() if row["path"] in by_path]
    if not any(row["weight"] for row in rows):
        raise UserError(
            "None of the validation clips that rank checkpoints can be read. Fix the files, then "
            "run the command again."
        )
    clips = [replace(by_path[row["path"]], corpus=row["corpus"]) for row in rows]
    scores = [clip.score for clip in clips]
    groups = tuple(
        GroupResult(attribute, name, group.clips, group.wer, group.cer)
        for attribute, by_name in compute_source_scores(rows, scores).items()
        for name, group in by_name.items()
    )
    return replace(result, groups=groups, **asdict(pool_scores(rows, scores))), clips


def write_result(
    run: RunDirectory, result: ValidationResult, clips: Sequence[ClipResult]
) -> ValidationResult:
    """Return the result as stored: with its groups, and pooled by the validation clips' weights."""
    result = replace(result, tie_break=_RAW_RATE_TIE_BREAK)
    if clips and get_clips_file(run).exists():
        result, clips = _pool_clip_results(run, result, clips)
    content = {"result": dump_record(result), "clips": [dump_record(clip) for clip in clips]}
    text = format_versioned_json(content, FORMAT_VERSION, ensure_ascii=False)
    get_result_file(run, result.step, result.weights).write(text)
    return result


def read_result(file: StoragePath) -> tuple[ValidationResult, Iterator[ClipResult]]:
    """The aggregate result, and the per-clip results, which are parsed lazily."""
    content = parse_versioned_json(file.read_bytes(), FORMAT_VERSION, file)
    clips = (parse_record(ClipResult, clip) for clip in content["clips"])
    return parse_record(ValidationResult, content["result"]), clips


class ValidationStore:
    def __init__(self, run: RunDirectory, metric: str) -> None:
        self.run, self.metric = run, metric
        self._results: dict[str, ValidationResult] = {}
        self.refresh()

    def refresh(self) -> None:
        for file in self.run.validations.list_children("step-"):
            if file.name not in self._results:
                with suppress(ValueError):  # corrupt; recomputed if its checkpoint is still pending
                    self._results[file.name] = read_result(file)[0]

    @property
    def by_step(self) -> list[ValidationResult]:
        """One result per step: the most recent, if a step was repeated after a rewind."""
        results = sorted(self._results.values(), key=lambda r: (r.step, r.finished_at))
        return list({result.step: result for result in results}.values())

    @property
    def ranked(self) -> list[ValidationResult]:
        return rank_results(self._results.values(), self.metric)

    @property
    def skipped(self) -> list[int]:
        steps = {parse_step(file) for file in self.run.validations.list_children("skipped_step-")}
        return sorted(steps - {result.step for result in self._results.values()})

    def get_score(self, result: ValidationResult) -> float:
        return getattr(result, self.metric)

    def get_result(self, checkpoint: Checkpoint) -> ValidationResult | None:
        name = get_result_file(self.run, checkpoint.step, checkpoint.weights_digest).name
        return self._results.get(name)

    def list_since_best(self, up_to_step: int) -> list[ValidationResult]:
        """The results after the best one. Steps beyond `up_to_step` predate a rewind."""
        best_step = self.ranked[0].step
        return [result for result in self.by_step if best_step < result.step <= up_to_step]

    def list_pending(self) -> list[Checkpoint]:
        return [c for c in self._open_checkpoints("pending") if not self.get_result(c)]

    def trim_backlog(self, backlog: int, protected: set[int]) -> list[int]:
        """Skip the oldest pending checkpoints beyond `backlog`, except at `protected` steps."""
        pending = self.list_pending()
        candidates = [checkpoint for checkpoint in pending[:-1] if checkpoint.step not in protected]
        skipped = candidates[: max(len(pending) - backlog, 0)]
        for checkpoint in skipped:
            self.record_skipped(checkpoint.step)
            remove_checkpoint(checkpoint.directory)
        return [checkpoint.step for checkpoint in skipped]

    def record_skipped(self, step: int) -> None:
        (self.run.validations / format_checkpoint_name("skipped", step)).write("")

    def apply_results(self, keep: int) -> list[Checkpoint]:
        """Retain the `keep` best validated checkpoints, best first, and delete the others."""
        self.refresh()
        validated = [c for c in self._open_checkpoints("pending") if self.get_result(c)]
        candidates = validated + self._open_checkpoints("best")
        by_result = {self.get_result(checkpoint): checkpoint for checkpoint in candidates}
        results = [result for result in self.ranked if result in by_result][:keep]
        best = [self._promote_checkpoint(by_result[result], result) for result in results]
        self.run.write_best_entries(
            BestEntry(checkpoint.directory.name, result.wer, result.cer, result.step)
            for checkpoint, result in zip(best, results, strict=True)
        )
        (self.run / "val_log.csv").write(self._format_log())
        for checkpoint in candidates:
            if checkpoint not in best and self.get_result(checkpoint):
                remove_checkpoint(checkpoint.directory)
        return best

    def _format_log(self) -> str:
        """A group's cells are empty at the steps that did not score it."""
        rows = [
            {column: getattr(result, column) for column in _COLUMNS} | result.group_rates
            for result in self.by_step
        ]
        header = list(dict.fromkeys([*_COLUMNS, *(column for row in rows for column in row)]))
        return format_csv(header, ([row.get(column, "") for column in header] for row in rows))

    def _promote_checkpoint(self, checkpoint: Checkpoint, result: ValidationResult) -> Checkpoint:
        if checkpoint.directory.name.startswith("best_"):
            return checkpoint
        name = f"{format_checkpoint_name('best', result.step)}_wer-{result.wer:.4f}"
        name += f"_cer-{result.cer:.4f}" if self.metric == "cer" else ""
        if (self.run.checkpoints / name / INDEX_FILE).exists():
            name += f"_{result.weights[:8]}"  # the same step and score occurred before a rewind
        checkpoint.copy_to(self.run.checkpoints / name)
        return Checkpoint.open(self.run.checkpoints / name)

    def _open_checkpoints(self, kind: str) -> list[Checkpoint]:
        return list(self.run.open_complete(self.run.list_checkpoints(kind)))
