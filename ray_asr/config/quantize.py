"""Settings of `ray-asr quantize`."""

from typing import Annotated, Literal

from pydantic import Field

from ray_asr.config.base import ACCEPTS_SINGLE, PathText, Settings
from ray_asr.config.data import DataSettings
from ray_asr.config.evaluate import SampleSettings
from ray_asr.config.export import NativeFormat
from ray_asr.config.scoring import ScoringSettings
from ray_asr.config.transcribe import ModelSettings

MethodName = Literal[
    "fp32",
    "torch-int8",
    "quanto-int8",
    "quanto-int4",
    "quanto-fp8",
    "quanto-static-int8",
    "quanto-static-int4",
    "quanto-static-fp8",
    "quanto-static-int8-fp8",
    "hqq-int8",
    "hqq-int4",
    "hqq-int3",
    "bnb-int8",
    "bnb-nf4",
    NativeFormat,
]


class QuantizeSettings(ModelSettings, SampleSettings, DataSettings, ScoringSettings, Settings):
    """Quantization study"""

    output_dir: PathText
    """The directory for the quantized models and the results. The same command resumes."""
    method: Annotated[list[MethodName], ACCEPTS_SINGLE] = []
    """A method to measure. May be repeated; fp32 is always measured. Default: all methods."""
    noisy_data: PathText | None = None
    """A noisy test set, in any --data layout. Default: the clean clips with added noise."""
    snr_db: float = Field(default=10.0, ge=-20, le=60)
    """The signal-to-noise ratio of the added noise, in decibels."""
    wer_budget: float = Field(default=0.01, ge=0, le=1)
    """A recommended method's maximum WER increase over fp32 on each set; 0.01 is one point."""
    calibration_clips: int = Field(default=8, gt=0)
    """The number of calibration clips for static quantization. They are never scored."""
    batch_size: int = Field(default=8, gt=0, le=24)
    """Clips per batch. whisper.cpp decodes one at a time, and CTranslate2 at most 8."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to measure on. `auto` uses the CPU, and also a GPU if there is one."""
    threads: int | None = Field(default=None, gt=0)
    """CPU threads per method. Default: one per core."""
    address: str | None = None
    """The Ray cluster to run on. Default: the cluster in RAY_ADDRESS, else this machine."""
