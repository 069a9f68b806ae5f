"""Estimates the memory that a trainer needs, excluding activations."""

from ray_asr.training.disk import STATE_SIZE_RATIOS


def estimate_trainer_bytes(
    optimizer: str, trained_bytes: float, total_bytes: float, is_gpu: bool
) -> float:
    """The weights, the gradient and the optimizer state. A CPU also holds their snapshot."""
    return total_bytes + STATE_SIZE_RATIOS[optimizer] * trained_bytes * (1 if is_gpu else 2)
