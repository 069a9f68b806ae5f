"""A run's validation clips, stored in the run directory for the validator and the report."""

import io

import pyarrow as pa
import pyarrow.parquet as parquet

from ray_asr.common.storage import StoragePath
from ray_asr.data.rows import make_rows
from ray_asr.data.validation_sample import sample_uniformly
from ray_asr.runs.directory import RunDirectory

# The columns that an earlier release's file lacks. metrics/pooling.py defines `weight` and `share`.
_DEFAULTS = {"corpus": pa.scalar(""), "weight": pa.scalar(1.0), "share": pa.scalar(None, "float64")}


def get_clips_file(run: RunDirectory) -> StoragePath:
    return run.validations / "clips.parquet"


def _add_missing_columns(clips: pa.Table) -> pa.Table:
    for name, value in _DEFAULTS.items():
        if name not in clips.column_names:
            clips = clips.append_column(name, pa.repeat(value, len(clips)))
    return clips


def write_validation_clips(run: RunDirectory, clips: pa.Table, max_clips: int = 0) -> int:
    """Write a sample of `max_clips`, or all clips for 0, and return their count."""
    indices = sample_uniformly(len(clips), max_clips)
    if not (weights := _add_missing_columns(clips)["weight"].to_numpy())[indices].any():
        indices[0] = weights.argmax()  # the pooled scores need a clip
    parquet.write_table(clips.take(indices), buffer := io.BytesIO())
    get_clips_file(run).write(buffer.getvalue())
    return len(indices)


def read_validation_clips(run: RunDirectory) -> pa.Table:
    clips = parquet.ParquetFile(io.BytesIO(get_clips_file(run).read_bytes())).read()
    # Release 0.1.0 stores an excerpt's times only in its `path`.
    clips = clips if "recording_id" in clips.column_names else make_rows(clips.to_pydict())
    return _add_missing_columns(clips)
