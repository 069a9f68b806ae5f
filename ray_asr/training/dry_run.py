"""Trains two steps in a temporary directory to estimate a run's memory, disk usage and time."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ray_asr.common.console import format_duration, format_size
from ray_asr.common.errors import StoppedError
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.inference.transcriber import CPU_BATCH_SIZE
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import read_steps
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_clips import read_validation_clips, write_validation_clips
from ray_asr.runs.validation_store import ValidationStore
from ray_asr.training.job import TrainingJob
from ray_asr.training.setup.initialize import claim_run_directory

_STEP_COUNT = 2  # the first includes warm-up costs, so only the second is timed


@dataclass(frozen=True)
class DryRunEstimate:
    steps: int
    step_sec: float
    validations: int
    validation_sec: float  # an upper bound: it includes model loading and has a cold cache
    trainer_bytes: float
    validator_bytes: float
    checkpoint_bytes: int
    disk_bytes: int

    def __str__(self) -> str:
        return (
            f"Memory  {format_size(self.trainer_bytes)} per trainer, "
            f"{format_size(self.validator_bytes)} for the validator\n"
            f"Disk    {format_size(self.checkpoint_bytes)} per checkpoint, "
            f"at most {format_size(self.disk_bytes)} in total\n"
            f"Time    about {format_duration(self.steps * self.step_sec)}: {self.steps:,} steps of "
            f"{self.step_sec:.2f} s; in parallel, {self.validations} validations of at most "
            f"{format_duration(self.validation_sec)}"
        )


@contextmanager
def use_temporary_run_directory(settings: TrainSettings) -> Iterator[TrainSettings]:
    """Yield `settings` with a temporary `output_dir` on the same disk, inside the run directory."""
    run = RunDirectory(StoragePath.parse(settings.output_dir or ""))
    temporary, is_new = run / f"dry-run-{secrets.token_hex(3)}", not run.root.exists()
    overrides = {"output_dir": str(temporary), "wandb": False, "log_every": 1, "max_hours": None}
    if run.is_run:
        overrides["resume"] = str(run.root)
    elif not settings.resume:
        claim_run_directory(run, from_original=False)
    try:
        yield settings.model_copy(update=overrides | {"profile_steps": None})
    except StoppedError:
        raise StoppedError("the dry run saved nothing.") from None
    finally:
        with suppress(OSError):
            temporary.remove()
            if is_new and not run.root.list_children():
                run.root.remove()


class DryRun:
    def __init__(self, job: TrainingJob) -> None:
        self._full_job, run = job, job.run
        clips = read_validation_clips(run)
        self._dev_clip_count = len(clips)
        write_validation_clips(run, clips, CPU_BATCH_SIZE)
        # Validating the initial model would compete for cores with the timed step.
        for directory in run.list_checkpoints("pending"):
            directory.remove()
        end = job.provenance.first_step + _STEP_COUNT
        shortened = replace(job.hyperparameters, max_steps=end, val_every=end, rolling_every=end)
        self.job = replace(job, hyperparameters=shortened)

    def estimate(self, summary: RunSummary) -> DryRunEstimate:
        job, run = self._full_job, self.job.run
        row = read_steps(run)[-1]
        result = ValidationStore(run, summary.metric).by_step[-1]
        steps = range(job.provenance.first_step + 1, job.hyperparameters.max_steps + 1)
        checkpoint_files = run.list_checkpoints("rolling")[-1].list_children()
        return DryRunEstimate(
            steps=len(steps),
            step_sec=job.step_sec / row.audio_sec / row.batches_per_sec,
            validations=1 + sum(map(job.is_validation_step, steps)),
            validation_sec=result.seconds * max(self._dev_clip_count / CPU_BATCH_SIZE, 1),
            trainer_bytes=row.mem_reserved_gb * 1e9,
            validator_bytes=result.memory_gb * 1e9,
            checkpoint_bytes=sum(file.get_size() for file in checkpoint_files),
            disk_bytes=job.disk_bytes,
        )
