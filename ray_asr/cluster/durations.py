"""Reading clip durations in parallel with Ray Data."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.cluster.credentials import fetch_credentials
from ray_asr.common.console import show_progress
from ray_asr.data.durations import PROGRESS_TITLE, probe_durations, read_durations

MIN_DISTRIBUTED_CLIPS = 10_000  # fewer are read locally in less than Ray Data's startup time
_BLOCK_CLIPS = 2000
_MAX_BLOCKS = 256


def _read_block_durations(block: pa.Table) -> pa.Table:
    fetch_credentials()
    return probe_durations(block).append_column("row_index", block["row_index"])


def read_durations_on_ray(clips: pa.Table) -> pa.Table:
    """`read_durations` on the Ray cluster that this process is connected to."""
    if len(clips) < MIN_DISTRIBUTED_CLIPS:
        return read_durations(clips)
    import ray

    clips = clips.append_column("row_index", pa.arange(0, len(clips)))
    indices = pc.sort_indices(clips["recording_id"])  # a block opens each of its recordings once
    size = max(_BLOCK_CLIPS, math.ceil(len(clips) / _MAX_BLOCKS))
    # `take` copies: a slice would serialize the entire table into the object store.
    blocks = [clips.take(indices[start : start + size]) for start in range(0, len(clips), size)]
    dataset = ray.data.from_arrow(blocks).map_batches(
        _read_block_durations, batch_size=None, batch_format="pyarrow"
    )
    batches = []
    with show_progress(PROGRESS_TITLE, len(clips)) as advance:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            batches.append(batch)
            advance(len(batch))
    return pa.concat_tables(batches).sort_by("row_index").drop_columns("row_index")
