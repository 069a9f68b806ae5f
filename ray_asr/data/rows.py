"""The table that every reader returns: one row for each clip, kept or dropped.

A dropped row stays in the table with a reason, so that none is lost between reading and training.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.clips import AUDIO_COLUMNS, format_clip_path

SPLITS = ("train", "dev", "test")
NO_SPLIT = ""
MALFORMED = "malformed row"
INVALID_TEXT = "invalid text"
MISENCODED_TEXT = "misencoded text"
NEEDS_PROCESSING = "audio needs processing"
NO_SPEECH_CUE = "cue without speech"
NO_TRANSCRIPT = "no transcript"
_EXCERPT_PATH = r"^(?P<recording>.*)#t=(?P<start>\d+\.?\d*),(?P<end>(?:\d+\.?\d*)?)$"

_TEXT, _NUMBER = pa.string(), pa.float64()
_SEGMENT = pa.struct({"start_sec": _NUMBER, "duration_sec": _NUMBER, "text": _TEXT})
# Unknown text is empty and an unknown number is null. A null reason means that the clip is kept.
SCHEMA = pa.schema(
    {"split": _TEXT, "path": _TEXT, "text": _TEXT, "duration": _NUMBER, "language": _TEXT}
    | {"speaker": _TEXT, "accent": _TEXT, "age": _TEXT, "gender": _TEXT}
    | {"up_votes": _NUMBER, "down_votes": _NUMBER, "reason": _TEXT, "recording_id": _TEXT}
    | {"start_sec": _NUMBER, "end_sec": _NUMBER, "segments": pa.list_(_SEGMENT), "corpus": _TEXT}
)
MANIFEST_COLUMNS = ["split", "path", "text", "duration", "language", "speaker", "accent", "age"]
MANIFEST_COLUMNS += ["gender", *AUDIO_COLUMNS, "segments", "corpus"]
DROPPED_COLUMNS = ["split", "path", "text", "reason"]


@dataclass(frozen=True)
class TableSummary:
    """How a reader interpreted one table."""

    path: str
    rows: int
    columns: dict[str, str]  # the header that was used for each role, such as audio or text
    split: str  # of the rows, if a name or a flag gives it; otherwise empty
    language: str  # of the rows, if a name gives it; otherwise empty


@dataclass(frozen=True)
class Corpus:
    """One `--data`. If its audio is archived or embedded, `unpack` extracts the given paths."""

    rows: pa.Table
    unpack: Callable[[Sequence[str]], None] | None = None
    tables: tuple[TableSummary, ...] = ()
    ignored: Mapping[str, str] = field(default_factory=dict)  # the reason for each unread table

    @classmethod
    def concatenate(cls, parts: Sequence[Corpus]) -> Corpus:
        unpackers = [part.unpack for part in parts if part.unpack]

        def unpack(paths: Sequence[str]) -> None:
            for unpacker in unpackers:
                unpacker(paths)

        rows = pa.concat_tables([part.rows for part in parts])
        tables = tuple(table for part in parts for table in part.tables)
        ignored = {path: reason for part in parts for path, reason in part.ignored.items()}
        return cls(rows, unpack if unpackers else None, tables, ignored)

    def add_ignored(self, reasons: Mapping[str, str]) -> Corpus:
        return replace(self, ignored={**self.ignored, **reasons})

    def rename_sources(self, cache_directory: str, source: str) -> Corpus:
        """Name the tables after the `source` that was extracted or downloaded."""
        tables = [replace(t, path=t.path.replace(cache_directory, source)) for t in self.tables]
        ignored = {path.replace(cache_directory, source): why for path, why in self.ignored.items()}
        return replace(self, tables=tuple(tables), ignored=ignored)


def make_rows(columns: Mapping[str, Any]) -> pa.Table:
    """Build rows from the known columns. `path` is required, and is the default `recording_id`."""
    columns = {"recording_id": columns["path"], **columns}
    arrays = []
    for name, column_type in zip(SCHEMA.names, SCHEMA.types, strict=True):
        column = columns.get(name)
        if isinstance(column, list):
            column = pa.array(column)
        elif not isinstance(column, pa.Array | pa.ChunkedArray):
            column = pa.repeat(pa.scalar(column, column_type), len(columns["path"]))
        column = column.cast(column_type)
        is_text = column_type == pa.string() and name != "reason"
        arrays.append(column.fill_null("") if is_text else column)
    return _parse_excerpt_paths(pa.table(arrays, schema=SCHEMA))


def set_excerpts(rows: pa.Table, start_sec: Any, end_sec: Any) -> pa.Table:
    """Set the excerpt times, and the `path` that identifies each excerpt."""
    rows = set_column(set_column(rows, "start_sec", start_sec), "end_sec", end_sec)
    paths = map(format_clip_path, *rows.select(AUDIO_COLUMNS).to_pydict().values(), strict=True)
    return set_column(rows, "path", pa.array(paths, pa.string()))


def _parse_excerpt_paths(rows: pa.Table) -> pa.Table:
    """Accept the `path` of an excerpt as input, as a manifest or a run's clips.parquet lists it."""
    if not pc.any(pc.match_substring(rows["path"], "#t=")).as_py():
        return rows
    parts = pc.extract_regex(rows["path"], _EXCERPT_PATH)
    recording, start, end = (pc.struct_field(parts, index) for index in range(3))
    rows = set_column(rows, "recording_id", pc.coalesce(recording, rows["recording_id"]))
    end = pc.if_else(pc.equal(end, ""), None, end)
    return set_excerpts(rows, start.cast(pa.float64()), end.cast(pa.float64()))


