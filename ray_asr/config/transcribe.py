"""Settings of `ray-asr transcribe`, and those of every command that runs a model."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

from pydantic import BeforeValidator, Field, model_validator

from ray_asr.config.base import ACCEPTS_SINGLE, PathText, Positional, Settings, SettingsGroup


class ModelSettings(SettingsGroup):
    """Model"""

    model: Annotated[PathText, Positional("MODEL")]
    """A hub id, a short name (whisper-small), a model directory, a run directory (its best model),
    a checkpoint, or an export."""


class RuntimeSettings(SettingsGroup):
    """Runtime"""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The inference device. `auto` uses a GPU if there is one and the format supports it."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """The compute dtype of an unquantized PyTorch model. int8 is for x86 CPUs. `auto` uses the
    fastest safe one, and never int8 for a score."""
    threads: int | None = Field(default=None, gt=0)
    """CPU threads. Default: one per core."""


class ClusterSettings(SettingsGroup):
    """Cluster"""

    address: str | None = None
    """Distribute the audio over the Ray cluster at this address. Default: the cluster in
    RAY_ADDRESS, which a Ray job sets, unless there is little audio."""


class RecordingSettings(ModelSettings, RuntimeSettings, ClusterSettings):
    """Speech"""

    language: str | None = None
    """Whisper's code or name for the language, or auto to detect it per file. Default: the language
    that the model was fine-tuned on, else auto."""
    vad: bool = True
    """Decode all of the audio, not only the speech that voice activity detection finds."""


@runtime_checkable
class AudioArray(Protocol):
    """A NumPy array or a tensor."""

    def __array__(self) -> Any: ...


def _convert_input(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    is_audio_mapping = isinstance(value, Mapping) and {"array", "sampling_rate"} <= value.keys()
    if is_audio_mapping or isinstance(value, AudioArray):
        return value
    raise ValueError("pass a path, an array, or a mapping with `array` and `sampling_rate`")


class TranscribeSettings(RecordingSettings, Settings):
    """Transcription"""

    files: Annotated[
        list[Annotated[Any, BeforeValidator(_convert_input)]], ACCEPTS_SINGLE, Positional("FILE...")
    ] = Field(min_length=1)
    """Audio or video files of any length, or directories of them. In Python, also arrays at 16 kHz,
    and mappings with `array` and `sampling_rate`."""
    format: Literal["text", "srt", "vtt", "json"] = "text"
    """The output format: text is one line per file; the others have timestamped segments."""
    task: Literal["transcribe", "translate"] | None = None
    """`translate` outputs English. Default: the task that the model was fine-tuned on."""
    word_timestamps: bool = False
    """Give each segment its words, with their times and probabilities."""
    beam_size: int = Field(default=1, ge=1, le=32)
    """The number of beams of beam search. 1 is greedy."""
    prompt: str = ""
    """Text that precedes every window, to suggest names, spellings and a style."""
    windows: Literal["trimmed", "padded"] = "trimmed"
    """`trimmed` skips the encoder's computation on padding. `padded` computes the usual 30 s."""
    output_dir: PathText | None = None
    """Write one file per recording to this directory, instead of to standard output."""
    overwrite: bool = False
    """Replace existing transcripts in --output-dir."""
    skip_existing: bool = False
    """Skip the recordings that have a transcript in --output-dir."""

    @model_validator(mode="after")
    def _check_output_flags(self) -> Self:
        if self.skip_existing and not self.output_dir:
            raise ValueError("--skip-existing looks for transcripts in --output-dir. Pass it too.")
        if self.skip_existing and self.overwrite:
            raise ValueError("--skip-existing and --overwrite contradict each other. Remove one.")
        return self
