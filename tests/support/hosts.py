"""Hosts with sshd on one machine, and a cluster that `ray up` starts on them.

Each host has its own network, PID, mount and UTS namespaces, home and temporary directory. Like a
Debian host, it resolves its name to 127.0.1.1. Use this only in a `run_sandboxed` script.
"""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import yaml

from ray_asr.cluster.reaper import kill_processes
from tests.support.clusters import ROOT, check_network_isolated, run_ray_cli, wait_until
from tests.support.processes import get_process_title

GATEWAY = "10.77.0.1"  # the script's own address; it forwards nothing
BOOT_SCRIPT = """
hostname {name}
mount --bind {home} /mnt && mount -t tmpfs tmpfs /run && mkdir /run/sshd
mount --bind /mnt/hosts /etc/hosts && mount --bind /mnt/passwd /etc/passwd
ip link set lo up
until ip address add {address}/24 dev eth0 2>/dev/null; do sleep 0.05; done
ip link set eth0 up && ip route add default via {gateway}
exec /usr/sbin/sshd -D -f /mnt/sshd_config
"""
HOST_ENV = {
    "TMPDIR": "/mnt/tmp",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_metrics_report_interval_ms": "1000",
    "RAY_worker_niceness": "0",
    # Detect a lost host in seconds rather than minutes.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "AUTOSCALER_HEARTBEAT_TIMEOUT_S": "10",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def run_command(command):
    subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL)


class Host:
    def __init__(self, name, index, key, ray_options, environment):
        self.name, self.address, self.home = name, f"10.77.0.{index}", key.parent / name
        self._index, self._boot_count, self._process = index, 0, None
        (self.home / "tmp").mkdir(parents=True)
        variables = (HOST_ENV | environment).items()
        files = {
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {name}\n",
            "passwd": Path("/etc/passwd").read_text().replace(":/root:", ":/mnt:"),
            "sshd_config": f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
            f"SetEnv {' '.join(f'{name}={value}' for name, value in variables)}\n",
            "ray_options": f"--object-store-memory={2**28} {ray_options}",
        }
        for file, text in files.items():
            (self.home / file).write_text(text)

    def boot(self):
        script = BOOT_SCRIPT.format(gateway=GATEWAY, **vars(self))
        unshare = "unshare --net --uts --mount --pid --fork --kill-child --mount-proc sh -ec"
        self._process = psutil.Popen([*unshare.split(), script])
        (init,) = wait_until(self._process.children, f"{self.name}'s init process")
        self._boot_count += 1
        self._link = f"{self.name}{self._boot_count}"
        peer = f"peer eth0 address 02:00:00:00:00:{self._index:02x} netns {init.pid}"
        run_command(f"ip link add {self._link} type veth {peer}")
        run_command(f"ip link set {self._link} master bridge0 up")
        wait_until(lambda: socket.create_connection((self.address, 22), 1).close() or 1, "sshd")

    def kill(self):
        """As a power failure does: peers get no TCP reset."""
        if self._process and self._process.poll() is None:
            run_command(f"ip link delete {self._link}")
            init = self._process.children()[0]
            self._process.kill()  # --kill-child passes it on
            self._process.wait()
            wait_until(lambda: not get_process_title(init), f"{self.name} to stop")


class Cluster:
    def __init__(self, directory, environment):
        key, self._config = directory / "key", directory / "cluster.yaml"
        run_command(f"ssh-keygen -q -t ed25519 -N '' -f {key}")
        p40_options = '--num-cpus=3 --resources={"accelerator_type:P40":1}'
        self.head = Host("head", 2, key, "--num-cpus=0", environment)
        self.cpu = Host("cpu", 3, key, "--num-cpus=3", environment)
        self.p40 = Host("p40", 4, key, p40_options, environment)
        (self.p40.home / "installing").touch()  # its setup lasts until this file is deleted
        self.hosts, self._tunnel = [self.head, self.cpu, self.p40], None
        config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
        config["provider"]["head_ip"] = self.head.address
        config["provider"]["worker_ips"] = [self.cpu.address, self.p40.address]
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
        for role in ("head", "worker"):
            # No package index is reachable, and `ray stop` kills processes by name.
            config[f"{role}_setup_commands"] = [
                f"ln -sfn {sys.prefix} ~/ray-asr/.venv",
                "while [ -e ~/installing ]; do sleep 0.2; done",
            ]
            stop, start = config[f"{role}_start_ray_commands"]
            assert stop.endswith("ray stop")
            config[f"{role}_start_ray_commands"] = [f"{start} $(cat ~/ray_options)"]
        self._config.write_text(yaml.safe_dump(config))

    def start(self):
        """Boot every host, then run `ray up` and `ray dashboard`."""
        self.stop()
        for host in self.hosts:
            host.boot()
        status, output = run_ray_cli("up", self._config, "--yes", "--no-config-cache")
        assert status == 0, output
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self._tunnel = psutil.Popen(["ray", "dashboard", self._config], cwd=ROOT, **quiet)
        wait_until(lambda: socket.create_connection(("127.0.0.1", 8265)).close() or 1, "a tunnel")

    def stop(self):
        for host in self.hosts:
            host.kill()
        if self._tunnel and self._tunnel.poll() is None:
            kill_processes([*self._tunnel.children(recursive=True), self._tunnel])
            self._tunnel.wait()


def create_network():
    check_network_isolated()
    run_command("ip link add bridge0 address 02:00:00:00:00:01 type bridge")
    run_command(f"ip address add {GATEWAY}/24 dev bridge0")
    run_command("ip link set bridge0 up")


@contextmanager
def start_cluster(directory, environment):
    """Call `create_network` first. This modifies os.environ permanently."""
    (home := directory / "laptop").mkdir(parents=True)
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265",
        RAY_AUTH_MODE="token",
    )
    cluster = Cluster(directory, environment)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
