"""Scoring a run's stored hypotheses again if they were scored by an earlier release's rules."""

from dataclasses import asdict, replace

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.storage import StoragePath
from ray_asr.metrics.scores import SCORING_VERSION, aggregate_scores, get_main_metric, score_clips
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.scored_clips import read_scored_clips
from ray_asr.runs.validation_store import (
    ClipResult,
    ValidationResult,
    ValidationStore,
    get_result_file,
    write_result,
)
from ray_asr.text.languages import get_output_language
from ray_asr.training.job import TrainingJob


def _get_version_file(run: RunDirectory) -> StoragePath:
    return run.validations / f"scoring-version-{SCORING_VERSION}"


def record_scoring_version(run: RunDirectory) -> None:
    _get_version_file(run).write("")


def _rescore_result(job: TrainingJob, result: ValidationResult) -> bool:
    """Returns whether a score changed."""
    clips = list(read_scored_clips(job.run, result).values())
    scores = score_clips(
        [clip.row["text"] for clip in clips],
        [clip.hypothesis for clip in clips],
        [get_output_language(clip.row["language"], job.settings.task) for clip in clips],
        job.settings.normalizer,
        [clip.score.looped for clip in clips],  # the only record of hitting the token limit
    )
    if len(clips) != result.clips or scores == [clip.score for clip in clips]:
        return False
    rows = [ClipResult(c.row["path"], c.hypothesis, s) for c, s in zip(clips, scores, strict=True)]
    write_result(job.run, replace(result, **asdict(aggregate_scores(scores))), rows)
    return True


def _quarantine_results_without_weights(job: TrainingJob, previous_best_step: int | None) -> None:
    """The best result must describe best_model, so it can't be that of a deleted checkpoint."""
    run = job.run
    store = ValidationStore(run, get_main_metric(job.provenance.language, job.settings.task))
    checkpoints = run.open_complete(run.list_checkpoints("best") + run.list_checkpoints("pending"))
    retained = [store.get_result(checkpoint) for checkpoint in checkpoints]
    for result in store.ranked:
        if result in retained or result.step == previous_best_step:
            return
        target = run.quarantine(get_result_file(run, result.step, result.weights), "rescored")
        log_warning(
            f"Step {result.step} now ranks above the best checkpoints, with {store.metric.upper()} "
            f"{store.get_score(result):.4f}, but its weights are deleted. Moved to {target}."
        )


def rescore_validations(job: TrainingJob) -> None:
    """Make the stored results comparable with later ones. Idempotent, also after a kill."""
    run = job.run
    if _get_version_file(run).exists():
        return
    if results := ValidationStore(run, "wer").ranked:
        if changed_count := sum(_rescore_result(job, result) for result in results):
            log_info(f"Note: rescored {changed_count} earlier validations by the current rules.")
        _quarantine_results_without_weights(job, run.read_summary().get("best_step"))
    record_scoring_version(run)
