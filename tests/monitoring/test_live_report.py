from types import SimpleNamespace

from ray_asr.monitoring import live_report
from ray_asr.monitoring.live_report import ReportCallback
from tests.support.synthetic_runs import REFERENCE, SyntheticRun, make_step_row


def test_report_on_s3_refreshes_after_validation_within_its_cpu_budget(s3_bucket, monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    clock.thread_time = (index / 10 for index in range(99)).__next__  # a render takes 0.1 s
    monkeypatch.setattr(live_report, "time", clock)
    run = SyntheticRun(f"{s3_bucket}/run")
    callback, read_page = ReportCallback(run.directory), (run.directory / "report.html").read_text
    callback.on_poll(run.summary, [0])
    assert "Nothing to compare with the base model yet" in read_page()
    run.add_validation(0, "uno")
    callback.on_validation_end(run.add_validation(10, REFERENCE), run.summary)
    clock.now += 5
    callback.on_poll(run.summary, [])
    assert "Nothing to compare" in read_page()
    clock.now += 6
    callback.on_poll(run.summary, [])
    assert "Better than the base model" in read_page()
    run.add_log_entries(make_step_row(40))
    run.finish()
    callback.on_train_end(run.summary)
    assert "Finished at step 40" in read_page()
