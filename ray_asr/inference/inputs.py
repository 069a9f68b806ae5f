"""The recordings that a command's arguments name: files, directories and arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import soxr

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.errors import AudioError
from ray_asr.audio.probing import estimate_duration_sec
from ray_asr.audio.samples import mix_to_mono, normalize_scale
from ray_asr.audio.streaming import AudioSource
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.file_index import is_audio_name

_MAX_CHANNELS = 8


@dataclass(frozen=True)
class AudioInput:
    path: str  # for an array, `array-N`
    stem: str  # the name of its outputs, with its parents below the directory argument
    source: AudioSource


def list_audio_files(directory: StoragePath, prefix: str = "") -> Iterator[AudioInput]:
    """Recursive, in order of name. Skips hidden entries."""
    for name in directory.list_names():
        if name.startswith("."):
            continue
        if is_audio_name(name):
            path = str(directory / name)
            yield AudioInput(path, prefix + PurePosixPath(name).stem, path)
        elif (directory / name).is_dir():
            yield from list_audio_files(directory / name, f"{prefix}{name}/")


def _convert_array(value: Any, name: str) -> np.ndarray:
    """An array at 16 kHz, or a mapping with `array` and `sampling_rate`, as in `datasets`."""
    is_mapping = isinstance(value, Mapping)
    array = np.asarray(value["array"] if is_mapping else value)
    rate = value["sampling_rate"] if is_mapping else SAMPLE_RATE
    channels = np.atleast_2d(array)
    channels = channels.T if len(channels) > channels.shape[1] else channels
    is_valid = array.dtype.kind in "fi" and array.size and array.ndim <= 2
    if not is_valid or len(channels) > _MAX_CHANNELS or not np.isfinite(array).all():
        raise UserError(
            f"{name} ({array.dtype}, shape {array.shape}) is not audio. Pass finite floats or "
            "signed integers, as [samples] or [channels, samples]."
        )
    scale = 2 ** (8 * array.itemsize - 1) if array.dtype in (np.int16, np.int32) else 1
    samples = mix_to_mono(channels.astype(np.float32) / scale, [""] * len(channels), rate)
    samples = normalize_scale(samples)
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def resolve_inputs(arguments: Sequence[Any]) -> list[AudioInput]:
    inputs = []
    for index, argument in enumerate(arguments):
        if not isinstance(argument, str):
            name = f"array-{index}"
            inputs.append(AudioInput(name, name, _convert_array(argument, name)))
        elif (directory := StoragePath.parse(argument)).is_dir():
            if not (files := list(list_audio_files(directory))):
                raise UserError(f"{argument} has no audio files. Pass a directory of recordings.")
            inputs += files
        else:
            inputs.append(AudioInput(argument, PurePosixPath(argument).stem, argument))
    return inputs


def estimate_durations(inputs: Sequence[AudioInput]) -> tuple[dict[str, float], dict[str, str]]:
    """Return the seconds of each readable input and the reason of each other one, by path."""
    durations, failures = {}, {}
    for item in inputs:
        try:
            if isinstance(item.source, str):
                durations[item.path] = estimate_duration_sec(item.source)
            else:
                durations[item.path] = len(item.source) / SAMPLE_RATE
        except AudioError as error:
            failures[item.path] = str(error)
    return durations, failures
