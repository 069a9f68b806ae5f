"""A table's start, end and offset columns, which select excerpts of recordings."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.audio.container import DURATION_TOLERANCE_SEC
from ray_asr.audio.errors import AudioError
from ray_asr.audio.probing import read_duration_sec
from ray_asr.common.errors import UserError
from ray_asr.data.readers.cells import parse_times
from ray_asr.data.readers.raw_table import NOT_TEXT
from ray_asr.data.rows import MALFORMED, drop_rows, is_kept, set_column, set_excerpts, to_mask

TIME_COLUMNS = ("offset", "start", "start_ms", "end", "end_ms")
_SAMPLE_SIZE = 7
_PADDING_SEC = 1.0  # that a tool may add to a segment when it cuts it
_UNITS_PER_SEC = np.array([1, 1000, 16000])
_DATE = rf"^\s*(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}\b|{NOT_TEXT})"
_MIN_LENGTH_IN_OTHER_UNIT = 200


def _is_filled(cells: Any) -> np.ndarray:
    return to_mask(pc.match_substring_regex(cells, r"\S"))


def _lists_excerpts(cells: Mapping[str, Any]) -> bool:
    """A start without an end or a duration is more likely the time of day of the recording."""
    filled = [name for name in TIME_COLUMNS if name in cells and _is_filled(cells[name]).any()]
    has_end = any(name.startswith(("end", "duration")) for name in cells)
    return "offset" in filled or (has_end and any(name.startswith("start") for name in filled))


def _parse_column(cells: Mapping[str, Any], column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds, with NaN for none, and a mask of the cells that are not times."""
    if (seconds := parse_times(cells, column)) is None:
        return np.full(len(cells["path"]), np.nan), np.zeros(len(cells["path"]), bool)
    is_filled = _is_filled(cells.get(f"{column}_ms", cells.get(column)))
    return seconds.to_numpy(), is_filled & to_mask(seconds.is_null())


def _parse_spans(cells: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the starts and the ends, with NaN for an empty cell, and a mask of invalid rows."""
    has_start = "start" in cells or "start_ms" in cells
    starts, invalid = _parse_column(cells, "start" if has_start else "offset")
    ends, invalid_ends = _parse_column(cells, "end")
    if "end" not in cells and "end_ms" not in cells:
        durations, invalid_ends = _parse_column(cells, "duration")
        starts = np.where(np.isnan(durations), starts, np.nan_to_num(starts))  # NeMo's default
        ends = starts + durations
    invalid |= invalid_ends | (ends <= np.nan_to_num(starts))
    return starts.round(4), ends.round(4), invalid


def _is_already_cut(
    rows: pa.Table, starts: np.ndarray, ends: np.ndarray, unpack: Callable[[Sequence[str]], None]
) -> bool:
    """Whether a sample of the files are segments, whose times refer to some other recording."""
    sample = np.flatnonzero(is_kept(rows) & (starts > _PADDING_SEC) & (ends > 0))[:_SAMPLE_SIZE]
    sample = sample if len(sample) else np.flatnonzero(is_kept(rows) & (starts > 0))[:_SAMPLE_SIZE]
    unpack(files := rows["recording_id"].take(sample).to_pylist())
    matches = []
    for file, index in zip(files, sample, strict=True):
        with suppress(AudioError):
            duration_sec = read_duration_sec(file)
            lengths = (ends[index] - starts[index]) / _UNITS_PER_SEC
            is_segment = abs(duration_sec - lengths) < _PADDING_SEC
            is_too_short = duration_sec < ends[index] / _UNITS_PER_SEC - DURATION_TOLERANCE_SEC
            matches.append((is_segment & is_too_short).any())
    return sum(matches) > len(matches) / 2


def _has_whole_files(
    rows: pa.Table, cells: Mapping[str, Any], unpack: Callable[[Sequence[str]], None]
) -> bool:
    """Whether each file has one span, which says when or from where it was taken."""
    starts = next(cells[name] for name in ["start", "start_ms", "offset"] if name in cells)
    spans = pa.table({"file": rows["recording_id"], "start": starts}).group_by(["file", "start"])
    if len(spans.aggregate([])) > pc.count_distinct(rows["recording_id"]).as_py():
        return False
    is_date = to_mask(pc.match_substring_regex(starts, _DATE))
    return is_date.mean() > 0.5 or _is_already_cut(rows, *_parse_spans(cells)[:2], unpack)


def _find_unbounded(recordings: Any, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Mark the rows that lack a start or an end, and would then include another excerpt."""
    codes = pc.dictionary_encode(recordings.combine_chunks()).indices.to_numpy()
    last_starts, first_ends = np.zeros(len(codes)), np.full(len(codes), np.inf)
    np.fmax.at(last_starts, codes, starts)
    np.fmin.at(first_ends, codes, ends)
    lacks_end = np.isnan(ends) & (np.nan_to_num(starts) < last_starts[codes])
    return lacks_end | (np.isnan(starts) & (ends > first_ends[codes]))


def add_excerpts(
    source: str, rows: pa.Table, cells: Mapping[str, Any], unpack: Callable[[Sequence[str]], None]
) -> pa.Table | None:
    """Apply the time columns to `rows`. None if it has none, or the files are already cut."""
    if not _lists_excerpts(cells) or _has_whole_files(rows, cells, unpack):
        return None
    starts, ends, invalid = _parse_spans(cells)
    invalid |= _find_unbounded(rows["recording_id"], starts, ends)
    starts = np.where(np.isnan(ends), starts, np.nan_to_num(starts))
    lengths = (ends - starts)[~np.isnan(ends) & ~invalid]
    if len(lengths) and not (lengths % 1).any() and np.median(lengths) > _MIN_LENGTH_IN_OTHER_UNIT:
        raise UserError(
            f"The segments in {source} are about {np.median(lengths):,.0f} s long, so its times "
            "are probably not in seconds. Name columns in milliseconds start_ms and end_ms."
        )
    rows = drop_rows(rows, invalid, MALFORMED)
    start_sec, end_sec = (pa.array(times, from_pandas=True) for times in (starts, ends))
    if "end" in cells or "end_ms" in cells:  # a `duration` beside them may be the recording's
        lengths = pa.array((ends - starts).round(4), from_pandas=True)
        rows = set_column(rows, "duration", pc.if_else(np.isnan(starts), rows["duration"], lengths))
    return set_excerpts(rows, start_sec, end_sec)
