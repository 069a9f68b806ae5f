"""Distributed inference: Ray Data sends shards of a job to actors that hold the model."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle

from ray_asr.cluster.credentials import fetch_credentials, publish_credentials
from ray_asr.cluster.placement import get_live_nodes
from ray_asr.common.errors import UserError
from ray_asr.config.transcribe import RuntimeSettings
from ray_asr.inference.jobs import InferenceJob, ProgressCallback
from ray_asr.inference.model import InferenceModel, has_gpu_kernels

_MAX_ACTOR_CPUS = 4  # above this, more actors add more throughput than more threads
_MAX_SHARD_SEC = {"cpu": 900, "cuda": 7200}  # of audio: about one full batch
_MIN_SHARDS_PER_ACTOR = 2


class _Worker:
    def __init__(self, model: str, function: Callable[..., Any], *load_arguments: Any) -> None:
        fetch_credentials()
        self._function = function
        # Loaded lazily, because Ray restarts an actor whose constructor raises.
        self._load_transcriber = cache(lambda: InferenceModel(model).load(*load_arguments))

    def __call__(self, shard: pa.Table) -> pa.Table:
        items, error, results = cloudpickle.loads(shard["items"][0].as_py()), "", []
        try:
            results = list(self._function(self._load_transcriber, items, lambda _: None))
        except UserError as user_error:
            error = str(user_error)
        columns = {"results": [cloudpickle.dumps(results)], "error": [error]}
        return pa.table(columns | {"seconds": shard["seconds"]})


def _resolve_actor_pool(model: InferenceModel, settings: RuntimeSettings) -> tuple[str, int, int]:
    """Return the device, the CPUs per actor, and the maximum number of actors."""
    gpus = int(ray.available_resources().get("GPU", 0))
    if settings.device == "cuda" and not gpus:
        raise UserError("The cluster has no free GPU. Wait for one, or pass --device cpu.")
    prefers_gpu = gpus and settings.device == "auto" and has_gpu_kernels(model.format)
    prefers_gpu = prefers_gpu and settings.precision != "int8"
    if settings.device == "cuda" or prefers_gpu:
        return "cuda", 1, gpus
    cpus = [int(node.cpus) for node in get_live_nodes()]
    threads = settings.threads or max(1, min(_MAX_ACTOR_CPUS, max(cpus)))
    if threads > max(cpus):
        raise UserError(f"No node has {threads} CPUs. Lower --threads, or add a node.")
    return "cpu", threads, sum(count // threads for count in cpus)


def _make_shards(job: InferenceJob[Any, Any], shard_sec: float) -> Iterator[pa.Table]:
    starts = accumulate(job.item_seconds, initial=0)
    rows = zip(starts, job.items, job.item_seconds, strict=False)
    for _, group in groupby(rows, lambda row: row[0] // shard_sec):
        _, items, seconds = zip(*group, strict=True)
        yield pa.table({"items": [cloudpickle.dumps(items)], "seconds": [float(sum(seconds))]})


def run_on_ray(job: InferenceJob[Any, Any], advance: ProgressCallback) -> Iterator[Any]:
    """Yield the results in completion order. Requires a connection to Ray."""
    device, threads, max_actors = _resolve_actor_pool(job.model, job.settings)
    publish_credentials()
    even_sec = sum(job.item_seconds) / (_MIN_SHARDS_PER_ACTOR * max_actors)
    shards = list(_make_shards(job, min(even_sec, _MAX_SHARD_SEC[device]) or 1))
    dataset = ray.data.from_arrow(shards)
    dataset.context.enable_progress_bars = False
    load_arguments = device, job.settings.precision, threads, job.task, job.prefers_int8
    outputs = dataset.map_batches(
        _Worker,
        fn_constructor_args=(job.model.name, job.function, *load_arguments),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=threads,
        num_gpus=int(device == "cuda"),
        # With min_size=1, a busy cluster slows the job instead of blocking it.
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(max_actors, len(shards))),
    )
    for row in outputs.iter_rows():
        if row["error"]:
            raise UserError(f"On a cluster node: {row['error']}")
        advance(row["seconds"])
        yield from cloudpickle.loads(row["results"])
