"""Kill a run at random times, and check that its outputs equal those of an uninterrupted run.

python -m scripts.soak --model MODEL [--kills 30] [--folder DIR]
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.clusters import wait_until
from tests.support.local_runs import QUICK_SETTINGS
from tests.support.processes import CommandProcess, format_flags, get_saved_step, read_run_outputs

_PROCESS_TITLES = {"trainer": "RayTrainWorker", "validator": "ray::Validator"}
_PROCESS_TITLES |= {"controller": "ray::TrainController", "scheduler": "ray::ValidationScheduler"}
_KILL_TARGETS = ["all"] * 2 + ["driver"] + ["trainer", "validator"] * 4
_KILL_TARGETS += ["controller", "scheduler"]


def run_soak_test(model: str, kills: int, directory: Path, seed: int) -> None:
    settings = QUICK_SETTINGS | {"max_steps": 15 * kills, "rolling_every": 5, "val_every": 10}
    settings |= {"model": model, "val_backlog": 9999}

    def start_training(name: str) -> CommandProcess:
        arguments = format_flags(output_dir=directory / name, **settings)
        return CommandProcess(directory / f"{name}.log", "train", *arguments)

    directory.mkdir(parents=True, exist_ok=True)
    rng, run, counts = random.Random(seed), directory / "interrupted", Counter[str]()
    command = start_training("interrupted")
    try:
        while counts.total() < kills:
            target, step = rng.choice(_KILL_TARGETS), get_saved_step(run)
            if target == "all" and rng.random() < 0.5:
                time.sleep(rng.uniform(0, 10))  # so that some kills happen during startup
            else:
                command.wait_until(lambda step=step: get_saved_step(run) > max(step, 0))
                time.sleep(rng.uniform(0, 0.5))
            assert command.process.poll() is None, command.output
            if target == "driver":
                command.list_live_processes()
                command.process.kill()
                wait_until(
                    lambda command=command: not command.list_live_processes(),
                    "its processes to end",
                    30,
                )
            if target in ("all", "driver"):
                command.kill_all()
                command = start_training("interrupted")
            elif process := command.find_process(_PROCESS_TITLES[target]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            else:
                continue
            counts[target] += 1
            print(f"{counts.total()}: killed {target} after step {get_saved_step(run)}", flush=True)
        assert command.wait_for_exit() == 0, command.output
    finally:
        command.kill_all()
    with start_training("reference") as command:
        assert command.wait_for_exit() == 0, command.output
    actual, expected = read_run_outputs(run), read_run_outputs(directory / "reference")
    assert actual == expected, [key for key in expected if expected[key] != actual[key]]
    print(f"Weights, logs and best list are identical after {dict(counts)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="whisper-tiny")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", dest="directory", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_soak_test(args.model, args.kills, args.directory or Path(scratch), args.seed)
