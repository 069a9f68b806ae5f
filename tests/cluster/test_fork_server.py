import os
import subprocess
import sys
from shlex import split

import psutil
import pytest

from ray_asr.cluster.fork_server import ForkServer

SCRIPT = """
import os, sys
print(os.getpid(), "transformers" in sys.modules, os.environ["NAME"], *sys.argv[1:], flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_a_worker_is_preloaded_dies_with_its_client_and_starts_without_the_server(tmp_path):
    (script := tmp_path / "worker.py").write_text(SCRIPT)
    command = [*split(ForkServer(os.environ).worker_command), script, "two words"]

    def start_client():
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | {"NAME": "value"}, **streams)

    with start_client() as client:
        pid, output = client.stdout.readline().split(maxsplit=1)
        assert output == "True value two words\n"
        worker = psutil.Process(int(pid))
        server = worker.parent()
        client.kill()
        worker.wait(30)
    server.kill()
    with start_client() as client:
        assert client.stdout.readline() == f"{client.pid} False value two words\n"
