import json
import math
import subprocess
import sys

import pytest

import ray_asr
from ray_asr.cli import main
from ray_asr.common.storage import StoragePath
from ray_asr.runs import lock
from tests.support.synthetic_runs import SyntheticRun, make_step_row


@pytest.fixture
def run(tmp_path):
    run = SyntheticRun(tmp_path / "my run")
    run.add_log_entries(*map(make_step_row, range(1, 11)))
    run.add_validation(0, "uno dos", loss=math.nan)
    (run.directory.checkpoints / "rolling_step-0000010" / "checkpoint.json").write("")
    return run


def test_a_running_run_reports_throughput_and_remaining_time(run, capsys):
    with lock.hold_lock(run.directory.root):
        assert main(["status", str(run.directory.root), "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert status["state"] == "running"
    assert (status["speech_per_sec"], status["seconds_left"]) == (30, 60)
    assert (status["summary"]["base_wer"], status["last_validation"]["val_loss"]) == (0.5, None)


def test_a_killed_run_is_interrupted_and_status_imports_no_torch_or_ray(run):
    script = (
        "import sys; from ray_asr.cli import main; main(); print({'torch', 'ray'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", script, "status", str(run.directory.root)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "interrupted" in output and output.endswith("set()\n")
    assert f"from step 10: ray-asr train --output-dir '{run.directory.root}'" in output


def test_status_shows_the_regression_check_and_its_warnings(run, capsys):
    run.add_validation(10, "uno dos tres")
    run.add_regression_check(0, no_speech=0.8)
    run.add_regression_check(10, no_speech=0.1)
    assert main(["status", str(run.directory.root)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "Warning No-speech detection regressed" in output
    assert "No-speech detection 80% 10% regressed" in output and "--val-data" in output


def test_a_run_that_is_reading_its_corpus_is_starting(tmp_path):
    with lock.hold_lock(StoragePath.parse(tmp_path)):
        assert ray_asr.status(tmp_path).state == "starting"


@pytest.mark.parametrize("command", ["status", "report"])
def test_a_missing_directory_or_a_corrupt_summary_is_a_user_error(command, run, tmp_path, capsys):
    assert main([command, str(tmp_path / "absent")]) == 2
    assert "is not a run directory" in capsys.readouterr().err
    (run.directory / "summary.json").write('{"format')
    assert main([command, str(run.directory.root)]) == 2
    assert "summary.json is corrupt" in capsys.readouterr().err
