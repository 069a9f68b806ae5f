"""`ray-asr` as a subprocess that tests monitor and kill."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ray_asr.config.base import format_flag


def format_flags(**settings):
    return [token for name, value in settings.items() for token in (format_flag(name), str(value))]


class CommandProcess:
    def __init__(self, log, *arguments):
        self._log = Path(log)
        with self._log.open("w") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "ray_asr", *map(str, arguments)],
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._seen = {self.process}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    @property
    def output(self):
        return self._log.read_text()

    def list_live_processes(self):
        """The live processes among the command and all descendants seen so far."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= set(self.process.children(recursive=True))
        return list(filter(get_process_title, self._seen))

    def find_process(self, name):
        """A live process whose title contains `name`, such as RayTrainWorker."""
        matches = (
            process for process in self.list_live_processes() if name in get_process_title(process)
        )
        return next(matches, None)

    def wait_until(self, predicate, timeout_sec=400, interval_sec=0.4):
        deadline = time.monotonic() + timeout_sec
        while not (result := predicate()):
            assert self.process.poll() is None or predicate(), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(interval_sec)
        return result

    def wait_for_exit(self, on_poll=lambda: None):
        """Wait for the command to exit, and return its exit status."""
        self.wait_until(
            lambda: on_poll() or not self.list_live_processes() or self.process.poll() is not None,
            900,
            1,
        )
        return self.process.wait()

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def kill_all(self):
        for process in (processes := self.list_live_processes()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        while any(map(get_process_title, processes)):
            time.sleep(0.05)


def get_process_title(process):
    """Empty if the process has exited."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.Error:
        return ""


def get_saved_step(run):
    directories = Path(run, "checkpoints").glob("rolling_step-*")
    return max((int(directory.name[-7:]) for directory in directories), default=-1)


def read_run_outputs(run):
    """The outputs that must be identical with and without restarts."""
    return {
        "weights": Path(run, "final_model/model.safetensors").read_bytes(),
        "best": json.loads(Path(run, "checkpoints/best_meta.json").read_text()),
        "steps": [line.split(",")[:7] for line in Path(run, "train_log.csv").read_text().split()],
        "validations": [
            line.split(",")[:-1] for line in Path(run, "val_log.csv").read_text().split()
        ],
    }
