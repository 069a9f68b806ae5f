"""Checking machines and the output disk against the requirements of a model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

from ray_asr.common.console import format_size
from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_writable
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.diagnostics.machine import AUDIO_FORMATS, Machine
from ray_asr.model.trainable import select_trainable
from ray_asr.training import disk
from ray_asr.training.memory import estimate_trainer_bytes
from ray_asr.training.setup.resume import DEFAULT_MODEL, ResumeSource

_MAX_MEMORY_FRACTION = 0.8  # the remainder must hold the activations


@dataclass(frozen=True)
class Check:
    subject: str
    result: Literal["ok", "warning", "problem"]
    detail: str


@contextmanager
def record_failure(subject: str, checks: list[Check]) -> Iterator[None]:
    """Append an error to `checks` as a failed check, so that the remaining checks still run."""
    try:
        yield
    except (UserError, OSError) as error:
        checks.append(Check(subject, "problem", str(error)))


@dataclass(frozen=True)
class WeightSizes:
    """In bytes, as fp32."""

    trainable: int
    frozen: int

    @property
    def total(self) -> int:
        return self.trainable + self.frozen

    @classmethod
    def estimate(cls, model: str, settings: TrainSettings) -> WeightSizes:
        """Use the model's config alone, so that a hub model's weights are not downloaded."""
        config = WhisperConfig.from_dict(ResumeSource(model).check_model().config)
        with torch.device("meta"):
            select_trainable(meta_model := WhisperForConditionalGeneration(config), settings)
        trainable = sum(weight.nbytes for weight in meta_model.parameters() if weight.requires_grad)
        return cls(trainable, sum(weight.nbytes for weight in meta_model.parameters()) - trainable)


def check_model(settings: TrainSettings) -> tuple[Check, WeightSizes | None]:
    model = settings.model or DEFAULT_MODEL
    try:
        sizes = WeightSizes.estimate(model, settings)
    except (UserError, OSError) as error:
        is_requested = settings.model or settings.freeze or settings.reinit
        return Check("model", "problem" if is_requested else "warning", str(error)), None
    counts = f"{sizes.total / 4e6:,.0f}M parameters, {sizes.trainable / 4e6:,.0f}M trainable"
    return Check("model", "ok", f"{model} has {counts}"), sizes


def _check_memory(name: str, required_bytes: float, total_bytes: int) -> Check:
    detail = f"the {name} has {format_size(total_bytes)}"
    detail += f", and the run needs {format_size(required_bytes)} excluding activations"
    if required_bytes <= _MAX_MEMORY_FRACTION * total_bytes:
        return Check("memory", "ok", detail)
    detail += ". Use a smaller model, and keep the encoder frozen."
    return Check("memory", "problem" if required_bytes > total_bytes else "warning", detail)


def check_machine(
    machine: Machine, settings: TrainSettings, sizes: WeightSizes | None, is_trainer: bool = True
) -> Iterator[Check]:
    """Without `is_trainer`, the machine only has to decode audio."""
    gpus = [] if settings.accelerator == "cpu" else machine.gpus
    torch_name = f"torch {machine.torch_version}"
    if machine.has_nvidia_driver and not machine.gpus and settings.accelerator != "cpu":
        yield Check(
            "device",
            "problem" if is_trainer else "warning",
            f"there is an NVIDIA driver, but {torch_name} finds no GPU. Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES, and install a CUDA build (`make install TORCH_BUILD=cu126` for "
            "a P40); or pass --accelerator cpu.",
        )
    for device in gpus or [machine.cpu]:
        detail = device.error or f"{torch_name} runs on the {device.name}, in {device.precision}"
        yield Check("device", "problem" if device.error else "ok", detail)
    if sizes and is_trainer:
        snapshot_bytes = sizes.trainable * disk.STATE_SIZE_RATIOS[settings.optimizer]
        trainer_bytes = estimate_trainer_bytes(
            settings.optimizer, sizes.trainable, sizes.total, bool(gpus)
        )
        validator_bytes = sizes.total * (settings.validator in ("auto", "shared") and len(gpus) < 2)
        for gpu in dict.fromkeys(gpus):
            yield _check_memory(gpu.name, trainer_bytes + validator_bytes, gpu.memory_bytes)
        # A GPU's next snapshot is copied while the previous one is still needed.
        cpu_bytes = sizes.total + (2 * snapshot_bytes if gpus else trainer_bytes)
        yield _check_memory("machine", cpu_bytes, machine.cpu.memory_bytes)
    if failed_formats := ", ".join(machine.failed_audio_formats):
        hint = "Run: pip install --force-reinstall av soundfile soxr"
        yield Check("audio", "problem", f"a test tone did not decode as {failed_formats}. {hint}")
    else:
        yield Check("audio", "ok", f"a test tone decodes as {', '.join(AUDIO_FORMATS)}")


def check_disk(settings: TrainSettings, sizes: WeightSizes) -> Check:
    """Without a corpus the step count is unknown, so assume that every checkpoint slot fills."""
    directory = StoragePath.parse(settings.output_dir or "runs")
    required_bytes = disk.estimate_disk_bytes(settings, sizes.trainable, sizes.frozen)
    usage = f"a long run uses up to {format_size(required_bytes)}"
    if not directory.is_local:
        directory.exists()  # raises if the object store denies access
        return Check("disk", "ok", f"the object store is reachable; {usage}")
    check_writable(directory / "summary.json")
    ancestor = next(parent for parent in Path(directory.path, "new").parents if parent.exists())
    free_bytes = shutil.disk_usage(ancestor).free
    detail = f"{ancestor} has {format_size(free_bytes)} free, and {usage}"
    if required_bytes <= free_bytes:
        return Check("disk", "ok", detail)
    hint = "Free disk space, or lower --rolling-keep, --best-keep and --val-backlog."
    return Check("disk", "warning" if settings.max_steps else "problem", f"{detail}. {hint}")
