"""Settings of `ray-asr evaluate`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ray_asr.config.base import Alias, PathText, Settings, SettingsGroup, check_distinct_paths
from ray_asr.config.data import DataSettings, TimelineSettings
from ray_asr.config.scoring import ScoringSettings
from ray_asr.config.transcribe import ClusterSettings, ModelSettings, RuntimeSettings


class SampleSettings(SettingsGroup):
    """Clip selection"""

    split: Literal["train", "dev", "test", "all"] = "test"
    """The split to score."""
    max_clips: int | None = Field(default=None, gt=0)
    """Score a random sample of this many clips. Default: all."""
    seed: int = Field(default=0, ge=0)
    """The random seed for the sample and for added noise."""


class EvaluateSettings(
    ModelSettings,
    SampleSettings,
    DataSettings,
    TimelineSettings,
    ScoringSettings,
    RuntimeSettings,
    ClusterSettings,
    Settings,
):
    """Evaluation"""

    baseline: PathText | None = None
    """A second model, to compare with on the same clips."""
    long_form: bool = False
    """Concatenate the clips into recordings of a minute or more, and score long-form decoding."""
    hypotheses: PathText | None = None
    """Write each clip's reference, hypothesis and errors to this CSV file."""
    overwrite: bool = False
    """Replace the --hypotheses file if it exists."""
    windows: Literal["padded", "trimmed"] = "padded"
    """`padded` computes 30 s for each clip, as other runtimes do. `trimmed` is faster."""
    as_json: Annotated[bool, Alias("json")] = False
    """Print JSON instead of tables."""

    @model_validator(mode="after")
    def _check_output_paths(self) -> Self:
        check_distinct_paths(self, ["hypotheses"])
        return self
