"""Drop rows that list the same audio: duplicates, conflicting texts and leaks between splits."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_warning
from ray_asr.data import digests
from ray_asr.data.clips import AUDIO_COLUMNS
from ray_asr.data.keys import (
    combine_codes,
    count_previous,
    encode_values,
    find_overlaps,
    get_common_directory,
)
from ray_asr.data.rows import drop_rows, is_in, is_in_split, is_kept, split_paths, to_mask

CONFLICT = "conflicting texts"
_FILE_CODE = "file_code"


def _resolve_directories(files: pa.ChunkedArray) -> pa.ChunkedArray:
    """Resolve symlinks, `..` and repeated slashes in the local files' directories."""
    names = pc.binary_replace_slice(files, 0, len(get_common_directory(files).encode()), "")
    if not pc.any(pc.match_substring(names, "/")).as_py():
        return names
    directories, names = split_paths(files)
    codes, distinct = encode_values(directories)
    resolve = os.path.realpath if len(distinct) <= digests.MAX_LOCAL_FILES else os.path.normpath
    resolved = [
        path if "://" in path or "\0" in path else resolve(path) for path in distinct.to_pylist()
    ]
    directory_codes = np.unique(np.array(resolved, object), return_inverse=True)[1][codes]
    return pc.binary_join_element_wise(pa.array(directory_codes).cast(pa.string()), names, "/")


def add_file_codes(rows: pa.Table) -> pa.Table:
    """Append the column that the other functions here require: one integer for each file."""
    codes = encode_values(_resolve_directories(rows["recording_id"]))[0]
    return rows.append_column(_FILE_CODE, pa.array(codes))


def _encode_spans(rows: pa.Table, file_codes: np.ndarray) -> np.ndarray:
    return combine_codes(file_codes, rows["start_sec"].fill_null(0), rows["end_sec"])


def filter_conflicts(rows: pa.Table, separate_dev: bool) -> pa.Table:
    """Drop every row of an audio span that has several texts.

    With `separate_dev`, dev texts are compared only with each other: --test-tsv takes precedence.
    """
    spans = _encode_spans(rows, rows[_FILE_CODE].to_numpy())
    if separate_dev:
        spans = 2 * spans + is_in_split(rows, "dev")
    mask = (np.bincount(spans)[spans] > 1) & is_kept(rows) & ~is_in(rows["text"], [""])
    is_new_text = count_previous(combine_codes(spans[mask], rows["text"].filter(mask))) == 0
    conflicting = np.flatnonzero(np.bincount(spans[mask][is_new_text]) > 1)
    return drop_rows(rows, mask & np.isin(spans, conflicting), CONFLICT)


def find_transcribed(rows: pa.Table, mask: np.ndarray) -> np.ndarray:
    """Mark the rows of `mask` whose audio overlaps that of a row with a text."""
    times, codes = rows.select(["start_sec", "end_sec"]), rows[_FILE_CODE].to_numpy()
    has_text = ~is_in(rows["text"], [""])
    return mask & find_overlaps(times, codes, times.filter(has_text), codes[has_text])


def filter_duplicates(rows: pa.Table) -> pa.Table:
    """Keep the first row of each audio span in each split."""
    spans = _encode_spans(rows, rows[_FILE_CODE].to_numpy())
    mask = (np.bincount(spans)[spans] > 1) & is_kept(rows)
    mask[mask.copy()] = count_previous(combine_codes(spans[mask], rows["split"].filter(mask))) > 0
    return drop_rows(rows, mask, "duplicate")


def _select_compared_rows(rows: pa.Table, codes: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Select the rows whose files are read: all, or else those whose text is in two splits."""
    mask = ~train | is_kept(rows)
    if np.count_nonzero(np.bincount(codes[mask])) <= digests.get_file_limit(rows["recording_id"]):
        return mask
    texts, has_shared_text = rows["text"], np.zeros(len(rows), bool)
    for split in ["dev", "test"]:
        in_split = is_in_split(rows, split)
        if in_split.any():
            others = mask & ~in_split & is_in(texts, texts.filter(in_split))
            has_shared_text |= others
            has_shared_text[in_split] |= is_in(texts.filter(in_split), texts.filter(others))
    return has_shared_text


def _merge_identical_files(rows: pa.Table, codes: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return `codes`, with one code for byte-identical files that are in different splits."""
    mask = _select_compared_rows(rows, codes, train)
    compared = rows.select(["split", "recording_id"]).filter(mask)
    compared_codes, splits = codes[mask], encode_values(compared["split"])[0]
    candidates = np.arange(len(compared))
    # Each comparison costs more than the previous one, and reads only the files that still match.
    for read in [digests.read_sizes, digests.compute_digests, digests.compute_complete_digests]:
        _, first, inverse = np.unique(compared_codes[candidates], True, True)
        values = read(compared["recording_id"].take(candidates[first]).to_pylist())
        keys = encode_values(values)[0]
        file_counts = np.bincount(keys, to_mask(values.is_valid()))
        split_counts = np.bincount(np.unique(keys[inverse] * 3 + splits[candidates]) // 3)
        matches = ((file_counts > 1) & (split_counts > 1))[keys[inverse]]
        candidates, keys = candidates[matches], keys[inverse][matches]
    merged = np.arange(codes.max(initial=0) + 1)
    merged[compared_codes[candidates]] = len(merged) + keys
    return merged[codes]


def find_shared_audio(train: pa.Table, held_out: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Mark the clips of each table whose audio is also in the other, by `filter_leaks`' rule."""
    rows = pa.concat_tables(table.select(["text", *AUDIO_COLUMNS]) for table in (train, held_out))
    is_train = np.arange(len(rows)) < len(train)
    rows = rows.append_column("split", pc.if_else(is_train, "train", "dev"))
    rows = add_file_codes(rows.append_column("reason", pa.nulls(len(rows), pa.string())))
    codes = _merge_identical_files(rows, rows[_FILE_CODE].to_numpy(), is_train)
    first, second = (train, codes[is_train]), (held_out, codes[~is_train])
    return find_overlaps(*first, *second), find_overlaps(*second, *first)


def filter_leaks(rows: pa.Table) -> pa.Table:
    """Drop the train rows whose audio is also in dev or test, and test rows that are in dev."""
    train, dev, test = (is_in_split(rows, name) for name in ["train", "dev", "test"])
    codes = _merge_identical_files(rows, rows[_FILE_CODE].to_numpy(), train)
    times = rows.select(["start_sec", "end_sec"])

    def find_leaks(mask: np.ndarray) -> np.ndarray:
        return find_overlaps(times, codes, times.filter(mask), codes[mask])

    kept = is_kept(rows)
    leaked = train & kept & find_leaks(~train)
    if leaked.any() and np.array_equal(leaked, train & kept):
        spans = _encode_spans(rows, codes)
        if np.isin(spans[leaked], spans[dev]).all():
            log_warning("Every train clip is also in dev. Scores will measure overfitting.")
            return rows
    rows = drop_rows(rows, test & find_leaks(dev & kept), "also in dev")
    return drop_rows(rows, leaked, "also in dev or test")
