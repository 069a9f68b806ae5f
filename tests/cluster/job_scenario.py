"""Submits jobs to a real head node, and writes the results that test_jobs.py asserts on."""

import json
import os
import sys
from pathlib import Path

from tests.support.clusters import fetch_metrics, run_ray_cli, start_head, wait_until

# Takes longer to stop than the 3 s that Ray allows by default.
SLOW_TO_STOP = """
import os, pathlib, signal, sys, time
directory = pathlib.Path(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(5), (directory / "saved").touch(), sys.exit()))
(directory / "uploaded").write_text(" ".join(os.listdir()))
time.sleep(600)
"""

# Ray's `fake_multinode` provider starts real nodes on this machine, for the real autoscaler.
P40_RESOURCES = {"CPU": 2, "accelerator_type:P40": 1, "object_store_memory": 2**28}
AUTOSCALER_CONFIG = {
    "cluster_name": "test",
    "max_workers": 1,
    "provider": {"type": "fake_multinode", "use_node_id_as_ip": True}
    | dict.fromkeys(["disable_node_updaters", "disable_launch_config_check"], True),
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "p40": {"resources": P40_RESOURCES, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "idle_timeout_minutes": 5,
    **{
        f"{name}_commands": [] for name in ("setup", "head_setup", "worker_setup", "initialization")
    },
    **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
    "cluster_synced_files": [],
}


def submit_job(name, *command):
    options = ["--runtime-env", "jobs/runtime_env.yaml", "--working-dir", ".", "--no-wait"]
    status, output = run_ray_cli("job", "submit", "--submission-id", name, *options, "--", *command)
    assert status == 0, output


def run_scenario(directory, model):
    from ray.job_submission import JobSubmissionClient

    client, run, results = JobSubmissionClient(), directory / "run", {}
    train = ["python", "jobs/train.py", "--config", "jobs/recipes/cpu.yaml", "--model", model]
    train += ["--data", "ray_asr/demo_corpus/es", "--val-samples", 4, "--batch-seconds", 6]
    train += ["--val-every", 10**6, "--rolling-every", 10**6, "--no-spike-guard", "--threads", 1]

    def wait_for_job(name):
        wait_until(lambda: client.get_job_status(name).is_terminal(), f"the job {name}")
        info = client.get_job_info(name)
        results[name] = {"status": info.status, "exit": info.driver_exit_code}
        results[name]["log"] = client.get_job_logs(name)

    def scrape_gauges():
        assert not client.get_job_status("first").is_terminal(), client.get_job_logs("first")
        text = fetch_metrics()
        late_gauges = ("loop_rate", "best_wer", "speech_per_second", "data_wait_share")
        return all(f"ray_asr_{name}{{" in text for name in late_gauges) and text

    # Only a node that the autoscaler has yet to start has this accelerator.
    submit_job("first", *train, "--accelerator", "P40", "--output-dir", run, "--max-steps", 99999)
    submit_job("slow", "python", "-c", SLOW_TO_STOP, directory)
    wait_until((directory / "uploaded").exists, "the slow job")
    client.stop_job("slow")
    export = ["python", "jobs/export.py", model, "--format", "hf-fp32"]
    submit_job("relative", *export, "--output-dir=out")
    results["metrics"] = wait_until(scrape_gauges, "the ray_asr gauges")
    run_ray_cli("job", "stop", "first")
    for name in ("first", "slow", "relative"):
        wait_for_job(name)
    results["stopped"] = json.loads((run / "summary.json").read_text())
    submit_job("second", *train, "--output-dir", run, "--max-steps", results["stopped"]["step"] + 3)
    wait_for_job("second")
    submit_job("doctor", "python", "jobs/doctor.py", "--model", model, "--output-dir", run)
    wait_for_job("doctor")
    (directory / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    (config := Path(sys.argv[1], "autoscaler.yaml")).write_text(json.dumps(AUTOSCALER_CONFIG))
    os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
    with start_head("--num-cpus=2", f"--autoscaling-config={config}"):
        run_scenario(Path(sys.argv[1]), sys.argv[2])
