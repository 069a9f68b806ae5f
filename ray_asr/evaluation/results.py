"""Evaluation results: error rates with intervals, group scores and the baseline difference."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow as pa

from ray_asr.common.spreadsheet import format_csv
from ray_asr.evaluation.runner import DecodedClip, EvaluationOutput
from ray_asr.metrics.edits import Edits
from ray_asr.metrics.groups import compute_group_scores, compute_source_scores, group_by_source
from ray_asr.metrics.scores import (
    ClipScore,
    Scores,
    aggregate_scores,
    compute_bootstrap_interval,
    compute_paired_difference,
)

METRICS = ("wer", "cer")


@dataclass(frozen=True)
class Difference:
    """The model's error rate minus the baseline's, with its 95% interval. Negative is better."""

    value: float
    low: float
    high: float


def _compute_differences(a: Sequence[ClipScore], b: Sequence[ClipScore]) -> dict[str, Difference]:
    return {name: Difference(*compute_paired_difference(a, b, name)) for name in METRICS}


def _get_rows(decoded: Sequence[DecodedClip], clips: pa.Table) -> list[dict[str, Any]]:
    """A concatenated recording has the row of its first clip."""
    rows = {row["path"]: row for row in clips.to_pylist()}
    return [rows[item.clip.path] for item in decoded]


@dataclass(frozen=True)
class Evaluation:
    model: str
    runtime: str
    metric: str  # wer, or cer for a language that is written without spaces
    clips: int
    audio_sec: float
    wer: float
    cer: float
    wer_raw: float
    cer_raw: float
    loop_rate: float
    rtf: float
    wer_interval: tuple[float, float]
    cer_interval: tuple[float, float]
    groups: dict[str, dict[str, Scores]]  # by attribute, then by label
    unreadable: dict[str, str]
    heard: list[DecodedClip] = field(repr=False)
    baseline: Evaluation | None = None
    difference: dict[str, Difference] | None = None
    split: str | None = None
    edits: Edits | None = None  # in the units of `metric`
    # Counts of the run's own clips, under "train" and "dev": those not scored, and those scored.
    excluded_clips: dict[str, int] | None = None
    seen_clips: dict[str, int] | None = None
    # By `corpus` or `language`, then by name. None without a baseline, or with one of each.
    group_differences: dict[str, dict[str, dict[str, Difference]]] | None = None

    def compare_with(self, baseline: Evaluation, clips: pa.Table) -> Evaluation:
        a, b = ([decoded.score for decoded in result.heard] for result in (self, baseline))
        difference = _compute_differences(a, b)
        by_group = {
            attribute: {
                name: _compute_differences([a[i] for i in indices], [b[i] for i in indices])
                for name, indices in groups.items()
            }
            for attribute, groups in group_by_source(_get_rows(self.heard, clips)).items()
        }
        return replace(
            self, baseline=baseline, difference=difference, group_differences=by_group or None
        )

    def summary(self) -> dict[str, Any]:
        """Every field except the per-clip results, as JSON types."""
        fields = asdict(replace(self, heard=[], baseline=None))
        fields["baseline"] = self.baseline and self.baseline.summary()
        return {key: value for key, value in fields.items() if key != "heard" and value is not None}

    def format_hypotheses_csv(self) -> str:
        header = ["path", "duration", "reference", "hypothesis", "words", "word_errors"]
        header += ["chars", "char_errors", "looped"]
        rows = [
            [item.clip.path, round(item.clip.duration_sec, 3), item.clip.text, item.hypothesis]
            + [getattr(item.score, name) for name in header[4:]]
            for item in self.heard
        ]
        if self.baseline:
            header += ["baseline_hypothesis", "baseline_word_errors"]
            for row, decoded in zip(rows, self.baseline.heard, strict=True):
                row += [decoded.hypothesis, decoded.score.word_errors]
        return format_csv(header, rows)


def summarize_output(
    model: str, output: EvaluationOutput, metric: str, clips: pa.Table, long_form: bool
) -> Evaluation:
    """A `long_form` recording has one corpus and one language, but several speakers."""
    rows = _get_rows(output.clips, clips)
    groups = compute_source_scores(rows, output.scores)
    return Evaluation(
        model=model,
        runtime=output.runtime,
        metric=metric,
        audio_sec=output.audio_sec,
        **asdict(aggregate_scores(output.scores)),
        rtf=output.compute_sec / output.audio_sec,
        wer_interval=compute_bootstrap_interval(output.scores, "wer"),
        cer_interval=compute_bootstrap_interval(output.scores, "cer"),
        groups=groups if long_form else groups | compute_group_scores(rows, output.scores),
        unreadable=output.unreadable,
        heard=output.clips,
    )
