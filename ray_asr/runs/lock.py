"""Locking a run directory, so that only one process trains in it."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath

LOCK_FILE = ".lock"
_RENEW_SEC = 10
_EXPIRE_SEC = 60


def _make_locked_error(directory: StoragePath) -> UserError:
    return UserError(
        f"Another process is training in {directory}. Wait for it or stop it, or pass another "
        "--output-dir. `ray-asr status` shows its progress."
    )


def is_locked(directory: StoragePath) -> bool:
    file = directory / LOCK_FILE
    if not file.exists():
        return False
    if not directory.is_local:
        lease = json.loads(file.read_bytes())
        died = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
        return not died and time.time() - lease["time"] < _EXPIRE_SEC
    try:
        with FileLock(file.path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False  # another user's run, with read-only permission


def hold_lock(directory: StoragePath) -> AbstractContextManager[None]:
    """A file lock, released when its process dies. Object stores have no locks, so use a lease."""
    return _hold_file_lock(directory) if directory.is_local else _hold_lease(directory)


@contextmanager
def _hold_file_lock(directory: StoragePath) -> Iterator[None]:
    path = Path(directory.path)
    is_new = not path.exists()
    lock = FileLock(path / LOCK_FILE, thread_local=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # `ray-asr status` holds the lock briefly
    except Timeout:
        raise _make_locked_error(directory) from None
    except OSError as error:
        raise UserError(
            f"Can't write to {directory}: {error.strerror}. Pass another --output-dir."
        ) from error
    try:
        yield
    finally:
        is_unused = is_new and {entry.name for entry in path.iterdir()} <= {LOCK_FILE}
        lock.release()
        if is_unused:
            directory.remove()


def _wait_for_expiry(directory: StoragePath) -> None:
    """A lease may be left by a process on a lost machine. Raise once its holder renews it."""
    leases: set[bytes] = set()
    while is_locked(directory):
        if not leases:
            log_info(f"Waiting up to {_EXPIRE_SEC} s for the lock on {directory} to expire.")
        with suppress(FileNotFoundError):
            leases.add((directory / LOCK_FILE).read_bytes())
        if len(leases) > 1:
            raise _make_locked_error(directory)
        time.sleep(_RENEW_SEC / 10)


@contextmanager
def _hold_lease(directory: StoragePath) -> Iterator[None]:
    def renew_lease() -> None:
        lease = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        (directory / LOCK_FILE).write(json.dumps(lease))

    def renew_until_released() -> None:
        while not released.wait(_RENEW_SEC):
            with suppress(OSError):
                renew_lease()

    try:
        _wait_for_expiry(directory)
        renew_lease()
    except OSError as error:
        raise UserError(
            f"Can't write to {directory}: {error}. Check the bucket's name and the credentials."
        ) from error
    released = threading.Event()
    renewal_thread = threading.Thread(target=renew_until_released, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        (directory / LOCK_FILE).remove()
