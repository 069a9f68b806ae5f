"""Jobs on three hosts that `ray up` starts over SSH. Each scenario runs in its own network."""

import json
import os
import random
import sys
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.common.storage import StoragePath
from ray_asr.runs.directory import RunDirectory, parse_step
from ray_asr.runs.logs import read_events, read_steps
from tests.support.clusters import run_ray_cli, run_sandboxed, wait_until
from tests.support.flaky_s3 import S3_ENV, serve_s3
from tests.support.hosts import GATEWAY, create_network, start_cluster
from tests.support.processes import format_flags

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(not os.access("/usr/sbin/sshd", os.X_OK), reason="sshd is not installed"),
]
SETTINGS = {"batch_seconds": 8, "max_steps": 60, "rolling_every": 10, "val_every": 30}
SETTINGS |= {"val_samples": 3, "precision": "fp32", "divergence_patience": 0}
RATES = {"lr_muon": 0.003, "lr_adamw": 0.003}


def test_a_job_waits_for_the_p40_host_and_survives_its_loss(random_whisper, tmp_path):
    from tests.support.local_runs import make_job, run_without_ray

    run_sandboxed(__name__, "short", random_whisper, tmp_path)
    stored = RunDirectory.open(str(tmp_path / "p40")).read_settings()
    settings = stored.model_dump(exclude={"model", "output_dir", "address", "accelerator"})
    run_without_ray(baseline := make_job(random_whisper, tmp_path / "baseline", **settings))
    assert get_digest(RunDirectory.open(str(tmp_path / "p40"))) == get_digest(baseline.run)


@pytest.mark.skipif(not os.environ.get("RAY_ASR_TEST_LONG"), reason="RAY_ASR_TEST_LONG is not set")
@pytest.mark.parametrize("storage", ["shared", "s3"])
def test_two_trainers_survive_the_loss_of_a_worker_and_of_the_head(
    random_whisper, tmp_path, storage
):
    run_sandboxed(__name__, storage, random_whisper, tmp_path, timeout_sec=2400)


def get_digest(run):
    return run.find_latest_checkpoint().weights_digest


def get_saved_step(run):
    return max(map(parse_step, run.list_checkpoints("rolling")), default=-1)


def fetch_url(url):
    headers = {"Authorization": f"Bearer {Path('~/.ray/auth_token').expanduser().read_text()}"}
    request = urllib.request.Request(url, headers=headers)
    return urllib.request.urlopen(request, timeout=30).read().decode()


def query_dashboard(path):
    return json.loads(fetch_url(f"http://127.0.0.1:8265/api/{path}"))


def find_actor_hosts(class_name):
    """The addresses of the live actors of a class, according to the dashboard's API."""
    nodes, actors = (
        query_dashboard(f"v0/{kind}?limit=1000")["data"]["result"]["result"]
        for kind in ("nodes", "actors")
    )
    addresses = {node["node_id"]: node["node_ip"] for node in nodes}
    matches = [a for a in actors if (a["class_name"], a["state"]) == (class_name, "ALIVE")]
    return {addresses[actor["node_id"]] for actor in matches}


class Job:
    def __init__(self, command, output_directory, **settings):
        self.run, self._id = RunDirectory(output_directory), f"job-{time.monotonic_ns()}"
        options = ["--runtime-env", "jobs/runtime_env.yaml", "--working-dir", ".", "--no-wait"]
        flags = format_flags(output_dir=output_directory, **settings)
        entrypoint = ["python", f"jobs/{command}.py", *flags]
        status, output = run_ray_cli(
            "job", "submit", "--submission-id", self._id, *options, "--", *entrypoint
        )
        assert status == 0, output

    def read_log(self):
        return query_dashboard(f"jobs/{self._id}/logs")["logs"]

    def get_status(self):
        return query_dashboard(f"jobs/{self._id}")["status"]

    def wait_until(self, predicate):
        def check_predicate():
            assert self.get_status() in ("PENDING", "RUNNING"), self.read_log()
            return predicate()

        try:
            return wait_until(check_predicate, "the job", 500)
        except TimeoutError as error:
            error.add_note(self.read_log())
            raise

    def wait_for_success(self):
        wait_until(lambda: self.get_status() not in ("PENDING", "RUNNING"), "the job's end", 600)
        assert self.get_status() == "SUCCEEDED", self.read_log()
        print(log := self.read_log(), flush=True)
        return log


