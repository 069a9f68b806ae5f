import pytest
import torch

from ray_asr.audio.features import get_mel_filters
from ray_asr.common.errors import RayAsrError
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.train_state import GradientState
from ray_asr.training import step
from ray_asr.training.step import GradientComputer
from tests.support.local_runs import get_demo_calibration_windows, get_demo_manifest


@pytest.fixture(scope="module")
def model(random_whisper):
    return load_whisper(random_whisper).model


@pytest.fixture(scope="module")
def windows(vocabulary):
    clips = make_clips(get_demo_manifest().get_split("train").slice(0, 6))
    return make_batch(clips, PackingConfig(vocabulary, get_mel_filters(80), 0), 0).windows


def compute_gradient(model, windows, batch_seconds=60, precision="fp32", state=None, fixes=None):
    fixes = [] if fixes is None else fixes
    state, calibration = state or GradientState(), get_demo_calibration_windows()
    computer = GradientComputer(model, precision, batch_seconds, state, calibration, fixes.append)
    result = computer.compute(windows, sum(window.label.target_count for window in windows))
    return result, torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def test_loss_is_a_token_mean_for_any_micro_batch_split(model, windows):
    unsplit, unsplit_gradient = compute_gradient(model, windows)
    split, split_gradient = compute_gradient(model, windows, batch_seconds=1)
    token_counts = [window.label.target_count for window in windows]
    losses = [compute_gradient(model, [window])[0].loss for window in windows]
    mean = sum(loss * count for loss, count in zip(losses, token_counts, strict=True)) / sum(
        token_counts
    )
    assert (unsplit.loss, split.loss) == pytest.approx((mean, mean), rel=1e-5)
    assert unsplit.norm == pytest.approx(unsplit_gradient.double().norm().item(), rel=1e-3)
    torch.testing.assert_close(split_gradient, unsplit_gradient, atol=1e-6, rtol=1e-4)


def test_out_of_memory_splits_the_batch_then_enables_gradient_checkpointing(
    model, windows, monkeypatch
):
    _, expected = compute_gradient(model, windows)
    compute_loss_sum, fixes = step.compute_loss_sum, []

    def compute_loss_or_raise(model, encoded, labels, options, loss):
        if len(labels) > 1 or (labels[0] is windows[-1].label and not options.recompute):
            raise torch.OutOfMemoryError
        return compute_loss_sum(model, encoded, labels, options, loss)

    monkeypatch.setattr(step, "compute_loss_sum", compute_loss_or_raise)
    _, actual = compute_gradient(model, windows, fixes=fixes)
    assert fixes[0].startswith("micro-batches")
    assert fixes[-1] == "gradient checkpointing"
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)


def test_unrecoverable_out_of_memory_raises_one_error(model, windows, monkeypatch):
    monkeypatch.setattr(step, "encode_windows", lambda *_: torch.empty(2**46))
    with pytest.raises(RayAsrError, match="Out of memory, even with one window"):
        compute_gradient(model, windows)


def test_fp16_overflow_lowers_the_loss_scale_and_keeps_the_norm(model, windows):
    expected, _ = compute_gradient(model, windows[:1])
    state = GradientState(loss_scale=2.0**21)
    actual, _ = compute_gradient(model, windows[:1], precision="fp16", state=state)
    assert state.loss_scale < 2**21
    assert actual.norm == pytest.approx(expected.norm, rel=0.02)
