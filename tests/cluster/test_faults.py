"""Fault injection into end-to-end commands on the embedded Ray."""

import itertools
import json
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from ray_asr.cli import main
from ray_asr.common.storage import StoragePath
from ray_asr.runs.directory import RunDirectory
from tests.support.clusters import wait_until
from tests.support.local_runs import QUICK_SETTINGS, make_job, run_without_ray
from tests.support.processes import (
    CommandProcess,
    format_flags,
    get_process_title,
    get_saved_step,
    read_run_outputs,
)

pytestmark = pytest.mark.ray

SETTINGS = QUICK_SETTINGS | {"max_steps": 120, "rolling_every": 10}
SETTINGS |= {"val_every": 40, "val_backlog": 99}


def start_training(model, directory, **overrides):
    arguments = format_flags(model=model, output_dir=directory / "run", **(SETTINGS | overrides))
    return CommandProcess(directory / "log", "train", *arguments)


def suspend_during_save(command, run):
    """Suspend the trainer while a checkpoint is partially written."""
    trainer = command.find_process("RayTrainWorker")

    def is_writing():
        partial_writes = (run / "checkpoints").glob(".partial-*rolling*")
        return any(int(path.name[-7:]) > get_saved_step(run) for path in partial_writes)

    while True:
        command.wait_until(is_writing, interval_sec=0.001)
        trainer.suspend()
        command.wait_until(lambda: trainer.status() == psutil.STATUS_STOPPED, interval_sec=0.01)
        if is_writing():
            return trainer
        trainer.resume()


def test_kills_do_not_change_weights_logs_or_best_checkpoints(
    random_whisper, tmp_path, capsys, monkeypatch
):
    baseline, interrupted = tmp_path / "baseline", tmp_path / "interrupted"
    interrupted.mkdir()
    run = interrupted / "run"
    run_without_ray(make_job(random_whisper, baseline / "run", **SETTINGS))

    with start_training(random_whisper, interrupted) as command:
        command.wait_until(lambda: get_saved_step(run) >= 20)
        trainer = suspend_during_save(command, run)
        assert main(["train", "--output-dir", str(run)]) == 2
        assert "Another process is training" in capsys.readouterr().err
        command.wait_until(lambda: command.find_process("ray::Validator")).kill()
        trainer.kill()
        step = get_saved_step(run)
        command.wait_until(lambda: get_saved_step(run) >= step + 20)
        assert "Lost a trainer" in command.output
        suspend_during_save(command, run)
    assert list((run / "checkpoints").glob(".partial-*"))
    (run / "checkpoints/checkpoint_manager_snapshot.json").write_text("")

    with start_training(random_whisper, interrupted) as command:
        step = get_saved_step(run)
        command.wait_until(lambda: get_saved_step(run) > step)
        command.press_ctrl_c()
        assert command.wait_for_exit() == 1
        assert f"Stopped: saved step {get_saved_step(run)}." in command.output
        assert (run / "train_log.csv").read_text().split()[-1].startswith(f"{get_saved_step(run)},")
        assert not command.list_live_processes()

    # As under SLURM: a long temporary directory, and SIGTERM to every process.
    (long_directory := tmp_path / ("t" * 60)).mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", str(long_directory))
        command = start_training(random_whisper, interrupted)
    with command:
        step = get_saved_step(run)
        command.wait_until(lambda: get_saved_step(run) > step)
        for process in command.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        assert command.wait_for_exit() == 1
        assert command.output.splitlines()[-1].startswith("Stopped: saved step")
        assert (run / "train_log.csv").read_text().split()[-1].startswith(f"{get_saved_step(run)},")
        assert json.loads((run / "summary.json").read_text())["status"] == "stopped"
        assert not command.list_live_processes()

    with start_training(random_whisper, interrupted) as command:
        command.wait_until(lambda: command.find_process("ray::Validator"))
        command.find_process("ray::ValidationScheduler").kill()
        assert command.wait_for_exit() == 0, command.output
    assert read_run_outputs(run) == read_run_outputs(baseline / "run")
    assert not list(run.rglob(".partial-*"))
    check = json.loads((run / "summary.json").read_text())["regression_check"]
    assert check["before_step"] == 0 < check["after_step"]


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path / "run"]
    (tmp_path / "run").mkdir()
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield tmp_path / "run"
    subprocess.run(["umount", "--lazy", tmp_path / "run"], check=True)


