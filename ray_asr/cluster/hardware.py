"""A cluster's trainer nodes, for the defaults that depend on their memory or need their speed."""

from typing import Any

import ray
import torch

from ray_asr.cluster.credentials import fetch_credentials, publish_credentials
from ray_asr.cluster.node_probe import probe_nodes
from ray_asr.cluster.placement import (
    check_visible_on_nodes,
    count_node_cores,
    get_live_nodes,
    wait_for_placement,
)
from ray_asr.common.console import log_info
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.model.devices import check_device, select_device
from ray_asr.model.whisper import Whisper, load_pretrained
from ray_asr.training.setup.hardware import DeviceMemory, Hardware
from ray_asr.training.setup.probe import ProbeInput, measure_error_rates

_ASSUMED_BYTES = 16 * 2**30  # of a node that the autoscaler has not started yet


def _run_probe(directory: StoragePath, probe: ProbeInput) -> Any:
    fetch_credentials()
    check_device(device := select_device() if ray.get_gpu_ids() else torch.device("cpu"))
    torch.set_num_threads(count_node_cores())
    with directory.open_local() as path:
        return measure_error_rates(load_pretrained(path).model.to(device), probe)


class ClusterHardware(Hardware):
    """Ray must be connected."""

    def __init__(self, run_count: int = 1, one_machine: bool = False) -> None:
        self._run_count, self._one_machine = run_count, one_machine

    def _get_resources(self, settings: TrainSettings) -> dict[str, float]:
        return dict(wait_for_placement(settings, self._run_count, self._one_machine).trainer)

    def get_memory(self, settings: TrainSettings) -> DeviceMemory:
        """The smallest among the live nodes that can run a trainer."""
        resources = self._get_resources(settings)
        nodes = [node for node in get_live_nodes() if resources.keys() <= node.resources.keys()]
        if is_gpu := "GPU" in resources:
            sizes = [gpu.memory_bytes for node in probe_nodes(nodes, "auto") for gpu in node.gpus]
        else:
            sizes = [int(node.resources.get("memory", _ASSUMED_BYTES)) for node in nodes]
        return DeviceMemory(min(sizes, default=_ASSUMED_BYTES), is_gpu)

    def run_probe(
        self, settings: TrainSettings, whisper: Whisper, probe: ProbeInput
    ) -> dict[str, float]:
        """On a trainer's device. The model goes through the run directory, as checkpoints do."""
        if self._one_machine:
            return super().run_probe(settings, whisper, probe)
        resources = self._get_resources(settings)
        options: Any = {"num_cpus": resources.pop("CPU"), "num_gpus": resources.pop("GPU", 0)}
        options |= {"scheduling_strategy": "DEFAULT"}  # outside a trial's placement group
        task = ray.remote(max_calls=1, resources=resources, **options)(_run_probe)
        directory = (StoragePath.parse(settings.output_dir or "") / "probe").make_partial_path()
        directory.parent.remove_partial_writes("probe")
        try:
            with directory.write_directory_atomically() as staging:
                whisper.save(staging)
            publish_credentials()
            recordings = [clips[0].recording_id for clips in probe.samples.values()]
            check_visible_on_nodes([directory, *map(StoragePath.parse, recordings)])
            log_info("Measuring the initial token error rate on a trainer's node.")
            return ray.get(task.remote(directory, probe))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error  # its own message has the worker's traceback
        finally:
            directory.remove()
