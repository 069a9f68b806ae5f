"""The GPU's attention path, run on a CPU: its gradient and its operator count."""

import numpy as np
import pytest
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

from ray_asr.audio.features import WindowFeatures
from ray_asr.common.errors import UserError
from ray_asr.config.train import TrainableSettings
from ray_asr.data.packing import Window
from ray_asr.model import forward, varlen_attention
from ray_asr.model.trainable import select_trainable
from ray_asr.runs.train_state import GradientState
from ray_asr.text.labels import Label
from ray_asr.training.step import GradientComputer
from tests.support.operators import EfficientAttentionOnCpu, OperatorCounter

MEL_BINS = 4


def make_model(layer_count, **trainable):
    sizes = {"layers": layer_count, "attention_heads": 2, "ffn_dim": 8}
    config = {f"{part}_{k}": v for part in ("encoder", "decoder") for k, v in sizes.items()}
    config |= {"d_model": 8, "num_mel_bins": MEL_BINS, "vocab_size": 50, "init_std": 0.3}
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(pad_token_id=0, **config))
    select_trainable(model, TrainableSettings(**trainable))
    return model


def make_windows(lengths):
    rng, windows = np.random.default_rng(0), []
    for length in lengths:
        mel = rng.standard_normal((MEL_BINS, min(2 * length + 2, 3000)), np.float32)
        tokens = rng.integers(50, size=2 + length // 30 + len(windows) % 2).tolist()
        windows.append(Window(WindowFeatures(mel, length), Label(tokens, tokens), [], 1.0))
    return windows


def make_gradient_computer(model, precision="fp32", recompute=False):
    calibration = [window.features for window in make_windows([1500])]
    return GradientComputer(
        model, precision, 480, GradientState(), calibration, recompute=recompute
    )


def select_varlen_attention(monkeypatch):
    monkeypatch.setattr(forward, "_select_attention", lambda device, options: varlen_attention)
    monkeypatch.setattr(varlen_attention, "has_flash_attention", lambda device, dtype: False)


@pytest.mark.parametrize(("unfreeze_encoder", "recompute"), [(False, False), (True, True)])
def test_gradient_matches_bucketed_attention(monkeypatch, unfreeze_encoder, recompute):
    model = make_model(2, unfreeze_encoder=unfreeze_encoder)
    computer = make_gradient_computer(model, recompute=recompute)

    def compute_gradient():
        result = computer.compute(make_windows([128, 128, 224, 1500]), 100)
        return result.loss, [p.grad for p in model.parameters() if p.requires_grad]

    expected = compute_gradient()
    select_varlen_attention(monkeypatch)
    with EfficientAttentionOnCpu():
        actual = compute_gradient()
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-3)


def test_an_unknown_attention_name_is_rejected(monkeypatch):
    monkeypatch.setenv("RAY_ASR_ATTENTION", "flash")
    with pytest.raises(UserError, match="Set it to bucketed or varlen"):
        make_gradient_computer(make_model(1)).compute(make_windows([4]), 1)


def test_operator_count_is_bounded_and_independent_of_the_window_lengths(monkeypatch):
    """The counts are linear in the layer count, and independent of the model's width."""
    select_varlen_attention(monkeypatch)
    monkeypatch.setattr("ray_asr.model.loss._CPU_CHUNK_TOKENS", 10_000)  # a GPU takes one chunk

    def count_operators(layer_count, lengths):
        computer = make_gradient_computer(make_model(layer_count), "bf16")
        with EfficientAttentionOnCpu(), OperatorCounter() as counter:
            computer.compute(make_windows(lengths), 100)
        return counter

    one, two = count_operators(1, [4, 8]), count_operators(2, [4, 8])
    assert count_operators(1, range(4, 84, 4)).counts == one.counts
    # whisper-medium has 24 layers.
    assert one.counts.total() + 23 * (two.counts - one.counts).total() <= 4000
    assert one.attention_count + 23 * (two.attention_count - one.attention_count) <= 250
    # These would synchronize the host with a GPU.
    assert not {"_local_scalar_dense", "nonzero"} & set(two.counts)
