"""Vectorized keys for grouping and joining rows: integer codes, file names and time spans."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.rows import split_paths, to_mask

# Spans that overlap by less are adjacent: tables round their times.
_OVERLAP_TOLERANCE_SEC = 0.011
_MAX_TIME_SEC = 1e6  # the end of a span that extends to the end of its recording
_URI_PREFIX_OR_QUERY = r"^[a-z][a-z0-9]*://([^/]*@)?|\?[^?]*$"


def encode_values(values: Any) -> tuple[np.ndarray, pa.Array]:
    """Return each value's index in the distinct values, and the distinct values."""
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def combine_codes(first: np.ndarray, *others: Any) -> np.ndarray:
    """Return codes that are equal where `first` and each of the Arrow columns `others` are."""
    for column in others:
        codes, distinct = encode_values(column)
        if len(distinct) > 1:
            first = encode_values(pa.array(first * len(distinct) + codes))[0]
    return first


def count_previous(codes: np.ndarray) -> np.ndarray:
    """For each element, count the earlier elements that have the same code."""
    counts = np.zeros(len(codes), np.int64)
    repeated = np.flatnonzero(np.bincount(codes)[codes] > 1)
    order = repeated[np.argsort(codes[repeated], kind="stable")]
    counts[order] = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    return counts


def get_common_directory(files: Any) -> str:
    """Return the deepest directory that contains all `files`, with its trailing slash."""
    bounds = [bound or "" for bound in pc.min_max(files).as_py().values()]
    return "".join(os.path.commonprefix(bounds).rpartition("/")[:2])  # noqa: RUF071


def get_relative_paths(files: Any) -> Any:
    """Remove the common directory of `files`, and the credentials and options of each URI."""
    if (is_uri := to_mask(pc.match_substring(files, "://"))).any():
        files = pc.if_else(
            is_uri, pc.replace_substring_regex(files, _URI_PREFIX_OR_QUERY, ""), files
        )
    directory = get_common_directory(files.filter(pc.not_equal(files, "")))
    return pc.binary_replace_slice(files, 0, len(directory.encode()), "")


def get_stems(files: Any) -> Any:
    """Return each file's name without its suffix, which a copy in another format keeps."""
    names = split_paths(get_relative_paths(files))[1]
    return pc.list_element(pc.split_pattern(names, ".", max_splits=1, reverse=True), 0)


def find_overlaps(
    rows: pa.Table, codes: np.ndarray, others: pa.Table, other_codes: np.ndarray
) -> np.ndarray:
    """Mark the `rows` whose span overlaps a span of `others` that has the same recording code."""

    def get_bounds(table: pa.Table, ranks: np.ndarray, mask: Any) -> list[np.ndarray]:
        """Put all recordings on one time axis, `2 * _MAX_TIME_SEC` apart."""
        return [
            ranks * 2 * _MAX_TIME_SEC
            + table[name].fill_null(default).to_numpy()[mask].clip(0, _MAX_TIME_SEC)
            for name, default in [("start_sec", 0), ("end_sec", _MAX_TIME_SEC)]
        ]

    overlaps = np.isin(codes, other_codes)
    if not overlaps.any():
        return overlaps
    distinct, other_ranks = np.unique(other_codes, return_inverse=True)
    starts, ends = get_bounds(rows, np.searchsorted(distinct, codes[overlaps]), overlaps)
    other_starts, other_ends = get_bounds(others, other_ranks, slice(None))
    order = np.argsort(other_starts)
    latest_ends = np.append(-np.inf, np.maximum.accumulate(other_ends[order]))
    earlier_counts = np.searchsorted(other_starts[order], ends - _OVERLAP_TOLERANCE_SEC)
    overlaps[overlaps.copy()] = latest_ends[earlier_counts] > starts + _OVERLAP_TOLERANCE_SEC
    return overlaps
