"""The learning rate schedule: linear warm-up, then cosine decay to 10% of the peak."""

import math

_FINAL_SCALE = 0.1


def compute_lr_scale(steps_done: int, warmup_steps: int, max_steps: int) -> float:
    """The next step's learning rate as a fraction of the peak."""
    if steps_done < warmup_steps:
        return (steps_done + 1) / warmup_steps
    progress = min((steps_done - warmup_steps) / max(max_steps - warmup_steps, 1), 1)
    return _FINAL_SCALE + (1 - _FINAL_SCALE) * (1 + math.cos(math.pi * progress)) / 2
