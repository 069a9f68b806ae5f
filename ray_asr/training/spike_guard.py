"""Gradient spike detection: ZClip (arXiv 2504.02507), dropped batches and rollbacks.

The norm is checked before the update, so a single spike has not affected the weights: drop the
batch. Consecutive spikes indicate bad weights: roll back. Spikes that persist after a rollback
indicate stale statistics: reset them.
"""

import math
import statistics
from dataclasses import dataclass
from enum import Enum

from ray_asr.config.train import GuardSettings
from ray_asr.runs.train_state import GuardState

_EPSILON = 1e-6
_STABLE_STEPS = 3  # consecutive steps without a spike that confirm a rollback


class SpikeAction(Enum):
    STEP = "step"
    DROP = "drop"
    ROLL_BACK = "roll back"
    ABORT = "abort"


@dataclass(frozen=True)
class SpikeDecision:
    action: SpikeAction
    tier: int = 0  # 0 normal, 1 clipped, 2 severe
    z: float = 0.0
    max_norm: float = math.inf  # the norm to clip to
    statistics_reset: bool = False


class SpikeGuard:
    def __init__(self, settings: GuardSettings, state: GuardState) -> None:
        self.settings, self.state = settings, state

    @property
    def temporary_lr_scale(self) -> float:
        steps_left, factor = self.state.cooldown_steps_left, self.settings.spike_lr_factor
        return 1 - (1 - factor) * min(steps_left / (self.settings.spike_lr_ramp + 1), 1)

    def count_step(self) -> None:
        self.state.cooldown_steps_left = max(self.state.cooldown_steps_left - 1, 0)

    def check_norm(self, norm: float) -> SpikeDecision:
        settings, state = self.settings, self.state
        if not math.isfinite(norm):
            return self._handle_nonfinite()
        state.consecutive_nonfinite = 0
        if state.mean is None or not settings.spike_guard:
            return self._collect_warmup_norm(norm)
        std = math.sqrt(state.variance)
        z = (norm - state.mean) / (std + _EPSILON)
        if z > settings.spike_z_rollback:
            return self._handle_severe_spike(norm, z)
        is_spike = z > settings.spike_z
        target = state.mean + settings.spike_z**2 / z * std if is_spike else norm
        alpha = settings.spike_alpha
        state.mean = alpha * state.mean + (1 - alpha) * target
        state.variance = alpha * state.variance + (1 - alpha) * (target - state.mean) ** 2
        state.consecutive_severe = 0
        if state.recovery_steps_left:
            state.recovery_steps_left = _STABLE_STEPS if is_spike else state.recovery_steps_left - 1
        return SpikeDecision(SpikeAction.STEP, int(is_spike), z, min(target, settings.grad_clip))

    def _collect_warmup_norm(self, norm: float) -> SpikeDecision:
        state = self.state
        state.consecutive_severe = 0
        if self.settings.spike_guard:
            state.warmup_norms.append(norm)
        if len(state.warmup_norms) >= self.settings.spike_warmup:
            state.mean = statistics.fmean(state.warmup_norms)
            state.variance = statistics.pvariance(state.warmup_norms)
            state.warmup_norms = []
        return SpikeDecision(SpikeAction.STEP, max_norm=self.settings.grad_clip)

    def _handle_severe_spike(self, norm: float, z: float) -> SpikeDecision:
        settings, state = self.settings, self.state
        state.consecutive_severe += 1
        if state.consecutive_severe < settings.spike_patience:
            return SpikeDecision(SpikeAction.DROP, 2, z)
        if state.recovery_steps_left:
            assert state.mean is not None
            max_norm = min(state.mean, settings.grad_clip)
            state.mean, state.variance, state.recovery_steps_left = None, 0.0, 0
            self._collect_warmup_norm(norm)
            return SpikeDecision(SpikeAction.STEP, 2, z, max_norm, statistics_reset=True)
        if settings.spike_lr_mode == "temporary":
            state.cooldown_steps_left = settings.spike_cooldown + settings.spike_lr_ramp
        elif settings.spike_lr_mode == "permanent":
            state.lr_scale *= settings.spike_lr_factor
        return self._request_rollback(z)

    def _handle_nonfinite(self) -> SpikeDecision:
        state = self.state
        state.consecutive_nonfinite += 1
        state.consecutive_severe += 1
        if state.consecutive_nonfinite >= self.settings.max_grad_retries:
            return SpikeDecision(SpikeAction.ABORT, 2, math.inf)
        if state.consecutive_severe < self.settings.spike_patience:
            return SpikeDecision(SpikeAction.DROP, 2, math.inf)
        state.lr_scale /= 2
        return self._request_rollback(math.inf)

    def _request_rollback(self, z: float) -> SpikeDecision:
        state = self.state
        state.consecutive_severe = 0
        if state.rollbacks >= self.settings.max_rollbacks:
            return SpikeDecision(SpikeAction.ABORT, 2, z)
        state.rollbacks += 1
        state.recovery_steps_left = _STABLE_STEPS
        return SpikeDecision(SpikeAction.ROLL_BACK, 2, z)
