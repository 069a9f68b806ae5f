"""Ending the embedded Ray's processes when their driver ends, even if it is killed."""

import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen

import psutil


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Processes that start in the block inherit the mask, so the driver alone decides to stop them.

    `timeout` and SLURM signal every process of a job, and saving a checkpoint needs them all.
    """
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def reap_on_exit(processes: Iterable[psutil.Process], directory: str) -> Iterator[None]:
    """Kill `processes` and remove `directory` when the block or this process exits."""
    pids = [str(process.pid) for process in processes]
    command = [sys.executable, "-P", __file__, directory, *pids]
    with Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True):
        yield


def kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _reap_processes(directory: str, *pids: str) -> None:
    # Look the PIDs up now: psutil then refuses to kill a later process that reuses one.
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    kill_processes(processes)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _reap_processes(*sys.argv[1:])
