"""`ray job submit` and `ray job stop` on one real head node, common to all these tests."""

import json
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ray_asr.cluster.metrics import GAUGES
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import read_steps
from tests.support.clusters import run_sandboxed

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, random_whisper):
    directory = tmp_path_factory.mktemp("jobs")
    run_sandboxed("tests.cluster.job_scenario", directory, random_whisper)
    results = json.loads((directory / "results.json").read_text())
    run = RunDirectory.open(str(directory / "run"))
    return SimpleNamespace(directory=directory, run=run, **results)


def test_a_submitted_job_joins_its_cluster_and_succeeds(jobs):
    assert jobs.second["status"] == "SUCCEEDED", jobs.second["log"]
    assert "Dashboard" not in jobs.second["log"]  # only an embedded Ray logs this
    assert "Training is not affected" not in jobs.first["log"] + jobs.second["log"]
    assert jobs.run.read_summary()["status"] == "finished"
    for name in ("best_model", "final_model", "report.html", "tensorboard/train"):
        assert (jobs.run / name).exists()


def test_the_autoscaler_starts_the_node_that_a_job_needs(jobs):
    assert "on a trainer's node" in jobs.first["log"] and jobs.stopped["step"] > 0
    assert "2 CPUs and P40" in jobs.doctor["log"]


def test_the_metrics_endpoint_serves_the_runs_gauges(jobs):
    gauges = {
        sample.name.removeprefix("ray_asr_"): sample.value
        for family in text_string_to_metric_families(jobs.metrics)
        for sample in family.samples
        if sample.name.startswith("ray_asr_") and sample.labels["run"] == "run"
    }
    assert set(gauges) == set(GAUGES)
    assert gauges["wer"] == pytest.approx(jobs.stopped["base_wer"])
    assert gauges["loss"] in [pytest.approx(row.loss) for row in read_steps(jobs.run)]
    assert gauges["max_steps"] == 99999 and gauges["speech_per_second"] > 0


def test_a_stopped_job_saves_and_resumes_when_resubmitted(jobs):
    step = jobs.stopped["step"]
    assert (jobs.first["status"], jobs.stopped["status"]) == ("STOPPED", "stopped")
    assert step > 0 and f"saved step {step}." in jobs.first["log"]
    assert f"Resuming from rolling_step-{step:07d}" in jobs.second["log"]
    assert [row.step for row in read_steps(jobs.run)] == list(range(1, step + 4))


def test_the_runtime_environment_gives_a_stopped_job_time_to_save(jobs):
    assert jobs.slow["status"] == "STOPPED"
    assert (jobs.directory / "saved").exists()


def test_the_upload_contains_only_code_and_settings(jobs):
    uploaded = set((jobs.directory / "uploaded").read_text().split())
    assert uploaded == {"ray_asr", "jobs", "cluster.yaml"}


def test_a_relative_output_directory_is_rejected(jobs):
    assert (jobs.relative["status"], jobs.relative["exit"]) == ("FAILED", 2)
    assert "temporary copy that Ray deletes" in jobs.relative["log"]


def test_doctor_probes_the_clusters_nodes(jobs):
    assert jobs.doctor["status"] == "SUCCEEDED", jobs.doctor["log"]
    for text in ("2 CPUs and no GPU", "a trainer reserves 1 CPU", ": a test tone decodes", "Ready"):
        assert text in jobs.doctor["log"]
