"""Settings of `ray-asr status`."""

from typing import Annotated

from ray_asr.config.base import Alias, PathText, Positional, Settings


class StatusSettings(Settings):
    """Status"""

    run: Annotated[PathText, Positional("RUN")]
    """The run directory, local or s3://."""
    as_json: Annotated[bool, Alias("json")] = False
    """Print JSON instead of text."""
