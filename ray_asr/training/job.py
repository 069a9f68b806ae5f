"""A run that is ready to train, the trainer's events, and the runtime that the trainer uses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import pyarrow as pa

from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.data.packing import Batch, PackingConfig, make_batch
from ray_asr.data.sampler import DurationBatchSampler, RemovedClips, count_epoch_batches
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import Event, StepRow
from ray_asr.runs.provenance import RunProvenance
from ray_asr.training.disk import estimate_disk_bytes


@dataclass(frozen=True)
class Hyperparameters:
    """The resolved values of the settings whose defaults depend on the dataset and the model."""

    batch_seconds: float
    max_steps: int
    warmup_steps: int
    lr_muon: float
    lr_adamw: float
    val_every: int
    rolling_every: int


@dataclass(frozen=True)
class TrainingJob:
    settings: TrainSettings
    hyperparameters: Hyperparameters
    run: RunDirectory
    clips: pa.Table
    packing: PackingConfig
    provenance: RunProvenance
    weight_bytes: tuple[int, int]  # trainable and frozen
    removed_clips: RemovedClips = field(default_factory=dict)

    @property
    def step_sec(self) -> float:
        return self.hyperparameters.batch_seconds * self.settings.grad_accum_steps

    @property
    def epoch_batches(self) -> int:
        return count_epoch_batches(self.clips, self.step_sec, self.removed_clips)

    @property
    def disk_bytes(self) -> int:
        """The peak size of the run directory."""
        interval = min(self.hyperparameters.rolling_every, self.hyperparameters.val_every)
        steps = self.hyperparameters.max_steps - self.provenance.first_step
        return estimate_disk_bytes(self.settings, *self.weight_bytes, math.ceil(steps / interval))

    def get_resume_cursor(self, checkpoint: Checkpoint) -> int:
        """Rescale the cursor, so that a new batch size resumes at the same fraction of an epoch."""
        state = checkpoint.state
        return state.train_state.cursor * self.epoch_batches // state.epoch_batches

    def make_sampler(self) -> DurationBatchSampler:
        return DurationBatchSampler(
            self.clips, self.step_sec, self.settings.seed, self.removed_clips
        )

    def is_validation_step(self, step: int) -> bool:
        return step % self.hyperparameters.val_every == 0 or step >= self.hyperparameters.max_steps

    def is_checkpoint_step(self, step: int) -> bool:
        return step % self.hyperparameters.rolling_every == 0 or self.is_validation_step(step)


@dataclass(frozen=True)
class TrainerStarted:
    step: int
    device: str
    precision: str


@dataclass(frozen=True)
class StepCompleted:
    row: StepRow
    seconds: dict[str, float]  # cumulative time by phase


TrainerEvent = TrainerStarted | StepCompleted | Event


class TrainerRuntime(Protocol):
    rank: int

    def iter_batches(self, cursor: int) -> Iterator[Batch]:
        """Yield this rank's shard of each batch from `cursor` on, indefinitely."""

    def save(self, step: int, write: Callable[[], StoragePath]) -> None:
        """Call `write` on rank 0, in the background if possible."""

    def wait_for_save(self) -> None: ...

    def is_saving(self) -> bool: ...

    def emit_event(self, event: TrainerEvent) -> None: ...

    def is_stop_requested(self) -> bool: ...


class LocalRuntime:
    """One trainer in this process, without Ray."""

    rank = 0

    def __init__(self, job: TrainingJob) -> None:
        self._job = job
        self.events: list[TrainerEvent] = []

    def iter_batches(self, cursor: int) -> Iterator[Batch]:
        sampler = self._job.make_sampler()
        for index in count(cursor):
            yield make_batch(sampler.get_batch(index), self._job.packing, index)

    def save(self, step: int, write: Callable[[], StoragePath]) -> None:
        write()

    def wait_for_save(self) -> None:
        """`save` is synchronous."""

    def is_saving(self) -> bool:
        return False

    def emit_event(self, event: TrainerEvent) -> None:
        self.events.append(event)

    def is_stop_requested(self) -> bool:
        return False
