"""Run and time `ray-asr` commands in a subprocess, as users run them."""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from ray_asr.common.storage import StoragePath
from ray_asr.config.base import ensure_list, format_flag
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory
from ray_asr.runs.logs import StepRow, read_steps
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult


def build_command(*arguments: Any, **settings: Any) -> list[str]:
    command = [sys.executable, "-m", "ray_asr", *map(str, arguments)]
    for name, values in settings.items():
        for value in ensure_list(values):
            command += [format_flag(name)] if value is True else [format_flag(name), str(value)]
    return command


def time_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> float:
    """The wall-clock seconds that the call takes."""
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def run_command(command: list[str], on_line: Callable[[str], None] = lambda line: None) -> None:
    output = []
    with Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as process:
        for line in process.stdout or []:
            on_line(line)
            output.append(line)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{''.join(output)}")


def compute_throughput(rows: list[StepRow]) -> float:
    """Audio seconds per second, excluding the first step."""
    return sum(row.audio_sec for row in rows[1:]) / (rows[-1].elapsed_sec - rows[0].elapsed_sec)


@dataclass(frozen=True)
class TimedRun:
    rows: list[StepRow]
    summary: RunSummary
    validations: list[ValidationResult]
    startup_sec: float  # from launching the command to the start of the first step
    total_sec: float

    @property
    def throughput(self) -> float:
        return compute_throughput(self.rows)

    def format_phase_fractions(self) -> str:
        seconds, elapsed_sec = self.summary.seconds, self.summary.elapsed_sec
        return ", ".join(f"{phase} {value / elapsed_sec:.1%}" for phase, value in seconds.items())


def run_training(output_dir: str = "", **settings: Any) -> TimedRun:
    start, first_step_ends = time.perf_counter(), []

    def record_first_step(line: str) -> None:
        if line.startswith("step 1/"):
            first_step_ends.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as temporary_directory:
        run = RunDirectory(StoragePath.parse(output_dir or temporary_directory))
        run_command(build_command("train", output_dir=run.root, **settings), record_first_step)
        total_sec, rows = time.perf_counter() - start, read_steps(run)
        startup_sec = first_step_ends[0] - rows[0].elapsed_sec
        validations = RunHistory.read(run).validations.by_step
        return TimedRun(rows, RunSummary.read(run), validations, startup_sec, total_sec)
