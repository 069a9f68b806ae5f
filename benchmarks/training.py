"""`ray-asr train`, including Ray, audio decoding and validation, against `Seq2SeqTrainer`."""

import tempfile
import threading
from contextlib import suppress
from functools import cache
from itertools import cycle, islice
from typing import Any

import psutil
import torch

from benchmarks.options import PEER_BATCH_SIZE, Options, print_comparison
from benchmarks.peer import MAX_NEW_TOKENS, TransformersPeer
from benchmarks.runner import TimedRun, compute_throughput, run_training
from ray_asr.config.train import TrainSettings
from ray_asr.data.clips import make_clips
from ray_asr.data.manifest import build_manifest
from ray_asr.model.devices import configure_allocator, select_device
from ray_asr.training.job import LocalRuntime, StepCompleted
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths
from ray_asr.training.trainer import Trainer

_UNIT = "audio seconds per second"
_BARE_BATCH_COUNT, _BARE_STEP_COUNT = 16, 50
_CYCLE_STEPS, _CYCLE_COUNT = 10, 4  # a cycle is one validation interval


@cache
def _measure_peer_throughput(options: Options, bf16: bool = False, frozen: bool = True) -> float:
    clips = make_clips(options.get_split("train")[: (1 + options.peer_steps) * PEER_BATCH_SIZE])
    ends = TransformersPeer(options.model, clips[0].language).train(clips, frozen=frozen, bf16=bf16)
    # Padding makes the peer's step time independent of clip length, so use the mean batch duration.
    return options.step_sec * options.peer_steps / (ends[-2] - ends[0])


def _run_short_training(options: Options, **overrides: Any) -> TimedRun:
    settings = {"max_steps": 1 + options.steps, "val_samples": 2, "val_every": 1000} | overrides
    return run_training(data=options.data, model=options.model, **settings)


def _run_with_peer_settings(options: Options, **overrides: Any) -> TimedRun:
    settings = {"optimizer": "adamw", "precision": "fp32", "batch_seconds": options.step_sec}
    settings["freeze_encoder"] = not overrides.get("unfreeze_encoder")
    return _run_short_training(options, **settings | overrides)


def benchmark_fp32(options: Options) -> None:
    """Training throughput in fp32, with AdamW and a frozen encoder."""
    run = _run_with_peer_settings(options)
    print_comparison(run.throughput, _measure_peer_throughput(options), _UNIT)


def benchmark_bf16(options: Options) -> None:
    """Training throughput in bf16, with AdamW and a frozen encoder."""
    run = _run_with_peer_settings(options, precision="bf16")
    print_comparison(run.throughput, _measure_peer_throughput(options, bf16=True), _UNIT)


def benchmark_unfrozen_encoder(options: Options) -> None:
    """Training throughput in fp32, with AdamW and a trainable encoder."""
    run = _run_with_peer_settings(options, unfreeze_encoder=True)
    print_comparison(run.throughput, _measure_peer_throughput(options, frozen=False), _UNIT)


def benchmark_defaults(options: Options) -> None:
    """Throughput with each library's default precision, optimizer and batch; and startup time."""
    run = _run_short_training(options)
    frozen = _measure_peer_throughput(options)
    print_comparison(run.throughput, frozen, _UNIT, "peer with a frozen encoder")
    unfrozen = _measure_peer_throughput(options, frozen=False)
    print_comparison(run.throughput, unfrozen, _UNIT, "peer with its defaults")
    print(f"  {run.summary.precision}; the first step began after {run.startup_sec:.1f} s")
    print(f"  {run.format_phase_fractions()}")


def benchmark_job(options: Options) -> None:
    """A full job: one validation clip per ten training clips, two checkpoints per validation.

    The peer's time is extrapolated from one cycle, so only ray-asr's includes startup.
    """
    clips = make_clips(options.get_split("train").slice(0, _CYCLE_STEPS * PEER_BATCH_SIZE))
    dev = make_clips(options.get_split("dev").slice(0, len(clips) // 10))
    run = _run_with_peer_settings(
        options,
        max_steps=_CYCLE_COUNT * _CYCLE_STEPS,
        val_every=_CYCLE_STEPS,
        rolling_every=_CYCLE_STEPS // 2,
        val_samples=len(dev),
    )
    *_, cycle_sec = TransformersPeer(options.model, clips[0].language).train(
        clips,
        dev,
        eval_strategy="epoch",
        predict_with_generate=True,
        generation_max_length=MAX_NEW_TOKENS,
        save_strategy="steps",
        save_steps=_CYCLE_STEPS // 2,
    )
    print_comparison(run.total_sec, _CYCLE_COUNT * cycle_sec, "s")
    shutdown_sec = run.total_sec - run.startup_sec - run.summary.elapsed_sec
    print(f"  ray-asr: {run.startup_sec:.0f} s before the steps, {shutdown_sec:.0f} s after them")
    print(f"  {run.format_phase_fractions()}")


def benchmark_overhead(options: Options, **overrides: Any) -> None:
    """A default run on Ray against the bare training loop: precomputed batches, no saving."""
    settings = {"data": options.data, "model": options.model, "max_steps": 1 + options.steps}
    settings |= overrides
    run = run_training(**settings)
    configure_allocator()
    with tempfile.TemporaryDirectory() as directory:
        settings |= dict.fromkeys(["val_every", "rolling_every", "snapshot_every"], 10**6)
        bare_settings = resolve_run_paths(TrainSettings(**settings, output_dir=directory))
        runtime = LocalRuntime(job := prepare_job(bare_settings, build_manifest))
        batches = list(islice(runtime.iter_batches(0), min(options.steps + 2, _BARE_BATCH_COUNT)))
        runtime.iter_batches = lambda cursor: (batch for batch in cycle(batches))
        runtime.is_stop_requested = lambda: len(runtime.events) > _BARE_STEP_COUNT
        runtime.save = lambda step, write: None
        Trainer(job, runtime, job.run.find_latest_checkpoint(), select_device()).train()
    rows = [event.row for event in runtime.events if isinstance(event, StepCompleted)]
    print_comparison(run.throughput, compute_throughput(rows), _UNIT, "bare loop")
    print(f"  {run.format_phase_fractions()}")
    validator_gb = max(result.memory_gb for result in run.validations)
    print(f"  the trainer reserved {run.rows[-1].mem_reserved_gb} GB, the validator {validator_gb}")


def benchmark_memory(options: Options) -> None:
    """Peak memory (PSS, so shared pages count once) of all processes, in fp32 with Turbo-Muon."""
    peak_bytes, done = 0, threading.Event()

    def monitor_memory() -> None:
        nonlocal peak_bytes
        while not done.wait(0.5):
            total_bytes = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total_bytes += process.memory_full_info().pss
            peak_bytes = max(peak_bytes, total_bytes)

    threading.Thread(target=monitor_memory, daemon=True).start()
    run = _run_with_peer_settings(options, optimizer="turbo_muon")
    done.set()
    print(f"  {peak_bytes / 1e9:.1f} GB")
    if torch.cuda.is_available():
        print(f"  the trainer's GPU: {run.rows[-1].mem_reserved_gb} GB")
