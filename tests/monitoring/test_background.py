import threading

from ray_asr.monitoring.background import BackgroundCallback
from ray_asr.training.run_manager import Callback
from tests.support.synthetic_runs import SyntheticRun, make_step_row


class SlowCallback(Callback):
    def __init__(self):
        self.unblocked, self.steps, self.poll_count = threading.Event(), [], 0

    def on_step_end(self, row, summary):
        self.unblocked.wait()
        if row.step in (2, 3):
            raise OSError("disk full")
        self.steps.append(summary.step)

    def on_poll(self, summary, pending_steps):
        self.poll_count += 1


def test_a_slow_and_failing_callback_neither_blocks_nor_fails_the_run(tmp_path, capsys):
    summary, slow = SyntheticRun(tmp_path).summary, SlowCallback()
    callback = BackgroundCallback(slow, "Slow")
    for summary.step in range(1, 6):
        callback.on_step_end(make_step_row(summary.step), summary)
    for _ in range(100):
        callback.on_poll(summary, [])
    assert slow.steps == []
    slow.unblocked.set()
    callback.on_train_end(summary)
    assert (slow.steps, slow.poll_count) == ([1, 4, 5], 0)
    assert capsys.readouterr().err.count("disk full") == 1


def test_on_train_end_times_out_if_the_callback_hangs(tmp_path, capsys):
    summary, slow = SyntheticRun(tmp_path).summary, SlowCallback()
    callback = BackgroundCallback(slow, "Slow", timeout_sec=0.01)
    callback.on_step_end(make_step_row(1), summary)
    callback.on_train_end(summary)
    slow.unblocked.set()
    assert "Slow timed out" in capsys.readouterr().err
