import pytest

from ray_asr.reporting.warnings import collect_warnings
from ray_asr.runs.history import RunHistory
from ray_asr.runs.logs import Event
from tests.support.synthetic_runs import REFERENCE, SyntheticRun, make_step_row

HALF = "uno dos"


@pytest.mark.parametrize(
    ("validations", "expected"),
    [
        ([(HALF, 2), ("uno dos tres", 1), (REFERENCE, 0.5)], []),
        ([(REFERENCE, 1), (HALF, 1.1)], []),  # both are worse, which the verdict reports
        (
            [(HALF, 2), (REFERENCE, 1), (HALF, 0.5)],
            ["step 10 to step 20", "Lower the learning rates"],
        ),
        (
            [(HALF, 2), (REFERENCE * 9, 1), (REFERENCE, 0.5)],
            ["100% of the clips have repetition loops", "has recovered"],
        ),
        ([("", 2), (HALF, 1), (REFERENCE, 1.5)], ["diverge", "while WER has fallen"]),
    ],
)
def test_loss_and_wer_are_compared_across_all_validations(validations, expected, tmp_path):
    run = SyntheticRun(tmp_path, [REFERENCE])
    for index, (hypothesis, loss) in enumerate(validations):
        run.add_validation(10 * index, hypothesis, loss)
    warnings = collect_warnings(RunHistory.read(run.directory))
    assert len(warnings) == bool(expected)
    assert all(part in warnings[0] for part in expected)


def test_rollbacks_data_wait_and_unreadable_clips_are_reported(tmp_path):
    run = SyntheticRun(tmp_path)
    run.summary.seconds = {"gradients": 60.0, "data_wait": 40.0}
    unreadable = Event("unreadable", 3, 3, "missing audio", ["a.mp3"])
    run.add_log_entries(
        make_step_row(40), *[Event("rollback", 30, 31, "")] * 3, unreadable, unreadable
    )
    rollbacks, data_wait, unreadable_clips = collect_warnings(RunHistory.read(run.directory))
    assert rollbacks.startswith("3 rollbacks in 40 steps") and "40% of the time" in data_wait
    assert unreadable_clips.startswith("1 of the training clips")
