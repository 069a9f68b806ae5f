"""Settings of `ray-asr export`."""

from typing import Annotated, Literal

from pydantic import Field

from ray_asr.config.base import ACCEPTS_SINGLE, PathText, Settings
from ray_asr.config.transcribe import ModelSettings

NativeFormat = Literal["ggml-f16", "ggml-q8_0", "ggml-q6_k", "ggml-q4_0", "ct2-int8", "ct2-fp16"]
Format = Literal["hf-fp32", "hf-fp16", "hf-bf16", NativeFormat]


class ExportSettings(ModelSettings, Settings):
    """Export"""

    format: Annotated[list[Format], ACCEPTS_SINGLE] = Field(min_length=1)
    """The format: hf for transformers, ggml for whisper.cpp, ct2 for faster-whisper. May be
    repeated."""
    output_dir: PathText
    """The output directory. Each format is written to a subdirectory with the format's name."""
    average_best: int = Field(default=1, ge=1)
    """Export the average of the weights of this many of a run's best checkpoints."""
    overwrite: bool = False
    """Replace existing exports of the same formats."""
