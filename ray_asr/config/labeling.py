"""Settings of `ray-asr align`, `ray-asr label` and `ray-asr audit`."""

from typing import Literal

from pydantic import Field

from ray_asr.config.base import PathText, PathTexts, Settings
from ray_asr.config.data import DataSettings
from ray_asr.config.transcribe import (
    ClusterSettings,
    ModelSettings,
    RecordingSettings,
    RuntimeSettings,
)


class LabelingSettings(RecordingSettings):
    """Recordings"""

    data: PathTexts = Field(min_length=1)
    """A directory of audio or video files of any length, or one file. May be repeated."""
    output_dir: PathText
    """The directory for the subtitles and the manifest. The same command resumes."""
    overwrite: bool = False
    """Replace subtitles in --output-dir that were edited, or that another program wrote."""
    beam_size: int = Field(default=1, ge=1, le=32)
    """The number of beams of beam search. 1 is greedy."""


class AlignSettings(LabelingSettings, Settings):
    """All settings of `ray-asr align`."""


class LabelSettings(LabelingSettings, Settings):
    """Filters"""

    min_confidence: float = Field(default=0.4, ge=0, le=1)
    """Drop segments whose mean word probability is below this."""


class AuditSettings(ModelSettings, DataSettings, RuntimeSettings, ClusterSettings, Settings):
    """Audit"""

    output_dir: PathText
    """The directory for scores.csv, exclude.csv and report.html. The same command resumes."""
    split: Literal["train", "dev", "test", "all"] = "all"
    """The split to audit."""
    exclude_share: float | None = Field(default=None, ge=0, le=1)
    """List this fraction of the clips in exclude.csv. Default: those whose score is an outlier."""
    overwrite: bool = False
    """Replace files in --output-dir that were edited, or that another program wrote."""
