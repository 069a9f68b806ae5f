"""A process that imports Ray, torch and transformers once, and forks the embedded Ray's workers.

A run starts about 15 workers, several of them in sequence, and each would take seconds to import.
"""

import atexit
import ctypes
import gc
import importlib
import json
import os
import runpy
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ray_asr.cluster.reaper import block_stop_signals
from ray_asr.common.imports import reveal_module, speed_up_imports

_CUDA_ERROR_NOT_INITIALIZED = 3
_PRELOADED_MODULES = [
    "ray.data",
    "ray.tune",
    "ray.train.torch",
    "ray_asr.cluster.worker",
    "ray_asr.training.trainer",
    "ray_asr.evaluation.validator",
]


class ForkServer:
    """Runs until this process exits. Workers can be requested while it is still importing."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        # mkdtemp's mode keeps other users out. $TMPDIR can exceed a socket's path limit.
        self._directory = tempfile.mkdtemp(prefix="ray_asr_workers-", dir="/tmp")
        self._address = str(Path(self._directory, "socket"))
        with socket.socket(socket.AF_UNIX) as listener, block_stop_signals():
            listener.bind(self._address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), self._directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env={
                    **environment,
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    # A child can't use CUDA if an import has initialized it to look for a GPU.
                    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
                },
            )
        atexit.register(self._stop)

    @property
    def worker_command(self) -> str:
        client = str(Path(__file__).with_name("fork_client.py"))
        return shlex.join([sys.executable, "-I", client, self._address])

    def _stop(self) -> None:
        self._process.kill()
        self._process.communicate()
        shutil.rmtree(self._directory, ignore_errors=True)


def _exit_with_client(connection: socket.socket) -> NoReturn:
    with suppress(OSError):
        connection.recv(1)
    os._exit(1)


def _run_worker(connection: socket.socket) -> None:
    """Take over the client's streams, environment and process group, and run its script."""
    for target, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    arguments, environment, directory, group = json.loads(connection.makefile("rb").readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    with suppress(PermissionError):  # the client is in another session
        os.setpgid(0, group)
    connection.sendall(b"\0")
    threading.Thread(target=_exit_with_client, args=(connection,), daemon=True).start()
    from ray_asr.cluster import ray_compat

    ray_compat.reload_environment()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def _is_cuda_initialized() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED


def _serve_requests(listener: socket.socket, directory: str) -> None:
    speed_up_imports()
    for name in _PRELOADED_MODULES:
        importlib.import_module(name)
    reveal_module("hqq")  # a later quantization study forks from this process too
    if _is_cuda_initialized():
        sys.exit("A fork could not use CUDA, so each client starts its own worker.")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the workers
    gc.freeze()  # a collection in a worker would copy every page that it scans
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return _run_worker(connection.dup())
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _serve_requests(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
