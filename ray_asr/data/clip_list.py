"""The clips that a run began with, and finding them in a corpus that may have moved or changed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data import digests
from ray_asr.data.keys import (
    combine_codes,
    count_previous,
    encode_values,
    get_relative_paths,
    get_stems,
)
from ray_asr.data.rows import is_in_split, is_kept, split_paths

_TEXT, _NUMBER = pa.string(), pa.float64()
# `file` is relative to the directory that contains every file. `reason` is null unless the row was
# dropped. A kept train row with a null `duration` was trained on earlier, but is no longer sampled.
SCHEMA = pa.schema(
    {"split": _TEXT, "file": _TEXT, "start_sec": _NUMBER, "end_sec": _NUMBER, "text": _TEXT}
    | {"duration": _NUMBER, "language": _TEXT, "speaker": _TEXT, "reason": _TEXT}
    | {"digest": pa.uint64(), "corpus": _TEXT}
)
_DIGEST_SAMPLE_FRACTION = 0.1  # of the file limit, for a corpus that exceeds it


@dataclass(frozen=True)
class ClipList:
    rows: pa.Table  # SCHEMA. The kept train rows are in the sampler's order.
    split_rule: str
    is_complete: bool = True  # False if only the run's validation clips are known
    is_legacy: bool = False  # whether the run chose its tables and columns as release 0.1.0 did

    @classmethod
    def from_rows(cls, rows: pa.Table, split_rule: str) -> ClipList:
        """Reads the files of the kept train and dev rows, or a sample of them if there are many."""
        indices = np.flatnonzero(is_kept(rows) & is_in_split(rows, "train", "dev"))
        columns = {
            "file": get_relative_paths(rows["recording_id"]),
            "digest": compute_row_digests(rows, indices),
        }
        arrays = [columns[name] if name in columns else rows[name] for name in SCHEMA.names]
        return cls(pa.table(arrays, schema=SCHEMA), split_rule)

    def is_used(self, *splits: str) -> np.ndarray:
        return is_kept(self.rows) & is_in_split(self.rows, *splits)

    def has_digest(self) -> np.ndarray:
        return self.rows["digest"].is_valid().to_numpy()


def compute_row_digests(rows: pa.Table, indices: np.ndarray) -> pa.Array:
    """Return a digest for each row: null outside `indices`, and outside a sample of many files."""
    codes, files = encode_values(rows["recording_id"].take(indices))
    selected = np.arange(len(files))
    if len(files) > (limit := digests.get_file_limit(files)):
        count = int(_DIGEST_SAMPLE_FRACTION * limit)
        selected = np.linspace(0, len(files) - 1, count).astype(np.int64)
    file_indices, row_indices = np.full(len(files), -1), np.full(len(rows), -1)
    file_indices[selected] = np.arange(len(selected))
    row_indices[indices] = file_indices[codes]
    values = digests.compute_digests(files.take(selected).to_pylist())
    return values.take(pa.array(row_indices, mask=row_indices < 0))


def get_text_keys(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove what a copy's text is often normalized for: case, punctuation and spacing."""
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]", "")


def _get_parent_names(files: pa.ChunkedArray) -> pa.ChunkedArray:
    return split_paths(split_paths(files)[0])[1]


# From the most to the least specific. The relative paths change when corpora are added or moved
# apart, and a text or a speaker changes when a table is edited.
_MATCH_KEYS: list[Callable[[pa.Table], list[pa.ChunkedArray]]] = [
    lambda rows: [rows["file"], rows["text"]],
    lambda rows: [get_stems(rows["file"]), rows["text"], _get_parent_names(rows["recording_id"])],
    lambda rows: [get_stems(rows["file"]), rows["text"], rows["speaker"]],
    lambda rows: [get_stems(rows["file"]), rows["text"]],
    lambda rows: [rows["file"]],
    lambda rows: [get_stems(rows["file"]), get_text_keys(rows["text"])],
]


def match_rows(stored: pa.Table, rows: pa.Table) -> np.ndarray:
    """Return the index in `rows` of each `stored` row, or -1. No index is returned twice.

    `stored` has a relative `file` column, and `rows` has `recording_id`.
    """
    names = ["file", "recording_id", "start_sec", "end_sec", "text", "speaker"]
    rows = rows.append_column("file", get_relative_paths(rows["recording_id"])).select(names)
    if "recording_id" not in stored.column_names:
        stored = stored.append_column("recording_id", stored["file"])
    stored, matches = stored.select(names), np.full(len(stored), -1)
    is_free = np.ones(len(rows), bool)
    for get_keys in _MATCH_KEYS:
        left, right = np.flatnonzero(matches < 0), np.flatnonzero(is_free)
        if not (len(left) and len(right)):
            break
        unmatched = (
            [stored.filter(matches < 0), rows.filter(is_free)]
            if not is_free.all()
            else [stored, rows]
        )
        both = pa.concat_tables(unmatched)
        keys = [*get_keys(both), both["start_sec"], both["end_sec"]]
        codes = np.split(combine_codes(np.zeros(len(both), np.int64), *keys), [len(left)])
        # The nth stored row with a key matches the nth row with that key.
        left_keys, right_keys = (pa.array(c * len(both) + count_previous(c)) for c in codes)
        found = pc.index_in(left_keys, value_set=right_keys).fill_null(-1).to_numpy()
        matches[left[found >= 0]] = right[found[found >= 0]]
        is_free[matches[matches >= 0]] = False
    return matches


def take_matches(values: pa.Table | pa.ChunkedArray, matches: np.ndarray) -> pa.Table:
    """Like `take`, with null where `matches` is -1."""
    return values.take(pa.array(matches, mask=matches < 0))


def invert_matches(matches: np.ndarray, row_count: int) -> np.ndarray:
    """Return the index of each row's stored row, or -1."""
    inverse = np.full(row_count, -1)
    inverse[matches[matches >= 0]] = np.flatnonzero(matches >= 0)
    return inverse
