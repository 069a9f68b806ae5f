from unittest.mock import Mock

import pytest

from ray_asr.config.train import TrainSettings
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training import early_stopping
from ray_asr.training.early_stopping import check_improvement, check_time_limit
from ray_asr.training.run_manager import RunManager
from tests.support.local_runs import make_job


def get_stop_reason(wers, loop_rates=None, clip_count=1000, random_init=False, **settings):
    """The first of `wers` is the best, at step 500."""
    scores = zip(wers, loop_rates or [0] * len(wers), strict=True)
    results = [
        ValidationResult(100 * index, "", 0, 1, wer, wer, wer, wer, loop_rate, clip_count, 1)
        for index, (wer, loop_rate) in enumerate(scores, 5)
    ]
    return check_improvement(TrainSettings(**settings), results, "wer", random_init)


def test_divergence_stops_a_run_by_default_and_reports_the_cause():
    assert not get_stop_reason([0.105, 0.196, 1.8])
    assert "step 500: WER rose from 0.1050 to 31.1000" in get_stop_reason([0.105, 0.196, 1.8, 31.1])
    assert "loop rate rose from 1% to 30%" in get_stop_reason([0.2] * 4, [0.01, 0.2, 0.4, 0.3])


@pytest.mark.parametrize(
    "arguments",
    [
        {"wers": [0.2, 0.22, 0.25, 0.28, 0.21]},
        {"wers": [0.2, 0.9, 0.9, 0.21, 0.9, 0.9]},
        {"wers": [0.01, 0.03, 0.04, 0.03]},
        {"wers": [0.2] * 4, "loop_rates": [0, 0.2, 0.2, 0.2], "clip_count": 5},
        {"wers": [1, 2, 2, 2], "random_init": True},
        {"wers": [1, 2, 2, 2], "divergence_patience": 0},
    ],
)
def test_plateau_outlier_noise_and_random_init_are_not_divergence(arguments):
    assert get_stop_reason(**arguments) is None


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, False), ({"from_scratch": True}, True), ({"reinit": "decoder.layers.0"}, True)],
)
def test_from_scratch_and_reinit_count_as_random_init(
    random_whisper, tmp_path, monkeypatch, settings, expected
):
    manager = RunManager(make_job(random_whisper, tmp_path, **settings), [])
    manager.validations = Mock(ranked=[None], list_since_best=lambda step: [])
    monkeypatch.setattr(early_stopping, "check_improvement", lambda *arguments: arguments[-1])
    assert manager.check_improvement(0) is expected


def test_early_stop_patience_and_max_hours_apply_only_when_set():
    assert get_stop_reason([0.2, 0.21], early_stop_patience=2) is None
    assert "2 consecutive validations" in get_stop_reason([0.2, 0.21, 0.2], early_stop_patience=2)
    assert check_time_limit(TrainSettings(), 1e9) is None
    assert check_time_limit(TrainSettings(max_hours=2), 7199) is None
    assert "--max-hours 2" in check_time_limit(TrainSettings(max_hours=2), 7200)
