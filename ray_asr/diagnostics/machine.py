"""Probing the devices and audio decoders of the machine that this process runs on."""

import shutil
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import torch

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.errors import AudioError
from ray_asr.common.errors import UserError
from ray_asr.common.memory import get_memory_limit
from ray_asr.model.devices import check_device, get_device_name, resolve_precision

AUDIO_FORMATS = ("mp3", "wav", "flac", "ogg")
_TONE_SAMPLE_RATE = 48_000


@dataclass(frozen=True)
class Device:
    name: str
    memory_bytes: int
    precision: str = ""
    error: str = ""


@dataclass(frozen=True)
class Machine:
    name: str
    torch_version: str
    cpu: Device
    gpus: list[Device]
    has_nvidia_driver: bool
    failed_audio_formats: list[str]


def _probe_device(device: torch.device, precision: str) -> Device:
    if device.type == "cuda":
        name = get_device_name(device)
        memory_bytes = torch.cuda.get_device_properties(device).total_memory
    else:
        name, memory_bytes = "CPU", get_memory_limit()
    try:
        check_device(device)
        return Device(name, memory_bytes, resolve_precision(precision, device))
    except UserError as error:
        return Device(name, memory_bytes, error=str(error))


def _can_decode(format: str) -> bool:
    tone = np.sin(np.arange(_TONE_SAMPLE_RATE) * 2 * np.pi * 440 / _TONE_SAMPLE_RATE) / 2
    with tempfile.TemporaryDirectory(prefix="ray_asr-") as directory:
        try:
            soundfile.write(file := Path(directory, f"tone.{format}"), tone, _TONE_SAMPLE_RATE)
            samples = load_audio(str(file))
        except AudioError, soundfile.SoundFileError, TypeError:
            return False
    return abs(len(samples) / SAMPLE_RATE - 1) < 0.1 and abs(samples.std() / tone.std() - 1) < 0.2


def probe_machine(precision: str) -> Machine:
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Machine(
        name=socket.gethostname(),
        torch_version=str(torch.__version__),
        cpu=_probe_device(torch.device("cpu"), precision),
        gpus=[_probe_device(torch.device("cuda", index), precision) for index in range(gpu_count)],
        has_nvidia_driver=bool(shutil.which("nvidia-smi")),
        failed_audio_formats=[format for format in AUDIO_FORMATS if not _can_decode(format)],
    )
