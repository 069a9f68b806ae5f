"""Run the named benchmarks. Comparisons print ray-asr's result, the peer's and their ratio."""

import argparse
from dataclasses import fields

import transformers

from benchmarks import (
    commands,
    convergence,
    decoding,
    gpu,
    quality,
    retention,
    step,
    throughput,
    training,
    transcription,
    windows,
)
from benchmarks.options import Options
from ray_asr.common.console import console
from ray_asr.config.base import format_flag

BENCHMARKS = {
    "fp32": training.benchmark_fp32,
    "bf16": training.benchmark_bf16,
    "unfrozen": training.benchmark_unfrozen_encoder,
    "defaults": training.benchmark_defaults,
    "job": training.benchmark_job,
    "waits": training.benchmark_overhead,
    "memory": training.benchmark_memory,
    "step": step.benchmark_step,
    "muon": step.benchmark_muon,
    "throughput": throughput.benchmark_throughput,
    "gpu": gpu.benchmark_gpu,
    "capped": gpu.benchmark_capped_job,
    "generate": throughput.benchmark_generate,
    "validation": decoding.benchmark_validation,
    "evaluate": decoding.benchmark_evaluation,
    "transcribe": transcription.benchmark_transcription,
    "commands": commands.benchmark_commands,
    "peer": convergence.benchmark_peer_convergence,
    "race": convergence.benchmark_convergence,
    "trials": quality.score_trials,
    "retention": retention.measure_retention,
    "windows": windows.compare_window_gradients,
}


def main() -> None:
    summaries = {name: (run.__doc__ or "").partition("\n")[0] for name, run in BENCHMARKS.items()}
    listing = "\n".join(f"  {name:<12}{summary}" for name, summary in summaries.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"{__doc__}\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME")
    for field in fields(Options):
        help_text = f"{field.metadata['help']} (%(default)s)"
        flag = format_flag(field.name)
        parser.add_argument(flag, type=field.type, default=field.default, help=help_text)
    arguments = vars(parser.parse_args())
    console.quiet = True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in arguments.pop("names"):
        print(f"\n{name}: {summaries[name]}", flush=True)
        BENCHMARKS[name](Options(**arguments))


if __name__ == "__main__":
    main()
