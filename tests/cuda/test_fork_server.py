import os
import subprocess
from shlex import split

from ray_asr.cluster.fork_server import ForkServer

SCRIPT = """
import sys
print("transformers" in sys.modules)
import torch
print(torch.ones(1, device="cuda").item())
"""


def test_a_preloaded_worker_can_use_cuda(tmp_path):
    (script := tmp_path / "worker.py").write_text(SCRIPT)
    command = [*split(ForkServer(os.environ).worker_command), script]
    assert subprocess.check_output(command, text=True, input="").split() == ["True", "1.0"]