def run_short_scenario(cluster, root, settings):
    """The learning rates are unset, so the probe runs too."""
    job = Job("train", root / "p40", **settings, accelerator="P40", threads=1)
    job.wait_until(lambda: "of the cluster's workers to start" in job.read_log())
    (cluster.p40.home / "installing").unlink()
    assert job.wait_until(lambda: find_actor_hosts("RayTrainWorker")) == {cluster.p40.address}
    job.wait_until(lambda: get_saved_step(job.run) >= 10)
    cluster.p40.kill()
    assert get_saved_step(job.run) < settings["max_steps"]
    cluster.p40.boot()
    assert job.wait_until(lambda: find_actor_hosts("Validator")) == {cluster.cpu.address}
    job.wait_until(lambda: "ray_asr_loss{" in fetch_url(f"http://{cluster.head.address}:8080"))
    assert "Lost a trainer" in job.wait_for_success()
    job = Job("train", root / "two", **settings | RATES | {"max_steps": 4}, trainers=2)
    job.wait_until(lambda: len(find_actor_hosts("RayTrainWorker")) == 2)
    job.wait_for_success()


def run_long_scenario(cluster, root, settings):
    settings |= RATES | {"trainers": 2, "max_steps": 90}
    (cluster.p40.home / "installing").unlink()
    (unbroken := Job("train", root / "unbroken", **settings)).wait_for_success()
    job = Job("train", root / "broken", **settings)
    job.wait_until(lambda: get_saved_step(job.run) >= 10)
    assert find_actor_hosts("RayTrainWorker") == {cluster.cpu.address, cluster.p40.address}
    cluster.p40.kill()
    step = get_saved_step(job.run)
    cluster.p40.boot()
    job.wait_until(lambda: get_saved_step(job.run) >= step + 20)
    assert "Lost a trainer" in job.read_log()
    cluster.head.kill()
    time.sleep(10)  # the workers outlive the head
    assert get_saved_step(job.run) < settings["max_steps"]
    cluster.start()
    assert "Resuming from" in Job("train", root / "broken", **settings).wait_for_success()
    assert get_digest(job.run) == get_digest(unbroken.run)
    assert [row.step for row in read_steps(job.run)] == list(range(1, settings["max_steps"] + 1))
    assert "unreadable" not in {event.kind for event in read_events(job.run)}
    del settings["lr_muon"]  # so that each trial runs the probe
    settings |= {"trainers": 1, "max_steps": 2, "parallel": 2, "threads": 1}
    search = json.dumps({"seed": {"grid": [0, 1]}})
    Job("sweep", root / "sweep", **settings, search=search).wait_for_success()
    assert (root / "sweep/results.csv").read_text().count("finished") == 2


def upload_corpus(endpoint):
    import boto3

    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="bucket")
    for file in filter(Path.is_file, DEMO_CORPUS.rglob("*")):
        client.upload_file(file, "bucket", f"corpus/{file.relative_to(DEMO_CORPUS)}")
    return "s3://bucket/corpus"


def run_scenario(name, model, directory):
    create_network()
    root, data, environment = StoragePath.parse(directory), DEMO_CORPUS, {}
    environment["RAY_ASR_CACHE"] = f"{directory}/cache"
    rng, errors = random.Random(0), [(503, "SlowDown"), (500, "InternalError"), *[None] * 38]
    with ExitStack() as stack:
        if name == "s3":
            endpoint = stack.enter_context(serve_s3(lambda _: rng.choice(errors), GATEWAY))
            os.environ.update(environment := environment | S3_ENV | {"AWS_ENDPOINT_URL": endpoint})
            root, data = StoragePath.parse("s3://bucket/runs"), upload_corpus(endpoint)
        cluster = stack.enter_context(start_cluster(Path(directory, "hosts"), environment))
        run_jobs = run_short_scenario if name == "short" else run_long_scenario
        run_jobs(cluster, root, SETTINGS | {"model": model, "data": data})


if __name__ == "__main__":
    run_scenario(*sys.argv[1:])
