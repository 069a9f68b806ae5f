"""The table of GPU throughputs, and a whole job within a P40's memory."""

import os
from dataclasses import replace
from itertools import product

import torch

from benchmarks.models import DEVICE
from benchmarks.options import Options
from benchmarks.throughput import measure_best_peer_throughput, measure_throughput
from benchmarks.training import benchmark_overhead
from ray_asr.common.tables import format_table
from ray_asr.model.devices import get_device_name, resolve_precision

_MODELS = "whisper-small", "whisper-medium", "large-v3-turbo"
_TRAINER_BYTES = 18 * 2**30  # of 24 GiB, as Ray divides a GPU between trainer and validator


def measure_row(options: Options) -> tuple[str, ...]:
    eager = measure_throughput(options, "adamw")
    compiled = measure_throughput(options, "adamw", True) if options.precision == "bf16" else 0
    peer = measure_best_peer_throughput(options)
    throughputs = (f"{value:,.0f}" if value else "" for value in (eager, compiled, peer))
    ratio = f"{max(eager, compiled) / peer:.1f}" if peer else ""
    return options.model, options.encoder, options.precision, *throughputs, ratio


def benchmark_gpu(options: Options) -> None:
    """`throughput` for three models, frozen and unfrozen, in the GPU's precision and in fp32."""
    precisions = dict.fromkeys([resolve_precision("auto", DEVICE), "fp32"])
    rows = [("model", "encoder", "precision", "ray-asr", "compiled", "Seq2SeqTrainer", "ratio")]
    for precision, model, encoder in product(precisions, _MODELS, ("frozen", "unfrozen")):
        rows.append(
            measure_row(replace(options, model=model, encoder=encoder, precision=precision))
        )
    print(f"\nAudio seconds per second on the {get_device_name(DEVICE)}\n{format_table(rows)}")


def benchmark_capped_job(options: Options) -> None:
    """`waits` with the GPU's allocator limited to a trainer's part of 24 GiB."""
    fraction = min(_TRAINER_BYTES / torch.cuda.get_device_properties(DEVICE).total_memory, 1)
    os.environ["PYTORCH_ALLOC_CONF"] = f"per_process_memory_fraction:{fraction:.4f}"
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(fraction)
    benchmark_overhead(options, batch_seconds=options.batch_seconds, freeze_encoder=True)
