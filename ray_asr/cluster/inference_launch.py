"""Deciding whether inference runs on a cluster, without importing Ray if it does not."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ray_asr.cluster.runtime import connect, get_cluster_address
from ray_asr.inference.jobs import InferenceJob, JobRunner, ProgressCallback

# Less audio is decoded locally before a cluster's workers have loaded the model.
_MIN_DISTRIBUTED_SEC = 600


@contextmanager
def open_job_runner(address: str | None) -> Iterator[JobRunner]:
    """Connects at the first job that needs the cluster, so that bad input fails before that."""
    is_connected = False

    def run_job(job: InferenceJob[Any, Any], advance: ProgressCallback) -> Iterator[Any]:
        nonlocal is_connected
        is_large = len(job.items) > 1 and sum(job.item_seconds) >= _MIN_DISTRIBUTED_SEC
        if not (get_cluster_address(address) and (address or is_large)):
            return job.run_locally(advance)
        if not is_connected:
            stack.enter_context(connect(address))
            is_connected = True
        from ray_asr.cluster.inference import run_on_ray

        return run_on_ray(job, advance)

    with ExitStack() as stack:
        yield run_job