def test_a_full_disk_gives_one_error_and_leaves_checkpoints_intact(
    random_whisper, tmp_path, small_disk
):
    overrides = {"max_steps": 5000, "val_every": 5000, "val_backlog": 1}
    with start_training(random_whisper, tmp_path, **overrides) as command:
        command.wait_until(lambda: get_saved_step(small_disk) >= 10)
        with (
            pytest.raises(OSError, match="No space"),
            (small_disk / "filler").open("wb", 0) as filler,
        ):
            while command.process.poll() is None:
                filler.write(bytes(2**20))
        assert command.wait_for_exit() == 1
    assert "Traceback" not in command.output
    assert "No space left on device" in command.output.splitlines()[-1]
    run = RunDirectory(StoragePath.parse(small_disk))
    assert run.find_latest_checkpoint(on_corrupt=pytest.fail).step >= 10


def test_the_demo_lowers_wer_on_loopback_with_clean_output_and_no_orphan_processes(tmp_path):
    from transformers import pipeline

    from ray_asr.audio.decoding import load_audio
    from tests.support.local_runs import get_demo_manifest

    run, addresses, polls = tmp_path / "run", set(), itertools.count()

    def record_addresses():
        if next(polls) % 2 == 0:  # listing the sockets is expensive
            pids = {process.pid for process in command.list_live_processes()}
            for socket in psutil.net_connections():
                endpoints = [socket.laddr, *([socket.raddr] if socket.raddr else [])]
                addresses.update(endpoint.ip for endpoint in endpoints if socket.pid in pids)

    with CommandProcess(tmp_path / "log", "demo", "--output-dir", run) as command:
        assert command.wait_for_exit(record_addresses) == 0, command.output
        assert not command.list_live_processes()

    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    expected = "Fine-tuning Initial Run Model Corpus Steps Optimizer Intervals Dashboard Device"
    expected += " Trains Keeps step validation Finished Validation Best Report"
    expected += " Read train.tsv: dev.tsv: test.tsv: clip_durations.tsv: Splits"
    expected += " Regression Detection Language No-speech Speech Case Punctuation Timestamps"
    expected += " Long-form Only"
    first_words = {line.split()[0] for line in command.output.splitlines() if line}
    assert first_words <= set(expected.split())
    summary = json.loads((run / "summary.json").read_text())
    assert summary["status"] == "finished"
    assert summary["best_wer"] < 0.8 * summary["base_wer"]
    check = summary["regression_check"]
    assert (check["before_step"], check["after_step"]) == (0, summary["best_step"])
    assert len(check["rows"]) == 8
    steps = [int(line.split(",")[0]) for line in (run / "val_log.csv").read_text().split()[1:]]
    assert (steps[0], steps[-1]) == (0, summary["step"])
    assert len(list(run.glob("checkpoints/best_step-*"))) == 3
    assert len(list(run.glob("checkpoints/rolling_step-*"))) == 3

    # No language is passed: the run's language is the saved default.
    recognizer = pipeline("automatic-speech-recognition", run / "best_model", device="cpu")
    audio = load_audio(get_demo_manifest().get_split("test")["path"][0].as_py())
    features = recognizer.feature_extractor(audio * 0, sampling_rate=16000, return_tensors="pt")
    tokens = recognizer.model.generate(**features, return_dict_in_generate=True).sequences[0]
    assert tokens[:4].tolist() == [50258, 50262, 50359, 50363]
    assert recognizer(audio)["text"].strip()


def test_a_killed_driver_leaves_no_orphan_processes():
    code = "from ray_asr.cluster.runtime import connect\nwith connect(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", code], **pipes) as driver:
        driver.stdout.readline()
        descendants = driver.children(recursive=True)
        driver.kill()
    assert len(descendants) > 5
    wait_until(lambda: not any(map(get_process_title, descendants)), "Ray's processes to exit")
