"""Weight averaging over a run's best checkpoints."""

import torch

from ray_asr.common.errors import UserError
from ray_asr.model.whisper import Whisper
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.checkpoint_models import load_from_checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.model_source import ModelSource


def get_best_checkpoints(model: ModelSource, count: int) -> list[Checkpoint]:
    if model.kind != "run":
        raise UserError(f"--average-best needs a run directory, and {model.name} is not one.")
    best = RunDirectory(model.path).open_best_checkpoints()
    if len(best) < count:
        raise UserError(
            f"--average-best is {count}, and the run keeps {len(best)} of its best checkpoints. "
            "Lower --average-best, or train with a higher --best-keep."
        )
    return best[:count]


@torch.no_grad()
def average_checkpoints(checkpoints: list[Checkpoint]) -> Whisper:
    """A running mean of merged weights. Averaging LoRA factors would not average their products."""
    mean = load_from_checkpoint(checkpoints[0])
    for count, checkpoint in enumerate(checkpoints[1:], 2):
        model = load_from_checkpoint(checkpoint).model
        for mean_weight, weight in zip(mean.model.parameters(), model.parameters(), strict=True):
            mean_weight.lerp_(weight, 1 / count)
    return mean
