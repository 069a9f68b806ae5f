import os
import signal
import subprocess

import pytest

from ray_asr import RayAsrError
from ray_asr.quantization import timing
from ray_asr.quantization.timing import Workload, measure_in_subprocess

EMPTY_WORKLOAD = Workload({}, "default", 1)


def test_killed_subprocess_reports_the_signal(tmp_path, monkeypatch):
    popen = subprocess.Popen

    def start_and_kill(*args, **kwargs):
        child = popen(*args, **kwargs)
        os.kill(child.pid, signal.SIGKILL)
        return child

    monkeypatch.setattr(timing.subprocess, "Popen", start_and_kill)
    with pytest.raises(RayAsrError, match="killed by SIGKILL"):
        measure_in_subprocess(str(tmp_path), "cpu", 1, EMPTY_WORKLOAD)


def test_subprocess_error_is_reported_as_one_line(tmp_path):
    (tmp_path / "ray_asr_export.json").write_text("{")
    with pytest.raises(RayAsrError, match=r"^\S+ray_asr_export.json is corrupt"):
        measure_in_subprocess(str(tmp_path), "cpu", 1, EMPTY_WORKLOAD)
