"""Settings of `ray-asr report`."""

from typing import Annotated

from ray_asr.config.base import PathText, Positional, Settings


class ReportSettings(Settings):
    """Report"""

    run: Annotated[PathText, Positional("RUN")]
    """The run directory, local or s3://."""
    embed_audio: bool = False
    """Embed the audio of the ten worst clips in the report, instead of linking to it."""
