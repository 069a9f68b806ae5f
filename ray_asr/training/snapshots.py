"""CPU copies of the weights and optimizer state, used by both rollbacks and checkpoints."""

from dataclasses import dataclass, replace

import torch

from ray_asr.common.errors import RayAsrError
from ray_asr.common.records import dump_record
from ray_asr.common.storage import StoragePath
from ray_asr.model.tensors import Tensors
from ray_asr.runs.checkpoint import Checkpoint, CheckpointState
from ray_asr.runs.directory import format_checkpoint_name
from ray_asr.runs.train_state import TrainState
from ray_asr.training.copy_stream import copy_to_cpu, start_copy
from ray_asr.training.job import TrainingJob
from ray_asr.training.optim.optimizers import Optimizers


@dataclass(frozen=True)
class Snapshot:
    step: int
    _weights: Tensors
    _optimizer: Tensors
    copy_event: torch.cuda.Event | None = None  # of the asynchronous copy from a GPU

    @classmethod
    def capture(cls, step: int, optimizers: Optimizers, reuse: Snapshot | None = None) -> Snapshot:
        """Overwrites the tensors of `reuse`, which avoids the page faults of a new allocation."""
        parts = optimizers.parameters, optimizers.get_state()
        buffers = (reuse._weights, reuse._optimizer) if reuse else ({}, {})
        (weights, optimizer), copy_event = start_copy(parts, buffers, optimizers.device)
        return cls(step, weights, optimizer, copy_event)

    def read_parts(self) -> dict[str, Tensors]:
        """The tensors by checkpoint part. Blocks the calling thread until they are copied."""
        if self.copy_event is not None:
            self.copy_event.synchronize()
        return {"weights": self._weights, "optimizer": self._optimizer}

    @torch.no_grad()
    def restore(self, optimizers: Optimizers) -> None:
        parts = self.read_parts()
        optimizers.load_state(parts["optimizer"])  # first, since it waits for the copy stream
        for name, parameter in optimizers.parameters.items():
            parameter.copy_(parts["weights"][name])

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, optimizers: Optimizers) -> Snapshot:
        """The rollback snapshot as of `checkpoint`, which `optimizers` must have loaded."""
        if checkpoint.state.rollback_step is None:
            return cls.capture(checkpoint.step, optimizers)
        parts = (checkpoint.load_tensors(f"rollback_{part}") for part in ("weights", "optimizer"))
        weights, optimizer = (copy_to_cpu(part, {}) for part in parts)
        return cls(checkpoint.state.rollback_step, weights, optimizer)


def write_checkpoint(
    job: TrainingJob,
    snapshot: Snapshot,
    train_state: TrainState,
    validate: bool,
    rollback: Snapshot | None = None,
) -> StoragePath:
    """Write a rolling checkpoint, queue it for validation if `validate`, and prune the oldest."""
    parts = snapshot.read_parts()
    state = CheckpointState(
        snapshot.step, validate, train_state, job.epoch_batches, job.provenance, job.settings
    )
    if rollback and rollback.step != snapshot.step:
        parts |= {f"rollback_{name}": part for name, part in rollback.read_parts().items()}
        state = replace(state, rollback_step=rollback.step)
    # A sum is finite only if every term is.
    if not all(tensor.sum().isfinite() for part in parts.values() for tensor in part.values()):
        raise RayAsrError(
            f"Step {snapshot.step} contains inf or NaN, so it was not saved. Earlier checkpoints "
            "are intact. Lower the learning rates or pass --precision fp32, then rerun the command."
        )
    directory = job.run.checkpoints / format_checkpoint_name("rolling", snapshot.step)
    checkpoint = Checkpoint.write(directory, parts, dump_record(state))
    if validate:
        job.run.queue_validation(checkpoint)
    job.run.prune_rolling(snapshot.step, job.settings.rolling_keep)
    return directory
