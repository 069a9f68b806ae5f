"""`ray-asr evaluate`: a model's error rates on a corpus, in this process or on a cluster."""

import json
from collections.abc import Iterator

from ray_asr.cluster.inference_launch import open_job_runner
from ray_asr.common.console import format_duration
from ray_asr.common.output_paths import check_output_file
from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table, limit_rows
from ray_asr.config.evaluate import EvaluateSettings
from ray_asr.data.seen_clips import format_seen_counts
from ray_asr.evaluation.corpus import CorpusEvaluator
from ray_asr.evaluation.results import METRICS, Difference, Evaluation
from ray_asr.metrics.groups import SOURCE_ATTRIBUTES
from ray_asr.metrics.scores import describe_difference

_MAX_GROUPS_SHOWN = 8


def run_command(settings: EvaluateSettings) -> Evaluation:
    if settings.hypotheses:
        check_output_file(StoragePath.parse(settings.hypotheses), settings.overwrite)
    evaluator = CorpusEvaluator(settings)
    with open_job_runner(settings.address) as run_job:
        evaluation = evaluator.run(run_job)
    if settings.hypotheses:
        StoragePath.parse(settings.hypotheses).write(evaluation.format_hypotheses_csv())
    return evaluation


def _format_rates(evaluation: Evaluation, title: str = "") -> Iterator[str]:
    rows = []
    for name in METRICS:
        rate, raw, (low, high) = (getattr(evaluation, name + s) for s in ("", "_raw", "_interval"))
        interval = f"95% interval {low:.4f} to {high:.4f}"
        rows.append([name.upper(), f"{rate:.4f}", interval, f"on raw text {raw:.4f}"])
    yield f"\n{title}{evaluation.model} ({evaluation.runtime})"
    yield format_table(rows, align="<>", indent=2)
    yield f"  Loop rate {evaluation.loop_rate:.4f}, real-time factor {evaluation.rtf:.3f}"
    if edits := evaluation.edits:
        unit = "words" if evaluation.metric == "wer" else "characters"
        yield (
            f"  Of {edits.reference_length:,} {unit}: {edits.substitutions:,} substituted, "
            f"{edits.deletions:,} deleted, {edits.insertions:,} inserted"
        )


def _format_difference(metric: str, change: Difference) -> list[str]:
    verdict = describe_difference(change.low, change.high)
    interval = f"95% interval {change.low:+.4f} to {change.high:+.4f}"
    return [metric.upper(), f"{change.value:+.4f}", interval, verdict]


def _format_evaluation(evaluation: Evaluation, unit: str) -> Iterator[str]:
    count = evaluation.clips
    yield f"{count:,} {unit}{'s' * (count > 1)}, {format_duration(evaluation.audio_sec)}"
    if excluded := format_seen_counts(evaluation.excluded_clips or {}):
        yield f"Left out: the run's own {excluded}"
    if seen := format_seen_counts(evaluation.seen_clips or {}):
        yield f"Not a test result: it scores the run's own {seen}"
    yield from _format_rates(evaluation)
    if evaluation.baseline and evaluation.difference:
        yield from _format_rates(evaluation.baseline, "Baseline: ")
        rows = [_format_difference(*item) for item in evaluation.difference.items()]
        yield "\nDifference (model minus baseline)\n" + format_table(rows, align="<>", indent=2)
        for attribute, differences in (evaluation.group_differences or {}).items():
            rows = [
                [name, *_format_difference(*item)]
                for name, by_metric in differences.items()
                for item in by_metric.items()
            ]
            yield f"\nDifference by {attribute}\n" + format_table(rows, align="<<>", indent=2)
    for attribute, groups in evaluation.groups.items():
        rows = [
            [f"{scores.clips:,}", f"{scores.wer:.4f}", f"{scores.cer:.4f}", label]
            for label, scores in groups.items()
        ]
        rows = rows if attribute in SOURCE_ATTRIBUTES else limit_rows(rows, _MAX_GROUPS_SHOWN)
        yield "\n" + format_table(rows, ["clips", "WER", "CER", attribute], ">>>", indent=2)


def print_result(evaluation: Evaluation, settings: EvaluateSettings) -> None:
    if settings.as_json:
        print(json.dumps(evaluation.summary(), indent=2))
    else:
        unit = "recording" if settings.long_form else "clip"
        print("\n".join(_format_evaluation(evaluation, unit)))
