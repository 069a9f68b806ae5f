"""One trainer inside a Ray Train worker."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
from torch import distributed

from ray_asr.cluster.credentials import fetch_credentials
from ray_asr.cluster.event_queue import TrainerPlaced
from ray_asr.cluster.placement import count_node_cores
from ray_asr.cluster.prefetch import StreamTimes, prefetch_batches
from ray_asr.cluster.stream import stream_batches
from ray_asr.common.errors import RayAsrError
from ray_asr.common.storage import StoragePath
from ray_asr.data.packing import Batch
from ray_asr.model.devices import check_device, configure_allocator, select_device
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.training.disk import make_storage_error
from ray_asr.training.job import TrainerEvent, TrainingJob


@dataclass(frozen=True)
class WorkerConfig:
    job: Any  # an ObjectRef to the TrainingJob
    event_queue: Any
    uses_gpu: bool
    rendezvous_file: str | None  # for trainers on one machine, which need no network
    runs_per_machine: int


class RayRuntime:
    def __init__(
        self, job: TrainingJob, event_queue: Any, checkpoint: Checkpoint, data_workers: int
    ) -> None:
        context, cursor = ray.train.get_context(), job.get_resume_cursor(checkpoint)
        self.rank, world_size = context.get_world_rank(), context.get_world_size()
        self._job, self._event_queue, self._cursor = job, event_queue, cursor
        expected = job.hyperparameters.max_steps - checkpoint.step + 4
        sampler, times = job.make_sampler(), StreamTimes()
        batches = stream_batches(
            sampler, job.packing, cursor, expected, data_workers, self.rank, world_size, times
        )
        self._batches = prefetch_batches(batches, times)
        self._stop_ref = event_queue.wait_for_stop.remote()
        self._saved = threading.Event()
        self._saved.set()
        self._save_error: BaseException | None = None

    def iter_batches(self, cursor: int) -> Iterator[Batch]:
        assert cursor == self._cursor
        return self._batches

    def save(self, step: int, write: Callable[[], StoragePath]) -> None:
        def upload_checkpoint(*_: object) -> ray.train.Checkpoint:
            try:
                directory = write()
            except BaseException as error:
                self._save_error = error
                _report_fatal_error(error, self._job, self._event_queue)
                raise
            finally:
                self._saved.set()
            return ray.train.Checkpoint(directory.path, directory.fs)

        # Ray Train calls `upload_checkpoint` in the background; it writes to the run directory.
        checkpoints = self._job.run.checkpoints
        if self.rank == 0:
            self._saved.clear()
        ray.train.report(
            {"step": step},
            ray.train.Checkpoint(checkpoints.path, checkpoints.fs) if self.rank == 0 else None,
            checkpoint_upload_mode=ray.train.CheckpointUploadMode.ASYNC,
            checkpoint_upload_fn=upload_checkpoint,
            delete_local_checkpoint_after_upload=False,
        )

    def wait_for_save(self) -> None:
        self._saved.wait()
        if self._save_error:
            raise self._save_error

    def is_saving(self) -> bool:
        return not self._saved.is_set()

    def emit_event(self, event: TrainerEvent) -> None:
        if self.rank == 0:
            self._event_queue.put_event.remote(event)

    def is_stop_requested(self) -> bool:
        return bool(ray.wait([self._stop_ref], timeout=0)[0])


def _report_fatal_error(error: BaseException, job: TrainingJob, event_queue: Any) -> None:
    """Send `error` to the supervisor if a restarted trainer would raise it again."""
    if isinstance(error, OSError):
        error = make_storage_error(job.run.root, error)
    if isinstance(error, RayAsrError):
        ray.get(event_queue.put_event.remote(error))


def run_worker(config: WorkerConfig) -> None:
    fetch_credentials()
    job: TrainingJob = ray.get(config.job)
    try:
        _run_trainer(job, config)
        ray.get(config.event_queue.put_event.remote(None))  # flushes all earlier events
    except Exception as error:
        _report_fatal_error(error, job, config.event_queue)
        raise


def _run_trainer(job: TrainingJob, config: WorkerConfig) -> None:
    context, settings, event_queue = ray.train.get_context(), job.settings, config.event_queue
    node_id = ray.get_runtime_context().get_node_id()
    event_queue.put_event.remote(TrainerPlaced(node_id, ray.util.get_current_placement_group()))
    device = select_device() if config.uses_gpu else torch.device("cpu")
    check_device(device)
    cores = max(1, count_node_cores() // (context.get_local_world_size() * config.runs_per_machine))
    torch.set_num_threads(settings.threads or (cores if device.type == "cpu" else min(cores, 4)))
    configure_allocator()
    if config.rendezvous_file:
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=f"file://{config.rendezvous_file}",
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
        )
    if not (checkpoint := job.run.find_latest_checkpoint()):
        raise RayAsrError(f"{job.run.checkpoints} has no complete checkpoint. Rerun the command.")
    # One data worker loads hundreds of audio seconds per second, which only a GPU exceeds.
    cluster_cores = max(ray.cluster_resources()["CPU"] // context.get_world_size(), cores)
    workers = int(cluster_cores) - 1 if device.type == "cuda" else 1 + cores // 32
    if settings.num_workers is not None:
        workers = min(workers, settings.num_workers)
    runtime = RayRuntime(job, event_queue, checkpoint, max(1, workers))
    # Imported last, so that Ray Data starts its workers while transformers loads.
    from ray_asr.training.trainer import Trainer

    Trainer(job, runtime, checkpoint, device).train()