def set_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    if isinstance(values, str):
        values = pa.repeat(values, len(rows))
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def to_mask(mask: Any) -> np.ndarray:
    """Convert an Arrow mask to NumPy, with null as False."""
    if isinstance(mask, np.ndarray):
        return mask
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def is_kept(rows: pa.Table) -> np.ndarray:
    return to_mask(rows["reason"].is_null())


def is_in(values: Any, value_set: Any) -> np.ndarray:
    if not isinstance(value_set, pa.Array | pa.ChunkedArray):
        value_set = pa.array(value_set, pa.string())
    return to_mask(pc.is_in(values, value_set=value_set))


def is_in_split(rows: pa.Table, *names: str) -> np.ndarray:
    return is_in(rows["split"], names)


def set_where(rows: pa.Table, mask: Any, name: str, value: Any) -> pa.Table:
    """Set column `name`, in the rows of `mask`, to `value`: a scalar or a full-length column."""
    mask = to_mask(mask)
    return set_column(rows, name, pc.if_else(mask, value, rows[name])) if mask.any() else rows


def drop_rows(rows: pa.Table, mask: Any, reason: str) -> pa.Table:
    """Set the drop `reason` of the rows of `mask` that have none yet."""
    return set_where(rows, to_mask(mask) & is_kept(rows), "reason", reason)


def map_distinct(values: Any, function: Callable[[str], Any]) -> Any:
    """Map `function` over a low-cardinality column, with one call for each distinct value."""
    distinct = pc.unique(values)
    if not len(distinct):
        return values
    results = pa.array([function(value) for value in distinct.to_pylist()])
    return results.take(pc.index_in(values, value_set=distinct))


def fold_case(values: Any) -> Any:
    """Normalize names or sentences: NFKC, lowercase, no outer spaces or periods."""
    distinct = pc.unique(values)
    folded = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC")), " .")
    return folded.take(pc.index_in(values, value_set=distinct))


def count_values(values: Any) -> dict[str, int]:
    """Count the occurrences of each value, most frequent first."""
    counts = [(item["values"], item["counts"]) for item in pc.value_counts(values).to_pylist()]
    return dict(sorted(counts, key=lambda pair: (-pair[1], pair[0])))


def split_paths(paths: Any) -> tuple[Any, Any]:
    """Split each path into its directory and its file name."""
    if (is_bare_name := ~to_mask(pc.match_substring(paths, "/"))).any():
        paths = pc.if_else(is_bare_name, pc.binary_join_element_wise("/", paths, ""), paths)
    parts = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    return pc.list_element(parts, 0), pc.list_element(parts, 1)


def scatter_column(rows: pa.Table, mask: np.ndarray, name: str, values: Any) -> pa.Table:
    """Set column `name`, in the rows of `mask`, to `values`: one value for each of those rows."""
    column = rows[name].combine_chunks()
    return set_column(rows, name, pc.replace_with_mask(column, mask, values.combine_chunks()))
