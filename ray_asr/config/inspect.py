"""Settings of `ray-asr inspect`."""

from typing import Annotated, Self

from pydantic import model_validator

from ray_asr.config.base import Alias, PathText, Settings, check_distinct_paths
from ray_asr.config.data import DataSettings


class InspectSettings(DataSettings, Settings):
    """Inspection"""

    model: PathText | None = None
    """The model whose tokenizer and languages to check against. Its weights are not downloaded.
    Default: the vocabulary of whisper-tiny to whisper-large-v2."""
    manifest: PathText | None = None
    """Write the kept clips to this Parquet file."""
    dropped: PathText | None = None
    """Write the dropped rows, each with its reason, to this CSV file."""
    as_json: Annotated[bool, Alias("json")] = False
    """Print JSON instead of tables."""

    @model_validator(mode="after")
    def _check_output_paths(self) -> Self:
        check_distinct_paths(self, ["manifest", "dropped"])
        return self
