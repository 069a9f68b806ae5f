"""Running the trainers under a TorchTrainer."""

import os
import tempfile
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from ray_asr.cluster import ray_compat
from ray_asr.cluster.placement import Placement
from ray_asr.common.imports import speed_up_imports
from ray_asr.training.job import TrainingJob

_DefaultBackend: Any = ray_compat.get_torch_backend_class()


class _NoNetworkBackend(_DefaultBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """Create no process group: torch's TCP store would listen on every interface."""


def _select_gloo_interface() -> None:
    """Gloo would bind the hostname's address, which is 127.0.1.1 on Debian and Ubuntu."""
    node_address = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == node_address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


class _NetworkBackend(_DefaultBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_select_gloo_interface)
        super().on_start(worker_group, backend_config)


class _NetworkConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _NetworkBackend


class _NoNetworkConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _NoNetworkBackend


def _run_train_loop(config: dict[str, Any]) -> None:
    speed_up_imports()
    # A local import, so that Ray Train's controller unpickles this function without transformers.
    from ray_asr.cluster.worker import WorkerConfig, run_worker

    run_worker(WorkerConfig(**config))


def run_trainers(
    job: TrainingJob, placement: Placement, event_queue: Any, runs_per_machine: int
) -> None:
    """Train from the run's latest checkpoint. Raises Ray Train's error if a trainer fails."""
    run, trainers, uses_gpu = job.run, job.settings.trainers, "GPU" in placement.trainer
    # The run directory determines where to resume. Ray's checkpoint list may be stale or corrupt.
    (run.checkpoints / "checkpoint_manager_snapshot.json").remove()
    uses_network = trainers > 1 and not placement.one_machine
    uses_file_store = trainers > 1 and placement.one_machine
    with tempfile.TemporaryDirectory(prefix="ray_asr-") as directory:
        TorchTrainer(
            _run_train_loop,
            train_loop_config={
                "job": ray.put(job),
                "event_queue": event_queue,
                "uses_gpu": uses_gpu,
                "rendezvous_file": str(Path(directory, "rendezvous")) if uses_file_store else None,
                "runs_per_machine": runs_per_machine,
            },
            torch_config=_NetworkConfig() if uses_network else _NoNetworkConfig(),
            scaling_config=ScalingConfig(
                num_workers=trainers, use_gpu=uses_gpu, resources_per_worker=placement.trainer
            ),
            run_config=RunConfig(
                name=run.checkpoints.name,
                storage_path=run.root.path,
                storage_filesystem=run.root.fs,
                failure_config=FailureConfig(max_failures=0),
            ),
        ).fit()
