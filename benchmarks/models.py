"""Whisper models with random weights at the released sizes, and a timer that waits for a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

from benchmarks.runner import time_call
from ray_asr.config.train import TrainableSettings
from ray_asr.model.devices import select_device
from ray_asr.model.trainable import select_trainable

# (d_model, encoder layers, decoder layers, mel bins). The first name that --model contains is used.
_SIZES = {
    "tiny": (384, 4, 4, 80),
    "base": (512, 6, 6, 80),
    "small": (768, 12, 12, 80),
    "medium": (1024, 24, 24, 80),
    "turbo": (1280, 32, 4, 128),
    "large": (1280, 32, 32, 128),
}
DEVICE = select_device()


def make_config(model_name: str) -> Any:
    width, *layer_counts, mel_bins = next(v for name, v in _SIZES.items() if name in model_name)
    config = WhisperConfig(d_model=width, num_mel_bins=mel_bins)
    config.encoder_layers, config.decoder_layers = layer_counts
    config.encoder_attention_heads = config.decoder_attention_heads = width // 64
    config.encoder_ffn_dim = config.decoder_ffn_dim = 4 * width
    return config


def make_random_model(model_name: str, unfreeze_encoder: bool = False) -> Any:
    torch.manual_seed(0)
    with DEVICE:
        model = WhisperForConditionalGeneration(make_config(model_name))
    select_trainable(model, TrainableSettings(unfreeze_encoder=unfreeze_encoder))
    return model.eval()


def measure_mean_sec(
    function: Callable[[], Any], repeat_count: int, warmup_count: int = 1
) -> float:
    """The mean seconds per call, after `warmup_count` untimed calls."""

    def repeat_calls(count: int) -> None:
        for _ in range(count):
            function()
        torch.get_device_module(DEVICE).synchronize()

    repeat_calls(warmup_count)
    return time_call(repeat_calls, repeat_count) / repeat_count
