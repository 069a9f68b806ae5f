"""Every private Ray API that ray_asr uses. Check each one when upgrading Ray.

Imports are local: Ray reads its environment on first import, and light commands never load it.
"""

from typing import Any

from ray_asr.common.credentials import redact_credentials


def reload_environment() -> None:
    """Apply the embedded Ray's variables even if Ray was imported or started without them."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = False
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def redact_entrypoint() -> None:
    """`ray.init` writes the driver's command line to Ray's logs and to the dashboard."""
    from ray._private import utils

    entrypoint = redact_credentials(utils.get_entrypoint_name())
    utils.get_entrypoint_name = lambda: entrypoint


def get_cpu_count() -> int:
    """This node's CPU count, within its container's limit."""
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus(override_docker_cpu_warning=True))


def get_session_directory() -> str:
    from ray._private.worker import _global_node

    return _global_node.get_session_dir_path()


def skip_graceful_shutdown() -> None:
    """`ray.shutdown` would wait for each process to handle a SIGTERM that it has blocked."""
    from ray._private.worker import _global_node

    kill_all = _global_node.kill_all_processes
    _global_node.kill_all_processes = lambda **options: kill_all(
        **options | {"allow_graceful": False}
    )


def get_execution_callback_class() -> type:
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    return ExecutionCallback


def get_torch_backend_class() -> type:
    from ray.train.torch.config import _TorchBackend

    return _TorchBackend


def is_output_queue_empty(executor: Any) -> bool:
    return executor._consumer_idling()


def get_placement_group_arguments(factory: Any) -> dict[str, Any]:
    return factory._bound.arguments


def get_actor_id(actor: Any) -> str:
    return actor._actor_id.hex()
