"""A run's clip list in the run directory: a compressed Arrow file."""

import pyarrow as pa

from ray_asr.common.console import log_warning
from ray_asr.common.records import format_versioned_json, parse_versioned_json
from ray_asr.common.storage import StoragePath
from ray_asr.data.clip_list import SCHEMA, ClipList
from ray_asr.data.rows import set_column
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.provenance import RunProvenance

FORMAT_VERSION = 1
# Not Parquet: a run may be inside its corpus, and the readers take a Parquet file for a dataset.
CLIP_LIST_FILE = "clips.arrow"
_METADATA_KEY = b"ray_asr"
_BATCH_ROWS = 100_000


def _get_file(run: RunDirectory) -> StoragePath:
    return run / CLIP_LIST_FILE


def write_clip_list(run: RunDirectory, clips: ClipList, provenance: RunProvenance) -> None:
    content = {
        "split_rule": clips.split_rule,
        "legacy": clips.is_legacy,
        "corpus": provenance.corpus,
    }
    metadata = {_METADATA_KEY: format_versioned_json(content, FORMAT_VERSION)}
    # Common Voice names each speaker with 128 characters.
    speakers = clips.rows["speaker"].dictionary_encode().combine_chunks()
    rows = set_column(clips.rows, "speaker", speakers).replace_schema_metadata(metadata)
    buffer = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(buffer, rows.schema, options=options) as writer:
        writer.write_table(rows, _BATCH_ROWS)
    _get_file(run).write(buffer.getvalue().to_pybytes())


def read_clip_list(run: RunDirectory, provenance: RunProvenance | None) -> ClipList | None:
    """Return None if the file is missing or corrupt, or was written for another `provenance`."""
    if not (file := _get_file(run)).exists():
        return None
    stored_bytes = file.read_bytes()
    try:
        rows = pa.ipc.open_file(stored_bytes).read_all()
        rows.validate(full=True)
        metadata = (rows.schema.metadata or {}).get(_METADATA_KEY, b"")
        content = parse_versioned_json(metadata, FORMAT_VERSION, file)
    except (OSError, ValueError) as error:
        log_warning(f"{file} is corrupt ({error}). Rebuilding the clip list from the corpus.")
        return None
    if provenance and content["corpus"] != provenance.corpus:
        return None
    if "corpus" not in rows.column_names:  # written by an earlier release
        rows = rows.append_column("corpus", pa.repeat("", len(rows)))
    return ClipList(rows.cast(SCHEMA), content["split_rule"], is_legacy=content["legacy"])
