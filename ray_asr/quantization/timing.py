"""Measure one saved model in a subprocess.

Peak memory then covers only the model and its runtime, and a native crash fails only one trial.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import pyarrow as pa

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.common.credentials import get_registry, update_registry
from ray_asr.common.errors import RayAsrError
from ray_asr.common.records import Key, dump_record, parse_record
from ray_asr.evaluation.runner import EvaluationOutput, evaluate_clips, make_batches, merge_outputs
from ray_asr.inference.model import InferenceModel

_POLL_SEC = 0.02
_WARMUP_TOKENS = 2


@dataclass(frozen=True)
class Workload:
    sets: dict[str, dict[str, list[Any]]]  # the clip table's columns, by set name
    normalizer: str
    batch_size: int


@dataclass(frozen=True)
class Measurement:
    sets: Annotated[dict[str, EvaluationOutput], Key("sets")]
    peak_memory_bytes: Annotated[int, Key("peak_memory_bytes")] = 0
    peak_gpu_bytes: Annotated[int | None, Key("peak_gpu_bytes")] = None


def _measure_model(model: str, device: str, threads: int, workload: Workload) -> Measurement:
    transcriber = InferenceModel(model).load(device, "fp32", threads)
    # Warm up: the first call pages in the weights and selects kernels.
    language = workload.sets["clean"]["language"][0]
    transcriber.decode_clip(np.zeros(SAMPLE_RATE, np.float32), language, _WARMUP_TOKENS)
    sets = {}
    for name, columns in workload.sets.items():
        batches = make_batches(clips := pa.table(columns), workload.batch_size)
        outputs = (evaluate_clips(transcriber, batch, workload.normalizer) for batch in batches)
        sets[name] = merge_outputs(outputs, clips)
    torch = sys.modules.get("torch")
    gpu_bytes = torch.cuda.max_memory_allocated() if torch and device == "cuda" else None
    return Measurement(sets, peak_gpu_bytes=gpu_bytes or None)


def _monitor_peak_memory(child: subprocess.Popen[bytes]) -> int:
    """Poll the RSS until `child` exits. The kernel's `ru_maxrss` would start from the parent's."""
    process, peak = psutil.Process(child.pid), 0
    while child.poll() is None:
        time.sleep(_POLL_SEC)
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
    return peak


def measure_in_subprocess(model: str, device: str, threads: int, workload: Workload) -> Measurement:
    # A Ray job's code is on sys.path, and may not be installed.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(threads)}
    with tempfile.TemporaryDirectory(prefix="ray_asr-") as directory:
        ipc_file, log = Path(directory, "exchange.json"), Path(directory, "log")
        ipc_file.write_text(json.dumps(dump_record(workload)))
        command = [sys.executable, "-m", __name__, model, device, str(threads), str(ipc_file)]
        with log.open("wb") as output:
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=env
            )
            try:
                assert child.stdin
                with suppress(BrokenPipeError), child.stdin:  # its exit status reports the failure
                    pickle.dump(get_registry(), child.stdin)
                peak_bytes = _monitor_peak_memory(child)
            finally:
                child.kill()
        if child.returncode < 0:
            raise RayAsrError(f"Subprocess killed by {signal.Signals(-child.returncode).name}.")
        if child.returncode:
            raise RayAsrError(log.read_text(errors="replace").strip().rpartition("\n")[2])
        measurement = parse_record(Measurement, json.loads(ipc_file.read_bytes()))
    return replace(measurement, peak_memory_bytes=peak_bytes)


def _main(model: str, device: str, threads: str, ipc_file: str) -> None:
    update_registry(pickle.load(sys.stdin.buffer))
    workload = parse_record(Workload, json.loads(Path(ipc_file).read_bytes()))
    try:
        measurement = _measure_model(model, device, int(threads), workload)
    except Exception as error:
        sys.exit(format_error(error))
    Path(ipc_file).write_text(json.dumps(dump_record(measurement)))


def format_error(error: BaseException) -> str:
    prefix = "" if isinstance(error, RayAsrError) else f"{type(error).__name__}: "
    return prefix + " ".join(str(error).split())[:300]


if __name__ == "__main__":
    _main(*sys.argv[1:])
