"""Joining a Ray cluster, or starting an embedded Ray that uses only the loopback interface."""

import logging
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ray_asr.cluster import ray_compat
from ray_asr.cluster.fork_server import ForkServer
from ray_asr.cluster.reaper import block_stop_signals, kill_processes, reap_on_exit
from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError

# By default Ray reports usage, finds its IP address via a public DNS server and listens on it.
_EMBEDDED_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # by default any other process on the machine starves training
    "RAY_kill_worker_timeout_milliseconds": "200",  # until SIGKILL; its processes block SIGTERM
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_WORKER_ENV = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
    # The trainer, validator and data workers may use the same cores, so idle threads must not spin.
    "GOMP_SPINCOUNT": "3000",
    # Page faults on new memory are slow: use huge pages, and the one arena that retains memory.
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_ARENA_MAX": "1",
}
NODE_ID_LABEL = "ray.io/node-id"
_MAX_TMPDIR_LENGTH = 30  # Ray adds about 70 characters, and a socket's path has at most 103
_OBJECT_STORE_BYTES = 2**30
_EXTRA_CPUS = 4  # the embedded Ray has one user, so no reservation should wait for another


@dataclass(frozen=True)
class Connection:
    embedded: bool


_connections: list[Connection] = []
_fork_servers: list[ForkServer] = []  # at most one


def get_cluster_address(address: str | None = None) -> str | None:
    """Defaults to RAY_ADDRESS, which Ray sets for a submitted job."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def preload_workers(address: str | None) -> None:
    """Start importing for the embedded Ray's workers. Only Linux can fork these libraries."""
    if not (_fork_servers or _is_connected() or get_cluster_address(address)):
        environment = _WORKER_ENV | dict(os.environ) | _EMBEDDED_ENV
        _fork_servers.extend([ForkServer(environment)] if sys.platform == "linux" else [])


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _init_ray(address: str, verbose: bool, env: dict[str, str], **options: object) -> str | None:
    """Connect with `env` added to the workers' environment, and return the dashboard's URL."""
    import ray

    ray_compat.redact_entrypoint()
    # Keep the user's values. A submitted job would also reject a conflicting one.
    defaults = {name: value for name, value in _WORKER_ENV.items() if name not in os.environ}
    runtime_env: dict[str, Any] = {"env_vars": defaults | env}
    if address == "local" and _fork_servers:
        runtime_env["py_executable"] = _fork_servers[0].worker_command
    return ray.init(
        address,
        logging_level=logging.INFO if verbose else logging.CRITICAL,
        log_to_driver=verbose,
        runtime_env=runtime_env,
        **options,
    ).dashboard_url


@contextmanager
def connect(address: str | None = None, verbose: bool = False) -> Iterator[Connection]:
    """Reuse this process's connection; else join `address`; else start an embedded Ray."""
    if _is_connected():
        yield _connections[-1] if _connections else Connection(embedded=False)
        return
    address = get_cluster_address(address)
    with _join_cluster(address, verbose) if address else _start_embedded_ray(verbose):
        _connections.append(Connection(embedded=not address))
        try:
            yield _connections[-1]
        finally:
            _connections.pop()


@contextmanager
def _join_cluster(address: str, verbose: bool) -> Iterator[None]:
    import ray

    if address.startswith(("http", "ray://")):
        raise UserError(
            f"{address} is not a head node's GCS address. On a cluster node, pass --address auto; "
            "from outside the cluster, use `ray job submit`. Unset RAY_ADDRESS to run locally."
        )
    try:
        with override_environment({"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}):
            _init_ray(address, verbose, {})
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"Can't join the Ray cluster at {address}: {str(error).splitlines()[0]} "
            "Check the address and the token, or omit --address to run locally."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _start_embedded_ray(verbose: bool) -> Iterator[None]:
    token = secrets.token_hex(32)
    environment = _EMBEDDED_ENV | {"RAY_AUTH_TOKEN": token}
    if len(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()) > _MAX_TMPDIR_LENGTH:
        environment |= {"RAY_TMPDIR": "/tmp"}
    existing_children = set(psutil.Process().children(recursive=True))
    with (
        tempfile.TemporaryDirectory(prefix="ray_asr-", ignore_cleanup_errors=True) as home,
        override_environment(environment),
        ExitStack() as stack,
    ):
        import ray

        ray_compat.reload_environment()
        # Without a cluster config in HOME, Ray queries the cloud metadata endpoints.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, "token").write_text(token)
        user_home = str(Path.home())
        try:
            with override_environment({"HOME": home}), block_stop_signals():
                dashboard_url = _init_ray(
                    "local",
                    verbose,
                    {"HOME": user_home},
                    num_cpus=ray_compat.get_cpu_count() + _EXTRA_CPUS,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=True,
                    dashboard_host="127.0.0.1",
                )
                ray_compat.skip_graceful_shutdown()
            log_info(f"Dashboard  http://{dashboard_url} (its token is in {home}/token)")
            stack.enter_context(reap_on_exit(_find_ray_processes(existing_children), home))
            yield
        finally:
            processes = _find_ray_processes(existing_children)
            ray.shutdown()
            kill_processes(processes)


def _find_ray_processes(excluded: set[psutil.Process]) -> list[psutil.Process]:
    processes = []
    for process in set(psutil.Process().children(recursive=True)) - excluded:
        with suppress(psutil.Error):
            command = " ".join(process.cmdline()[:3])
            if command.startswith("ray") or f"-packages{os.sep}ray{os.sep}" in command:
                processes.append(process)
    return processes


def get_local_node_options() -> dict[str, Any]:
    """Options that pin an actor to the driver's node, so that it survives other nodes' failure."""
    import ray

    selector = {NODE_ID_LABEL: ray.get_runtime_context().get_node_id()}
    return {"label_selector": selector, "scheduling_strategy": "DEFAULT"}


def make_tune_directory(name: str) -> str:
    """Tune requires one, though no trial writes to it. Ray's session directory is on every node."""
    return tempfile.mkdtemp(prefix=f"{name}-", dir=ray_compat.get_session_directory())


def run_in_daemon_thread(function: Callable[..., None], *args: object) -> Future[None]:
    """For Ray's blocking `fit` calls. An executor's thread would block the interpreter's exit."""
    future: Future[None] = Future()

    def run_function() -> None:
        try:
            function(*args)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run_function, daemon=True).start()
    return future
