"""A head node started with `ray start --head`, as a user would, in an isolated network namespace.

By default Ray contacts external hosts on startup. So a scenario that needs a head node is a script
that `run_sandboxed` runs under the command in RAY_ASR_TEST_SANDBOX, which must give it a network
namespace whose only interface is `lo`.
"""

import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from ray_asr.cluster.reaper import kill_processes

ROOT = Path(__file__).parents[2]
# The ports are fixed, since each scenario has its own network namespace.
DASHBOARD_URL = "http://127.0.0.1:8265"
METRICS_PORT = 8080


def run_sandboxed(module, *arguments, timeout_sec=600):
    wrapper = os.environ.get("RAY_ASR_TEST_SANDBOX")
    if not wrapper:
        pytest.skip("RAY_ASR_TEST_SANDBOX does not name a command that isolates the network")
    command = [*shlex.split(wrapper), sys.executable, "-m", module, *map(str, arguments)]
    with _start_process(command, cwd=ROOT) as process:
        assert process.wait(timeout_sec) == 0


@contextmanager
def _start_process(command, **options):
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            kill_processes([*parent.children(recursive=True), parent])
        process.wait()


def wait_until(predicate, description, timeout_sec=240):
    deadline = time.monotonic() + timeout_sec
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := predicate():
                return result
        time.sleep(0.3)
    raise TimeoutError(f"Timed out after {timeout_sec} s waiting for {description}.")


def run_ray_cli(*arguments):
    """Return the exit status, and stdout and stderr combined."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(["ray", *map(str, arguments)], cwd=ROOT, text=True, **pipes)
    return result.returncode, result.stdout


def fetch_metrics():
    headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    request = urllib.request.Request(f"http://127.0.0.1:{METRICS_PORT}/metrics", headers=headers)
    return urllib.request.urlopen(request, timeout=10).read().decode()


def check_network_isolated():
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] != ["lo"]:
        raise RuntimeError("A head node may start only if `lo` is the only network interface.")


@contextmanager
def start_head(*options):
    """Modifies os.environ permanently, so call it only in a `run_sandboxed` script."""
    check_network_isolated()
    # Not pytest's tmp_path: Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="head-", ignore_cleanup_errors=True) as home:
        # Without a cluster config in HOME, Ray queries the cloud metadata endpoints.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            RAY_API_SERVER_ADDRESS=DASHBOARD_URL,
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_metrics_report_interval_ms="1000",
            RAY_worker_niceness="0",  # otherwise concurrent tests starve its workers
        )
        command = ["ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1"]
        command += ["--dashboard-host=127.0.0.1", f"--metrics-export-port={METRICS_PORT}"]
        with _start_process([*command, f"--object-store-memory={2**28}", *options]):
            wait_until(fetch_metrics, "the head node", timeout_sec=60)
            yield
