import gzip
import json

import pytest

from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.config.train import TrainSettings
from ray_asr.runs.data_wait import DataWaitMonitor
from ray_asr.runs.logs import read_events
from tests.support.local_runs import inject_nan, make_job, run_trainer


def test_trace_contains_only_the_profiled_steps(random_whisper, tmp_path):
    run_trainer(make_job(random_whisper, tmp_path, max_steps=5, profile_steps="2-3"))
    trace = json.loads(gzip.decompress((tmp_path / "profile/steps-2-3.json.gz").read_bytes()))
    assert [event["name"] for event in trace["traceEvents"]].count("optimizer") == 2
    assert "gradients" in (tmp_path / "profile/steps-2-3.txt").read_text()


@pytest.mark.parametrize("steps", ["0-2", "3-2", "1-2-3", "ten", "-4"])
def test_profile_steps_must_be_a_range(steps):
    with pytest.raises(UserError, match="FIRST-LAST"):
        TrainSettings(profile_steps=steps)


def test_anomaly_detection_names_the_operation_and_the_clips(random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path, detect_anomaly=True)
    with pytest.raises(RayAsrError, match=r"(?s)returned nan.*sum_cross_entropy.*demo_es_\d+\.mp3"):
        run_trainer(job, {1: inject_nan})


def test_data_wait_monitor_warns_once():
    monitor = DataWaitMonitor({"gradients": 5000.0})
    assert not monitor.check_data_wait({"gradients": 5001.0, "data_wait": 9})
    assert not monitor.check_data_wait({"gradients": 5091.0, "data_wait": 9})
    assert "waits for data 50%" in monitor.check_data_wait({"gradients": 5131.0, "data_wait": 49})
    assert not monitor.check_data_wait({"gradients": 5131.0, "data_wait": 900})


def test_data_wait_warning_is_logged_as_an_event(random_whisper, tmp_path):
    def simulate_slow_read(trainer, batch):
        trainer._timer_start -= 100

    job = make_job(random_whisper, tmp_path, max_steps=3)
    run_trainer(job, {1: simulate_slow_read})
    assert [event.kind for event in read_events(job.run)] == ["data_wait"]
