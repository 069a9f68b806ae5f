import csv
import json
import os
from pathlib import Path

import pytest

import ray_asr
from ray_asr.cluster.runtime import connect, preload_workers
from ray_asr.common.errors import UserError
from ray_asr.config.sweep import SweepSettings
from ray_asr.sweeps.trials import sample_trials
from tests.support.local_runs import QUICK_SETTINGS, train_without_ray
from tests.support.processes import CommandProcess, format_flags

SWEEPS = Path(__file__).parents[2] / "jobs" / "sweeps"


def test_more_samples_only_append_trials_to_the_shipped_sweeps():
    thresholds = SweepSettings(config=SWEEPS / "spike_thresholds.yaml")
    assert len(sample_trials(thresholds.space, thresholds.sample_count, 0)) == 4
    lr_sweep = SweepSettings(config=SWEEPS / "learning_rates.yaml")
    trials = sample_trials(lr_sweep.space, 200, 0)
    assert trials[:12] == sample_trials(lr_sweep.space, lr_sweep.sample_count, 0)
    assert 70 < sum(2e-5 <= trial["lr_muon"] < 2.45e-4 for trial in trials) < 130
    assert lr_sweep.make_trial_settings(trials[0], "x").lr_muon == trials[0]["lr_muon"]


def test_every_variant_is_combined_with_every_search_point():
    variants = {"plain": {}, "lora": {"lora_rank": "4", "augment": "noise"}}
    settings = SweepSettings(variants=variants, search={"seed": {"grid": [0, 1]}}, lora_rank=2)
    samples = sample_trials(settings.space, 1, 0)
    trials = [settings.make_trial_settings(values, "x") for values in samples]
    assert [(trial.lora_rank, trial.augment, trial.seed) for trial in trials] == [
        *[(2, [], 0), (2, [], 1)],
        *[(4, ["noise"], 0), (4, ["noise"], 1)],
    ]
    sampled = SweepSettings(variants=variants, search={"lr_muon": {"uniform": [0, 1]}})
    assert len({trial["lr_muon"] for trial in sample_trials(sampled.space, 3, 0)}) == 3
    with pytest.raises(UserError, match="lora sets lora_rank, which is searched too"):
        SweepSettings(variants=variants, search={"lora_rank": {"grid": [1]}})


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"spike_zz": {"grid": [1]}}, "Did you mean spike_z"),
        ({"spike_z": [1, 2]}, "write spike_z as"),
        ({"optimizer": {"choice": ["sgd"]}}, "optimizer can't be 'sgd'"),
        ({"lr_muon": {"log-uniform": [0, 1]}}, "above 0 for loguniform"),
        ({"optimizer": {"uniform": ["adamw", "turbo_muon"]}}, "needs two numbers"),
    ],
)
def test_an_invalid_search_space_is_rejected_before_training(search, message):
    with pytest.raises(UserError, match=message):
        ray_asr.sweep(search=search)


@pytest.mark.ray
def test_a_killed_sweep_resumes_tolerates_a_failed_trial_and_its_best_config_trains(
    random_whisper, tmp_path
):
    search = {"spike_z": {"grid": [2, 9, 3]}}  # 9 is above --spike-z-rollback
    settings = QUICK_SETTINGS | {"model": random_whisper, "output_dir": tmp_path / "sweep"}
    settings |= {"max_steps": 8, "val_every": 4, "search": json.dumps(search)}
    with CommandProcess(tmp_path / "log", "sweep", *format_flags(**settings)) as command:
        command.wait_until(lambda: "spike_z=9: failed" in command.output)
    (final_model,) = (tmp_path / "sweep").glob("trials/*/final_model")
    mtime_ns = final_model.stat().st_mtime_ns

    preload_workers(None)
    with connect():
        results = ray_asr.sweep(**settings)
        assert not [name for name in os.environ if name.startswith("TUNE_")]
        optuna_results = ray_asr.sweep(**settings, searcher="optuna", samples=3)

    best = train_without_ray(
        config=tmp_path / "sweep/best_config.yaml", output_dir=tmp_path / "run"
    )

    assert final_model.stat().st_mtime_ns == mtime_ns
    with (tmp_path / "sweep/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["outcome"] for row in rows] == ["finished", "finished", "failed"]
    assert "--spike-z-rollback (5) is below" in rows[-1]["error"]
    assert (best.status, best.best_wer) == ("finished", results.winner.summary.best_wer)
    for trial in results.trials[:2]:
        assert trial.summary.regression_check.before_step == 0
        assert trial.summary.regression_check.after_step == trial.best.step
    assert optuna_results.winner.trial == results.winner.trial
    assert (tmp_path / "sweep/results.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="`max_steps` changed from 8 to 9"):
        ray_asr.sweep(**settings | {"max_steps": 9})
