"""Training and decoding throughput at a GPU's batch sizes: random weights, real clips, no Ray."""

import gc
import time
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, WhisperFeatureExtractor

from benchmarks.models import DEVICE, make_random_model, measure_mean_sec
from benchmarks.options import Options, print_comparison
from benchmarks.peer import TransformersPeer
from ray_asr.audio.features import compute_padded_features, get_mel_filters
from ray_asr.common.hub import fetch_model
from ray_asr.config.train import TrainSettings
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, Window, make_batch
from ray_asr.data.sampler import DurationBatchSampler
from ray_asr.model import devices
from ray_asr.model.decoding import decode_tokens
from ray_asr.model.forward import encode_windows
from ray_asr.runs.train_state import GradientState
from ray_asr.text.vocabulary import Vocabulary
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.step import GradientComputer

_TOKENIZER_MODEL = "whisper-tiny"
_WARMUP_STEPS = 2
_DECODED_TOKENS = 20  # as for a Common Voice clip; random weights never predict end-of-text
_UNIT = "audio seconds per second"


def _reset_peak_memory() -> None:
    gc.collect()
    if DEVICE.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _format_peak_memory() -> str:
    return f"peak {devices.get_memory_bytes(DEVICE)[0] / 1e9:.1f} GB"


def _make_model(options: Options) -> Any:
    torch.compiler.reset()
    _reset_peak_memory()
    return make_random_model(options.model, options.encoder == "unfrozen")


@cache
def _load_vocabulary() -> Vocabulary:
    return Vocabulary.load(fetch_model(_TOKENIZER_MODEL, weights=False))


@cache
def make_windows(data: str, batch_seconds: float, mel_bins: int, cursor: int) -> list[Window]:
    """The batch at `cursor` of a run with default settings."""
    repetition_fraction = TrainSettings.model_fields["stutter_share"].default
    filters, clips = get_mel_filters(mel_bins), Options(data=data).get_split("train")
    packing = PackingConfig(_load_vocabulary(), filters, 0, stutter_share=repetition_fraction)
    sampler = DurationBatchSampler(clips, batch_seconds, 0)
    return make_batch(sampler.get_batch(cursor), packing, cursor).windows


def measure_throughput(options: Options, optimizer: str, compiled: bool = False) -> float:
    """Every step has a different batch, so that any setup cost of a new shape is included."""
    model, precision = _make_model(options), options.precision
    mel_bins, batch_seconds = model.config.num_mel_bins, options.batch_seconds
    calibration = load_calibration_windows(options.get_split("train"), get_mel_filters(mel_bins))
    gradients = GradientComputer(model, precision, batch_seconds, GradientState(), calibration)
    if compiled:
        start = time.perf_counter()
        if error := gradients.compile_layers():
            raise error
        print(f"  compiled in {time.perf_counter() - start:.0f} s")
    optimizers = Optimizers(model, optimizer, 0.01, precision)
    cursors = range(_WARMUP_STEPS + options.steps)
    batches = [make_windows(options.data, batch_seconds, mel_bins, cursor) for cursor in cursors]
    audio_sec = sum(window.audio_sec for batch in batches[_WARMUP_STEPS:] for window in batch)

    def run_step() -> None:
        windows = batches.pop(0)
        result = gradients.compute(windows, sum(window.label.target_count for window in windows))
        gradients.clip_norm(result.norm, result.norm / 2)
        optimizers.step(1e-5, 1e-5)

    step_sec = measure_mean_sec(run_step, options.steps, _WARMUP_STEPS)
    optimizer_sec = measure_mean_sec(partial(optimizers.step, 0, 0), 2, 0)
    print(
        f"  ray-asr, {optimizer}: {step_sec:.3f} s per step, {optimizer_sec:.3f} s of it in the "
        f"optimizer; {_format_peak_memory()}",
        flush=True,
    )
    return audio_sec / options.steps / step_sec


