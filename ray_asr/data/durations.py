"""Check that audio files exist and are complete, and measure their durations."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ray_asr.audio.container import DURATION_TOLERANCE_SEC
from ray_asr.audio.errors import SILENT, TRUNCATED
from ray_asr.audio.probing import ProbeResult, probe_clips
from ray_asr.common.console import log_info, show_progress
from ray_asr.common.storage import StoragePath, get_cache_directory
from ray_asr.data.clips import AUDIO_COLUMNS
from ray_asr.data.rows import (
    drop_rows,
    is_in,
    is_kept,
    scatter_column,
    set_where,
    split_paths,
    to_mask,
)

# Maps AUDIO_COLUMNS to a `duration` and a drop `reason` for each row. One of the two is null,
# except for silent audio.
DurationReader = Callable[[pa.Table], pa.Table]

PROGRESS_TITLE = "Checking audio"

_RESULT_SCHEMA = pa.schema([("duration", pa.float64()), ("reason", pa.string())])
_CACHE_SCHEMA = pa.schema([("key", pa.string()), ("duration", pa.float64())])
_CACHE_VERSION = 2
# Opening this many files takes seconds. In a larger corpus, listed durations are trusted.
_MAX_CLIPS_TO_OPEN = 5000
_MAX_REMOTE_CLIPS_TO_LIST = 50_000
# A file is truncated if it lacks both this many seconds and this fraction of its listed duration.
_MIN_MISSING_SEC = 0.5
_MIN_MISSING_FRACTION = 0.1
_UNIT_RATIOS = (10, 60, 100, 1000)
# Listed durations are unreliable if more than 3, plus 1 for every 4 matches, don't match.
_MAX_MISMATCHES = 3
_MAX_MISMATCHES_PER_MATCH = 0.25
_SURROGATE = re.compile("[\ud800-\udfff]")  # in a file name that is not valid UTF-8


def probe_durations(clips: pa.Table, advance: Callable[[int], None] = lambda _: None) -> pa.Table:
    """Open each recording once for all its clips, and call `advance` with their count."""
    recording_ids, starts, ends = clips.select(AUDIO_COLUMNS).to_pydict().values()
    indices_by_recording: dict[str, list[int]] = {}
    for index, recording_id in enumerate(recording_ids):
        indices_by_recording.setdefault(recording_id, []).append(index)

    def probe_recording(indices: list[int]) -> list[ProbeResult]:
        return probe_clips(recording_ids[indices[0]], [(starts[i], ends[i]) for i in indices])

    groups = indices_by_recording.values()
    durations: list[float | None] = [None] * len(clips)
    reasons: list[str | None] = [None] * len(clips)
    with ThreadPoolExecutor(32) as pool:
        # Threads hide an object store's latency. On a local disk they only contend for the GIL.
        is_remote = any("://" in recording_id for recording_id in indices_by_recording)
        batches = (
            pool.map(probe_recording, groups, buffersize=256)
            if is_remote
            else map(probe_recording, groups)
        )
        for indices, results in zip(groups, batches, strict=True):
            for index, result in zip(indices, results, strict=True):
                durations[index], reasons[index] = result.duration_sec, result.reason
            advance(len(indices))
    return pa.table([durations, reasons], schema=_RESULT_SCHEMA)


def read_durations(clips: pa.Table) -> pa.Table:
    with show_progress(PROGRESS_TITLE, len(clips)) as advance:
        return probe_durations(clips, advance)


def get_file_signatures(files: Sequence[str]) -> list[str]:
    """Return each file's size and modification time, which change when it is replaced."""
    listings: dict[StoragePath, dict[str, str]] = {}

    def get_signature(file: str) -> str:
        if "://" not in file:
            with suppress(OSError, ValueError):
                stat = os.stat(file)  # noqa: PTH116
                return f"{stat.st_size} {stat.st_mtime_ns}"
            return ""
        path = StoragePath.parse(file)
        if path.parent not in listings:
            entries = path.fs.get_file_info(pa.fs.FileSelector(path.parent.path, True))
            listings[path.parent] = {e.base_name: f"{e.size} {e.mtime_ns}" for e in entries}
        return listings[path.parent].get(path.name, "")

    return list(map(cache(get_signature), files))


def _read_cached_durations(clips: pa.Table, reader: DurationReader, cache_key: str) -> pa.Table:
    """Call `reader` only for the clips that are not in the cache. Failures are not cached."""
    name = f"{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.parquet"
    cache_file = StoragePath.parse(get_cache_directory()) / f"durations-v{_CACHE_VERSION}" / name
    cached = _CACHE_SCHEMA.empty_table()
    with suppress(OSError, pa.ArrowInvalid):
        cached = pq.ParquetFile(cache_file.path).read()
    signatures = pa.array(get_file_signatures(clips["recording_id"].to_pylist()), pa.string())
    keys = pc.binary_join_element_wise(clips["path"], signatures, " ")
    durations = cached["duration"].take(pc.index_in(keys, value_set=cached["key"]))
    result = pa.table([durations, pa.nulls(len(clips), pa.string())], schema=_RESULT_SCHEMA)
    uncached = to_mask(durations.is_null())
    if not uncached.any():
        return result
    if uncached.sum() > _MAX_CLIPS_TO_OPEN:
        log_info(f"Reading the durations of {uncached.sum():,} clips. They will be cached.")
    measured = reader(clips.select(AUDIO_COLUMNS).filter(uncached))
    new_entries = pa.table([keys.filter(uncached), measured["duration"]], schema=_CACHE_SCHEMA)
    content = pa.BufferOutputStream()
    pq.write_table(pa.concat_tables([cached, new_entries.filter(is_kept(measured))]), content)
    with suppress(OSError):  # a read-only cache costs only time
        cache_file.write(content.getvalue().to_pybytes())
    for column in _RESULT_SCHEMA.names:
        result = scatter_column(result, uncached, column, measured[column])
    return result


