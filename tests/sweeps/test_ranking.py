from ray_asr.common.storage import StoragePath
from ray_asr.sweeps.ranking import rank_trials
from ray_asr.sweeps.trials import SweepDirectory, Trial
from tests.support.synthetic_runs import REFERENCE, SyntheticRun


def test_tied_trials_are_ranked_by_the_raw_rate_and_then_by_the_earlier_step(tmp_path):
    directory = SweepDirectory(StoragePath.parse(tmp_path))
    for seed, (step, hypothesis) in enumerate(
        [(5, REFERENCE.upper()), (20, REFERENCE), (10, REFERENCE)]
    ):
        directory.record(trial := Trial({"seed": seed}, "finished"))
        run = SyntheticRun(directory.get_run(trial).root.path)
        run.add_validation(0, "")
        run.add_validation(step, hypothesis, loss=seed)
    directory.record(Trial({"seed": 3}))
    results = rank_trials(directory, {"seed": ("grid", [0, 1, 2, 3])})
    assert [result.trial.values["seed"] for result in results.trials] == [2, 1, 0, 3]