def measure_peer_throughput(options: Options, batch_size: int, compiled: bool = False) -> float:
    """One batch is repeated, so that the peer meets no new shape. 0 if it runs out of memory."""
    table, model = options.get_split("train"), _make_model(options)
    mean_clip_sec = float(table["duration"].to_numpy().mean())
    batch_count = max(1, round(options.batch_seconds / mean_clip_sec / batch_size))
    clips = make_clips(table[:batch_size]) * batch_count * (_WARMUP_STEPS + options.peer_steps)
    peer = TransformersPeer(_TOKENIZER_MODEL, clips[0].language)
    peer.model = model
    peer.processor.feature_extractor = WhisperFeatureExtractor(model.config.num_mel_bins)
    if compiled:  # by layer, which takes seconds where the whole model takes minutes
        for layer in (*model.model.encoder.layers, *model.model.decoder.layers):
            layer.compile()
    name = f"Seq2SeqTrainer, {batch_count} × {batch_size} clips{', compiled' * compiled}"
    try:
        ends = peer.train(
            clips,
            frozen=False,  # `_make_model` has already frozen it, if `options.encoder` says so
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=batch_count,
            train_sampling_strategy="sequential",
            dataloader_num_workers=4 if DEVICE.type == "cuda" else 0,
            logging_nan_inf_filter=False,
            optim="adamw_torch_fused",
            bf16=options.precision == "bf16",
            fp16=options.precision == "fp16",
        )
    except torch.OutOfMemoryError:
        print(f"  {name}: out of memory")
        return 0.0
    step_sec = float(np.median(np.diff(ends[_WARMUP_STEPS - 1 : -1])))
    print(f"  {name}: {step_sec:.3f} s per step; {_format_peak_memory()}", flush=True)
    return batch_count * batch_size * mean_clip_sec / step_sec


def measure_best_peer_throughput(options: Options) -> float:
    sizes = map(int, options.peer_batch_sizes.split(","))
    best, best_size = max((measure_peer_throughput(options, size), size) for size in sizes)
    # fp32 is the precision of GPUs that Triton does not support.
    if best and DEVICE.type == "cuda" and options.precision != "fp32":
        best = max(best, measure_peer_throughput(options, best_size, compiled=True))
    return best


def benchmark_throughput(options: Options) -> None:
    """Steps of --batch-seconds without Ray, against `Seq2SeqTrainer` at its best batch size."""
    device_name = devices.get_device_name(DEVICE)
    print(f"  {device_name}, {options.model}, {options.encoder} encoder, {options.precision}")
    compiled = DEVICE.type == "cuda" and options.precision == "bf16"
    throughputs = {x: measure_throughput(options, x, compiled) for x in ("adamw", "turbo_muon")}
    best = measure_best_peer_throughput(options) if options.peer_steps else 0
    for optimizer, throughput in throughputs.items():
        print_comparison(throughput, best or np.nan, _UNIT, f"with {optimizer}; peer")


@torch.no_grad()
def benchmark_generate(options: Options) -> None:
    """One batch of --clips, from features to 20 tokens each, against batched `generate`."""
    model, vocabulary = (
        _make_model(options).to(devices.DTYPES[options.precision]),
        _load_vocabulary(),
    )
    directory = fetch_model(_TOKENIZER_MODEL, weights=False)
    model.generation_config = config = GenerationConfig.from_pretrained(directory)
    # `generate` would decode a window again after a timestamp token.
    timestamp_tokens = range(config.no_timestamps_token_id, model.config.vocab_size)
    config.suppress_tokens += [vocabulary.end_token, *timestamp_tokens]
    clips = make_clips(options.get_split("train")[: options.clips])
    filters = get_mel_filters(model.config.num_mel_bins)
    windows = [compute_padded_features(clip.load_audio(), filters) for clip in clips]

    def decode() -> None:
        prefixes, limits = (
            [vocabulary.build_prefix("en")] * len(clips),
            [_DECODED_TOKENS] * len(clips),
        )
        decode_tokens(model, (encode_windows(model, windows)[0].states, None), prefixes, limits)

    def decode_with_peer() -> None:
        features = torch.from_numpy(np.stack([window.mel for window in windows])).to(DEVICE)
        model.generate(features.to(model.dtype), language="en", max_new_tokens=_DECODED_TOKENS)

    print(f"  {devices.get_device_name(DEVICE)}, {options.model}, {options.precision}")
    rates = []
    for name, function in {"ray-asr": decode, "generate": decode_with_peer}.items():
        _reset_peak_memory()
        batch_sec = measure_mean_sec(function, options.peer_steps)
        print(f"  {name}: {batch_sec:.3f} s for {len(clips)} clips; {_format_peak_memory()}")
        rates.append(len(clips) / batch_sec)
    print_comparison(*rates, "clips per second")
