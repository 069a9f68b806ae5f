"""Passing the credentials of URIs to Ray workers, through an actor that lives as long as the job.

Ray writes `runtime_env`, Tune's configs and Ray Data's arguments to its logs, so none of those can
carry a secret.
"""

from contextlib import suppress

from ray_asr.cluster.runtime import get_local_node_options
from ray_asr.common.credentials import Credentials, get_registry, update_registry


class CredentialStore:
    def __init__(self) -> None:
        self._registry: dict[str, Credentials] = {}

    def update_registry(self, registry: dict[str, Credentials]) -> None:
        self._registry |= registry

    def get_registry(self) -> dict[str, Credentials]:
        return self._registry


_handles: list[object] = []  # Ray ends an actor once the handle that created it is dropped


def _get_store_name() -> str:
    import ray

    return f"ray_asr-credentials-{ray.get_runtime_context().get_job_id()}"


def publish_credentials(create_store: bool = False) -> None:
    """Call before starting workers. Starts no actor without credentials, unless `create_store`."""
    import ray

    registry = get_registry()
    if create_store or any(registry.values()):
        name, options = _get_store_name(), get_local_node_options()
        actor_class = ray.remote(num_cpus=0, **options)(CredentialStore)
        _handles.append(store := actor_class.options(name=name, get_if_exists=True).remote())
        ray.get(store.update_registry.remote(registry))


def fetch_credentials() -> None:
    """Call in a worker before it opens any path."""
    import ray

    with suppress(ValueError):  # nothing was published
        update_registry(ray.get(ray.get_actor(_get_store_name()).get_registry.remote()))
