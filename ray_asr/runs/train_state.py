"""The training state, other than tensors, that a checkpoint stores.

There is no RNG state: each batch's random numbers are derived from the seed and the cursor.
"""

from dataclasses import dataclass, field
from typing import Annotated

from ray_asr.common.records import Key


@dataclass
class GuardState:
    mean: Annotated[float | None, Key("mean")] = None  # None until the warmup ends
    variance: Annotated[float, Key("variance")] = 0.0
    warmup_norms: Annotated[list[float], Key("warmup_norms")] = field(default_factory=list)
    consecutive_severe: Annotated[int, Key("severe_in_a_row")] = 0
    consecutive_nonfinite: Annotated[int, Key("nan_in_a_row")] = 0
    recovery_steps_left: Annotated[int, Key("calm_steps_owed")] = 0
    rollbacks: Annotated[int, Key("rollbacks")] = 0
    lr_scale: Annotated[float, Key("lr_scale")] = 1.0  # the product of all permanent reductions
    cooldown_steps_left: Annotated[int, Key("cooling_steps_left")] = 0  # includes the ramp back up


@dataclass
class GradientState:
    """Gradient computation options that adapt to out-of-memory errors and fp16 overflow."""

    micro_batch_halvings: Annotated[int, Key("micro_batch_halvings")] = 0
    recompute: Annotated[bool, Key("recompute")] = False
    loss_scale: Annotated[float, Key("loss_scale")] = 2.0**14
    steps_since_overflow: Annotated[int, Key("steps_since_overflow")] = 0


@dataclass
class TrainState:
    step: Annotated[int, Key("step")] = 0  # optimizer steps applied; a rollback decreases it
    cursor: Annotated[int, Key("cursor")] = 0  # batches consumed from the sampler; never decreases
    clips_seen: Annotated[int, Key("clips_seen")] = 0
    clips_unreadable: Annotated[int, Key("clips_unreadable")] = 0
    elapsed_sec: Annotated[float, Key("elapsed_sec")] = 0.0
    seconds: Annotated[dict[str, float], Key("seconds")] = field(default_factory=dict)  # by phase
    guard: Annotated[GuardState, Key("guard")] = field(default_factory=GuardState)
    gradient: Annotated[GradientState, Key("gradient")] = field(default_factory=GradientState)
    uses_onednn: Annotated[bool | None, Key("onednn")] = None  # None until a trainer has selected