def _find_missing_files(files: pa.ChunkedArray) -> np.ndarray:
    """Return a mask. Listing each directory once is many times faster than a stat of each file."""
    directories = split_paths(files)[0]
    distinct = pc.unique(directories)
    examples = files.take(pc.index_in(distinct, value_set=directories)).to_pylist()
    listed, unlisted = [], []
    for directory, example in zip(distinct.to_pylist(), examples, strict=True):
        parent = StoragePath.parse(example).parent
        if not parent.is_local and len(files) > _MAX_REMOTE_CLIPS_TO_LIST:
            unlisted.append(directory)
            continue
        names = parent.list_names(ordered=False)
        names = pa.array([n for n in names if n.isascii() or not _SURROGATE.search(n)], pa.string())
        options = "" if parent.is_local else "".join(example.partition("?")[1:])
        listed.append(pc.binary_join_element_wise(f"{directory}/", names, options, ""))
    present = is_in(files, pa.chunked_array(listed, pa.string()))
    return ~present & ~is_in(directories, unlisted)


def _count_in_groups(keys: pa.ChunkedArray, mask: np.ndarray) -> np.ndarray:
    """Return, for each row, how many rows with the same key are in `mask`."""
    codes = pc.index_in(keys, value_set=pc.unique(keys)).to_numpy()
    return np.bincount(codes, mask)[codes]


def _find_truncated_files(clips: pa.Table, measured: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the whole files that are much shorter than a reliable listed duration."""
    listed_sec, measured_sec = clips["duration"].to_numpy(), measured.to_numpy()  # null is NaN
    missing_sec = np.where(to_mask(clips["start_sec"].is_null()), listed_sec - measured_sec, np.nan)
    tolerance_sec = np.maximum(_MIN_MISSING_SEC, _MIN_MISSING_FRACTION * listed_sec)
    is_short = missing_sec > tolerance_sec
    is_match, is_mismatch = (
        abs(missing_sec) <= DURATION_TOLERANCE_SEC,
        abs(missing_sec) > tolerance_sec,
    )
    if not is_short.any() or is_mismatch.sum() > is_match.sum():
        return np.zeros(len(clips), bool)
    # Durations that were listed before the audio was trimmed mismatch throughout a directory.
    directories = split_paths(clips["recording_id"])[0]
    max_mismatches = _MAX_MISMATCHES + _MAX_MISMATCHES_PER_MATCH * _count_in_groups(
        directories, is_match
    )
    is_reliable = _count_in_groups(directories, is_mismatch) <= max_mismatches
    is_repeated = _count_in_groups(clips["duration"], is_mismatch) > 1
    is_placeholder = (listed_sec % 10 == 0) | (is_repeated & (listed_sec % 1 == 0))
    is_placeholder &= _count_in_groups(clips["duration"], is_match) == 0
    is_other_unit = np.isclose((listed_sec / measured_sec)[:, None], _UNIT_RATIOS, rtol=0.03).any(1)
    return is_short & is_reliable & ~is_placeholder & ~is_other_unit


def check_audio(rows: pa.Table, reader: DurationReader, cache_key: str) -> pa.Table:
    """Set each kept row's duration, or drop it as bad audio. `cache_key` identifies the corpus."""
    kept = is_kept(rows)
    to_open = kept & to_mask(rows["duration"].is_null())
    if kept.sum() <= _MAX_CLIPS_TO_OPEN:
        to_open = kept
    elif (trusted := kept & ~to_open).any():
        # Open unlisted files too: a case-insensitive disk or a symlink may still resolve them.
        missing = _find_missing_files(rows["recording_id"].filter(trusted))
        to_open[np.flatnonzero(trusted)[missing]] = True
    if not to_open.any():
        return rows
    clips = rows.select(["path", "text", "duration", *AUDIO_COLUMNS]).filter(to_open)
    measured = _read_cached_durations(clips, reader, cache_key)
    # Silence is the correct audio for an empty reference, which `evaluate` keeps.
    is_valid_silence = is_in(measured["reason"], [SILENT]) & is_in(clips["text"], [""])
    measured = set_where(measured, is_valid_silence, "reason", None)
    measured = drop_rows(measured, _find_truncated_files(clips, measured["duration"]), TRUNCATED)
    listed = clips["duration"]
    matches = pc.less(pc.abs(pc.subtract(listed, measured["duration"])), DURATION_TOLERANCE_SEC)
    durations = pc.if_else(matches.fill_null(False), listed, measured["duration"])
    rows = scatter_column(rows, to_open, "duration", durations)
    return scatter_column(rows, to_open, "reason", measured["reason"])
