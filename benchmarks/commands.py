"""Wall-clock time of the other commands, from the shell and from Python, at two input sizes."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray_asr
from benchmarks.data import make_corpus
from benchmarks.options import Options
from benchmarks.runner import build_command, run_command, time_call

_SCALES = (1, 10)
Call = tuple[str, list[Any], dict[str, Any]]  # command name, positional arguments, settings


def _iter_calls(options: Options, directory: Path, scale: int) -> Iterator[tuple[str, Call]]:
    """Yield (title, call) lazily: later calls use the output of earlier ones."""
    output, run = directory / "out", directory / f"run-{scale}"
    make_corpus(corpus := directory / f"corpus-{scale}", 10_000 * scale)
    yield f"inspect, {10_000 * scale:,} rows", ("inspect", [], {"data": corpus})
    model = "whisper-tiny" if scale == 1 else "whisper-small"
    yield f"export, {model}", ("export", [model], {"format": "ggml-q8_0", "output_dir": output})
    files = options.get_split("test")["path"].to_pylist()[: 4 * scale]
    yield f"transcribe, {len(files)} clips", ("transcribe", ["whisper-tiny", *files], {})
    common = {"data": options.data, "output_dir": output}
    study = common | {"max_clips": 2 * scale, "method": "ct2-int8"}
    yield f"quantize, {2 * scale} clips", ("quantize", ["whisper-tiny"], study)
    sweep = common | {"model": "whisper-tiny", "search": json.dumps({"seed": {"grid": [0, 1]}})}
    sweep |= {"max_steps": 2 * scale, "batch_seconds": 15, "val_samples": 4 * scale}
    yield f"sweep, 2 trials of {2 * scale} steps", ("sweep", [], sweep)
    shutil.copytree(min(output.glob("trials/*/")), run)
    yield f"report, {4 * scale} clips", ("report", [run], {})
    yield f"resume, at step {2 * scale}", ("train", [], {"output_dir": run})


def benchmark_commands(options: Options) -> None:
    """Seconds per command from the shell, and from a Python process with warm imports."""
    print(f"  --help: {time_call(run_command, build_command('train', '--help')):.2f}")
    with tempfile.TemporaryDirectory() as directory:
        for scale in _SCALES:
            for title, (name, args, settings) in _iter_calls(options, Path(directory), scale):
                python_args = [args[0], args[1:]] if name == "transcribe" else args
                seconds: list[float] = []
                for interface in ("shell", "Python"):
                    if name == "train":
                        settings["max_steps"] = 2 * scale + 1 + len(seconds)
                    elif "output_dir" in settings:
                        shutil.rmtree(settings["output_dir"], ignore_errors=True)
                    seconds.append(
                        time_call(run_command, build_command(name, *args, **settings))
                        if interface == "shell"
                        else time_call(getattr(ray_asr, name), *python_args, **settings)
                    )
                print(f"  {title}: {seconds[0]:.1f} and {seconds[1]:.1f}", flush=True)
