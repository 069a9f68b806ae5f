"""Recognize the files that ray-asr wrote, so that they are never taken for a corpus."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ray_asr.common.spreadsheet import format_csv
from ray_asr.common.storage import StoragePath
from ray_asr.data.rows import DROPPED_COLUMNS, MANIFEST_COLUMNS

# A file that only a run, a sweep or a study writes, and the entries that are written beside it.
_RUN_ENTRIES = ["checkpoints", "validations", "set_aside", "best_model", "final_model"]
_RUN_ENTRIES += ["train_log.csv", "val_log.csv", "events.jsonl", "summary.json", "wandb.json"]
_OUTPUTS_BY_MARKER = {
    "checkpoints/shared": _RUN_ENTRIES,
    "validations/clips.parquet": _RUN_ENTRIES,
    "sweep.json": ["sweep.json", "trials", "results.csv"],
    "study.json": ["study.json", "rows", "results.csv"],
}


def is_dropped_list(file: StoragePath) -> bool:
    header = format_csv(DROPPED_COLUMNS, []).encode()
    with suppress(OSError), file.fs.open_input_file(file.path) as stream:
        return stream.read(len(header)) == header
    return False


def is_written_manifest(file: StoragePath) -> bool:
    """Every release's `inspect --manifest` writes the same first nine columns."""
    with suppress(OSError, pa.ArrowInvalid):
        return pq.read_schema(file.path, filesystem=file.fs).names[:9] == MANIFEST_COLUMNS[:9]
    return False


def find_own_output(directory: StoragePath, names: list[str]) -> set[str]:
    """Return those of `names`, the entries of `directory`, that ray-asr wrote."""
    outputs: set[str] = set()
    for marker, entries in _OUTPUTS_BY_MARKER.items():
        if marker.partition("/")[0] in names and (directory / marker).exists():
            outputs.update(entries)
    for suffix, is_output in [(".csv", is_dropped_list), (".parquet", is_written_manifest)]:
        outputs.update(n for n in names if n.endswith(suffix) and is_output(directory / n))
    return outputs.intersection(names)
