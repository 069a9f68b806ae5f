"""Settings of `ray-asr compare`."""

from typing import Annotated

from pydantic import Field

from ray_asr.config.base import PathText, PathTexts, Positional, Settings


class CompareSettings(Settings):
    """Comparison"""

    runs: Annotated[PathTexts, Positional("RUN...")] = Field(min_length=1)
    """Run directories, local or s3://. Each is compared with the first."""
    output: PathText | None = None
    """Also write the comparison, with its curves, to this HTML file."""
    overwrite: bool = False
    """Replace an existing --output."""
