"""Settings of `ray-asr doctor`: those of `train`, so that it can check a training --config."""

from typing import Annotated

from ray_asr.config.base import Alias
from ray_asr.config.train import TrainSettings


class DoctorSettings(TrainSettings):
    """Doctor"""

    as_json: Annotated[bool, Alias("json")] = False
    """Print JSON instead of text."""
