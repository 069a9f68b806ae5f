"""The trainer's device, for the defaults that depend on its memory or need its speed."""

from dataclasses import dataclass

import torch

from ray_asr.common.memory import get_memory_limit
from ray_asr.config.train import TrainSettings
from ray_asr.model.whisper import Whisper
from ray_asr.training.setup.probe import ProbeInput, measure_error_rates


@dataclass(frozen=True)
class DeviceMemory:
    total_bytes: int
    is_gpu: bool


class Hardware:
    """This machine's. A subclass asks a cluster."""

    def get_memory(self, settings: TrainSettings) -> DeviceMemory:
        """The memory of one trainer."""
        if settings.accelerator == "cpu" or not torch.cuda.is_available():
            return DeviceMemory(get_memory_limit() // settings.trainers, is_gpu=False)
        gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return DeviceMemory(min(gpu.total_memory for gpu in gpus), is_gpu=True)

    def run_probe(
        self, settings: TrainSettings, whisper: Whisper, probe: ProbeInput
    ) -> dict[str, float]:
        """On the CPU: a CUDA context would hold some of the GPU's memory for the whole run."""
        return measure_error_rates(whisper.model, probe)
