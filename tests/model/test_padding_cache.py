"""Trimmed windows with the padding KV cache train like padded windows."""

import numpy as np
import pytest
import torch

from ray_asr.audio.features import (
    LENGTH_BUCKET_FRAMES,
    MIN_FRAMES,
    compute_trimmed_features,
    get_mel_filters,
)
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.model.forward import encode_windows
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.train_state import GradientState
from ray_asr.training.step import GradientComputer
from tests.support.local_runs import get_demo_calibration_windows, get_demo_manifest


def make_windows(vocabulary, padded=False):
    config = PackingConfig(vocabulary, get_mel_filters(80), 0, padded=padded, packed_share=0)
    clips = make_clips(get_demo_manifest().get_split("train").slice(0, 3))
    return make_batch(clips, config, 0).windows


def make_gradient_computer(model, precision="fp32"):
    return GradientComputer(model, precision, 60, GradientState(), get_demo_calibration_windows())


@pytest.mark.slow
def test_trimmed_windows_match_padded_loss_and_gradients(whisper_tiny, vocabulary):
    model = load_whisper(whisper_tiny).model.requires_grad_(False)
    modules = [model.model.decoder.layers, model.model.encoder.layers[-1]]
    for module in modules:
        module.requires_grad_(True)

    def compute_gradients(padded):
        windows = make_windows(vocabulary, padded)
        assert all((len(window.features) == 1500) == padded for window in windows)
        loss = make_gradient_computer(model).compute(windows, 50).loss
        return loss, [
            torch.cat([p.grad.flatten() for p in module.parameters()]) for module in modules
        ]

    (loss, gradients), (padded_loss, padded_gradients) = (
        compute_gradients(False),
        compute_gradients(True),
    )
    assert loss == pytest.approx(padded_loss, rel=0.03)
    for actual, expected in zip(gradients, padded_gradients, strict=True):
        assert torch.cosine_similarity(actual, expected, 0) > 0.97


def test_cache_covers_every_trimmed_frame_once(random_whisper):
    model = load_whisper(random_whisper).model
    padding_cache = build_padding_cache(model, get_demo_calibration_windows())
    for frame_count in range(MIN_FRAMES, 1500, LENGTH_BUCKET_FRAMES):
        padding = padding_cache.slice_from(frame_count)
        assert padding.bias.exp().sum().item() == pytest.approx(1500 - frame_count)
        assert len(padding.states) == padding.keys.shape[1] == padding.values.shape[1] < 128


@torch.no_grad()
def test_cache_supports_128_mel_bins(make_random_whisper):
    model = load_whisper(make_random_whisper(num_mel_bins=128)).model
    features = compute_trimmed_features(np.ones(16_000, np.float32), get_mel_filters(128))
    padding_cache = build_padding_cache(model, get_demo_calibration_windows(128))
    (encoded,) = encode_windows(model, [features], padding_cache)
    assert encoded.states.shape[1] == len(features) and encoded.states.isfinite().all()


def test_cache_is_rebuilt_for_a_trainable_encoder(random_whisper, vocabulary):
    """Otherwise a resumed run would differ from an uninterrupted one."""
    model, windows = load_whisper(random_whisper).model, make_windows(vocabulary)
    computer = make_gradient_computer(model)
    before = computer.compute(windows, 50)
    with torch.no_grad():
        model.model.encoder.layer_norm.bias.add_(1)
    after = computer.compute(windows, 50)
    assert after == make_gradient_computer(model).compute(windows, 50) != before


def test_trainable_encoder_gets_every_gradient_in_bf16(random_whisper, vocabulary):
    model = load_whisper(random_whisper).model
    make_gradient_computer(model, "bf16").compute(make_windows(vocabulary), 50)
    assert all(p.grad.any() for p in model.model.encoder.layers.parameters())
