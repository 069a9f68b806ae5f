"""Limits the default number of trained encoder layers to what the trainer's device can hold."""

from typing import Any

from ray_asr.config.train import TrainSettings
from ray_asr.training.memory import estimate_trainer_bytes
from ray_asr.training.setup.hardware import DeviceMemory
from ray_asr.training.step import MAX_CPU_FRAMES

# The remainder holds the decoder's activations, the runtime and, on a CPU, Ray.
_MAX_MEMORY_FRACTION = 0.7
_ACTIVATION_BYTES = 100  # that an encoder layer stores per frame and feature, in fp32


def count_affordable_layers(model: Any, settings: TrainSettings, memory: DeviceMemory) -> int:
    def count_bytes(module: Any) -> int:
        return sum(parameter.nbytes for parameter in module.parameters())

    def estimate_bytes(trained: Any, total_bytes: int) -> float:
        trained_bytes = 0 if settings.lora_rank else count_bytes(trained)
        return estimate_trainer_bytes(settings.optimizer, trained_bytes, total_bytes, memory.is_gpu)

    # The validator holds the model too.
    required_bytes = estimate_bytes(model.model.decoder, 2 * count_bytes(model))
    # A GPU can shrink its micro-batches, but runs inefficiently below a CPU's size.
    activation_bytes = _ACTIVATION_BYTES * MAX_CPU_FRAMES * model.config.d_model
    layer_bytes = estimate_bytes(model.model.encoder.layers[0], activation_bytes)
    return max(int((_MAX_MEMORY_FRACTION * memory.total_bytes - required_bytes) // layer_bytes), 0)
