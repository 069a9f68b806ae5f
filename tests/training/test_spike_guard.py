import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.config.train import GuardSettings
from ray_asr.runs.train_state import GuardState
from ray_asr.training.spike_guard import SpikeAction, SpikeGuard


def make_warm_guard(**settings):
    guard = SpikeGuard(GuardSettings(**settings), GuardState())
    for norm in np.random.default_rng(0).normal(1, 0.05, 25):
        guard.check_norm(norm)
    return guard


def check_norms(guard, norms):
    return [guard.check_norm(norm).action for norm in norms]


def test_guard_matches_zclip_below_the_severe_threshold():
    norms = np.random.default_rng(1).lognormal(0, 0.4, 400)
    guard = SpikeGuard(GuardSettings(spike_z_rollback=1e9, grad_clip=2), GuardState())
    assert [guard.check_norm(norm).max_norm for norm in norms[:25]] == [2] * 25
    mean, variance, clip_count = norms[:25].mean(), norms[:25].var(), 0
    for norm in norms[25:]:
        z = (norm - mean) / (math.sqrt(variance) + 1e-6)
        target = mean + 2.5**2 / z * math.sqrt(variance) if z > 2.5 else norm
        mean = 0.97 * mean + 0.03 * target
        variance = 0.97 * variance + 0.03 * (target - mean) ** 2
        decision = guard.check_norm(norm)
        clip_count += decision.tier
        expected = pytest.approx((z, min(target, 2), int(z > 2.5)))
        assert (decision.z, decision.max_norm, decision.tier) == expected
    assert clip_count > 5


def test_one_spike_is_dropped_and_two_roll_back():
    expected = [SpikeAction.DROP, SpikeAction.STEP, SpikeAction.DROP, SpikeAction.ROLL_BACK]
    assert check_norms(make_warm_guard(), [9, 1, 9, 9]) == expected
    assert check_norms(make_warm_guard(spike_patience=1), [9]) == [SpikeAction.ROLL_BACK]


def test_spikes_after_a_recovery_roll_back_again():
    assert check_norms(make_warm_guard(), [9, 9, 1, 1, 1, 9, 9]).count(SpikeAction.ROLL_BACK) == 2


@given(noise=st.floats(0.005, 0.2), seed=st.integers(0, 999), patience=st.integers(1, 3))
def test_permanent_doubling_of_the_norm_causes_at_most_two_rollbacks(noise, seed, patience):
    guard = SpikeGuard(GuardSettings(spike_patience=patience), GuardState())
    rng = np.random.default_rng(seed)
    check_norms(guard, rng.normal(1, noise, 200))
    earlier_rollbacks = guard.state.rollbacks
    actions = check_norms(guard, 2 * rng.normal(1, noise, 1000))
    assert guard.state.rollbacks - earlier_rollbacks <= 2
    assert actions.count(SpikeAction.STEP) > 950
    assert guard.state.mean == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("temporary", [0.5, 0.5, 0.625, 0.75, 0.875, 1, 1]),
        ("permanent", [0.5] * 7),
        ("none", [1] * 7),
    ],
)
def test_rollback_scales_the_learning_rate_by_spike_lr_mode(mode, expected):
    guard = make_warm_guard(spike_lr_mode=mode, spike_cooldown=2, spike_lr_ramp=3)
    check_norms(guard, [9, 9])
    scales = []
    for _ in expected:
        scales.append(guard.state.lr_scale * guard.temporary_lr_scale)
        guard.count_step()
    assert scales == expected


@pytest.mark.parametrize("spike_guard", [True, False])
def test_nan_drops_then_rolls_back_at_half_the_learning_rate_then_aborts(spike_guard):
    guard = make_warm_guard(spike_guard=spike_guard)
    assert check_norms(guard, [math.nan, 1]) == [SpikeAction.DROP, SpikeAction.STEP]
    assert guard.state.lr_scale == 1
    actions = check_norms(guard, [math.inf, math.nan, math.nan])
    assert actions == [SpikeAction.DROP, SpikeAction.ROLL_BACK, SpikeAction.ABORT]
    assert guard.state.lr_scale == 0.5


def test_guard_aborts_past_max_rollbacks():
    actions = check_norms(make_warm_guard(max_rollbacks=1), [9, 9, 1, 1, 1, 9, 9])
    assert (actions[1], actions[-1]) == (SpikeAction.ROLL_BACK, SpikeAction.ABORT)


def test_disabled_guard_only_clips():
    decision = make_warm_guard(spike_guard=False).check_norm(1000)
    assert (decision.action, decision.max_norm) == (SpikeAction.STEP, 5)
