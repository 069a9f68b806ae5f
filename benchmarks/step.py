"""Training step and optimizer step on a GPU if present: random weights, no Ray, no downloads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.models import DEVICE, make_config, make_random_model, measure_mean_sec
from benchmarks.options import PEER_BATCH_SIZE, Options, print_comparison
from ray_asr.audio import features
from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.data.packing import Window
from ray_asr.model import devices
from ray_asr.model.kernels import compute_linear
from ray_asr.runs.train_state import GradientState
from ray_asr.text.labels import Label
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.optim.turbo_muon import NEWTON_SCHULZ_COEFFICIENTS, TurboMuon
from ray_asr.training.step import GradientComputer

_CLIP_SEC, _CLIP_TOKENS = 5.7, 14  # as in English Common Voice
_LONG_STEP_SEC = 480


def _make_window(clip_count: int, filters: np.ndarray, rng: np.random.Generator) -> Window:
    audio = rng.standard_normal(int(clip_count * _CLIP_SEC * SAMPLE_RATE), np.float32)
    tokens = rng.integers(50_000, size=4 + clip_count * _CLIP_TOKENS).tolist()
    log_mel = features.compute_trimmed_features(audio, filters)
    return Window(log_mel, Label(tokens, tokens), [], clip_count * _CLIP_SEC)


def _count_flops(function: Callable[[], Any]) -> int:
    """Count matmul FLOPs, including the CPU kernels that FlopCounterMode does not support."""
    aten = torch.ops.aten

    def count_linear_flops(x: torch.Size, weight: torch.Size, *_: Any, **__: Any) -> int:
        return 2 * x.numel() * weight[0]

    def count_attention_flops(query: torch.Size, key: torch.Size, *_: Any, **__: Any) -> int:
        return 4 * query.numel() * key[2]

    formulas = {
        torch.ops.mkldnn._linear_pointwise: count_linear_flops,
        aten._scaled_dot_product_flash_attention_for_cpu: count_attention_flops,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda grad, *shapes, **_: 5 * count_attention_flops(*shapes) // 2
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return counter.get_total_flops()


def benchmark_step(options: Options) -> None:
    """An AdamW step on eight clips, against stock modules and the device's peak FLOP/s."""
    devices.configure_allocator()
    model, precision, rng = (
        make_random_model(options.model),
        options.precision,
        np.random.default_rng(0),
    )
    half_batch, audio_sec = PEER_BATCH_SIZE // 2, PEER_BATCH_SIZE * _CLIP_SEC
    mel_bins = model.config.num_mel_bins
    filters = features.get_mel_filters(mel_bins)
    windows = [_make_window(count, filters, rng) for count in (*[1] * half_batch, half_batch)]
    target_count = sum(window.label.target_count for window in windows)
    noise = rng.standard_normal(SAMPLE_RATE, np.float32)
    calibration_windows = [features.compute_padded_features(noise, filters)]
    gradients = GradientComputer(model, precision, audio_sec, GradientState(), calibration_windows)
    optimizers = Optimizers(model, "adamw", 0.01, precision)

    def run_step() -> None:
        gradients.compute(windows, target_count)
        optimizers.step(0, 1e-5)

    def run_peer_step() -> None:
        model.zero_grad()
        # On a CPU, a large model's full batch would not fit in memory with the optimizer state.
        micro_batch_size = PEER_BATCH_SIZE if DEVICE.type == "cuda" else 2
        for _ in range(PEER_BATCH_SIZE // micro_batch_size):
            inputs = torch.randn(micro_batch_size, mel_bins, 3000, device=DEVICE)
            labels = torch.randint(50_000, (micro_batch_size, 4 + _CLIP_TOKENS), device=DEVICE)
            with devices.autocast(DEVICE, precision):
                loss = model(inputs, labels=labels).loss
            loss.backward()
        optimizers.step(0, 1e-5)

    step_sec = measure_mean_sec(run_step, options.steps)
    memory_gb, flops = devices.get_memory_bytes(DEVICE)[0] / 1e9, _count_flops(run_step) / step_sec
    matrix = torch.randn(4096, 4096, device=DEVICE, dtype=devices.DTYPES[precision])
    peak_flops = 2 * 4096**3 / measure_mean_sec(partial(compute_linear, matrix, matrix), 3)
    print(
        f"  {devices.get_device_name(DEVICE)}, {precision}: {step_sec:.3g} s for {audio_sec:g} s "
        f"of audio; {flops / 1e9:.0f} of {peak_flops / 1e9:.0f} GFLOP/s "
        f"({flops / peak_flops:.0%}); {memory_gb:.1f} GB; extrapolates to "
        f"{step_sec * _LONG_STEP_SEC / audio_sec:.3g} s for {_LONG_STEP_SEC} s"
    )
    if options.peer_steps:
        print_comparison(step_sec, measure_mean_sec(run_peer_step, options.peer_steps), "s")


def _step_reference_muon(weights: list[Any], momenta: list[torch.Tensor], dtype: Any) -> None:
    """Turbo-Muon as published, one matrix at a time."""
    for weight, momentum in zip(weights, momenta, strict=True):
        x = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).to(dtype)
        x = x.T if (is_tall := x.shape[0] > x.shape[1]) else x
        gram = x @ x.T
        scale = gram.abs().sum(-1, keepdim=True).rsqrt()
        x, gram = x * scale, gram * scale * scale.T
        for index, (a, b, c) in enumerate(NEWTON_SCHULZ_COEFFICIENTS):
            gram = x @ x.T if index else gram
            x = a * x + (b * gram + c * gram @ gram) @ x
        weight.data.add_(x.T if is_tall else x, alpha=-1e-4)


def benchmark_muon(options: Options) -> None:
    """Turbo-Muon's step on a decoder's matrices, against a per-matrix reference implementation."""
    devices.configure_allocator()
    config, dtype = make_config(options.model), devices.DTYPES[options.precision]
    width, layers = config.d_model, config.decoder_layers
    # A CPU does not batch matrices, so the time is linear in the layer count: extrapolate from two.
    timed_layers = layers if DEVICE.type == "cuda" else 2
    shapes = [*[(width, width)] * 8, (4 * width, width), (width, 4 * width)] * timed_layers
    weights = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    reference = partial(_step_reference_muon, weights, list(map(torch.zeros_like, weights)), dtype)
    steps = TurboMuon(weights, 1e-4, dtype=dtype).step, reference
    step_sec, reference_sec = (measure_mean_sec(step, 2) * layers / timed_layers for step in steps)
    print_comparison(step_sec, reference_sec, "s")
