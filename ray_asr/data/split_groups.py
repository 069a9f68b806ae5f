"""Group the rows that must share a split, and give each group a fixed position in [0, 1).

A position depends only on the group's name: not on other groups, row order or any directory.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ray_asr.data.keys import combine_codes, encode_values, get_stems
from ray_asr.data.rows import fold_case, to_mask

GROUP_COLUMNS = ["speaker", "text", "recording_id", "start_sec"]
_TIME_RANGE_SEC = 30
_NUMBERED_NAME = re.compile(r"(\D*|.*#)([0-9]{1,18})")


@dataclass(frozen=True)
class Groups:
    codes: np.ndarray  # of each row: an index into `positions`, or -1 if the row has no group
    positions: np.ndarray
    units: np.ndarray  # of each group: "speaker", "recording", "time range", "sentence" or "clip"

    def fill_missing(self, make_groups: Callable[[pa.Table], Groups], rows: pa.Table) -> Groups:
        """Apply `make_groups` to the rows that have no group."""
        if not (missing := self.codes < 0).any():
            return self
        added, codes = make_groups(rows.filter(missing)), self.codes.copy()
        codes[missing] = np.where(added.codes < 0, -1, added.codes + len(self.positions))
        return Groups(
            codes, np.append(self.positions, added.positions), np.append(self.units, added.units)
        )


def _hash_names(names: pa.Array) -> np.ndarray:
    hashes = map(xxhash.xxh3_64_intdigest, names.cast(pa.binary()).to_pylist())
    return (np.fromiter(hashes, np.uint64, len(names)) >> 11) / 2**53


def _hash_numbered_names(names: pa.Array) -> np.ndarray:
    """Stratify the hash: names such as spk1 to spk10, or spk11 to spk20, get one decile each.

    Ten numbered groups then always contribute one group to dev and one to test, where independent
    hashes would often need the unstable fallback. Numbers 1 and 2 have the first two deciles.
    """
    positions = _hash_names(names)
    for index, name in enumerate(names.to_pylist()):
        if match := _NUMBERED_NAME.fullmatch(name):
            decade, offset = divmod(int(match[2]) - 1, 10)
            rotation = xxhash.xxh3_64_intdigest(f"{match[1]}{decade}".encode()) if decade > 0 else 0
            positions[index] = ((offset + rotation) % 10 + positions[index]) / 10
    return positions


def _make_groups(mask: np.ndarray, codes: np.ndarray, positions: np.ndarray, unit: str) -> Groups:
    """`codes` has an element for each row of `mask`."""
    row_codes = np.full(len(mask), -1)
    row_codes[mask] = codes
    return Groups(row_codes, positions, np.full(len(positions), unit, object))


def _join_names(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(pc.cast(part, pa.string()) for part in parts), "#")


def _is_excerpt(rows: pa.Table) -> np.ndarray:
    return to_mask(rows["start_sec"].is_valid())


def _name_recordings(excerpts: pa.Table) -> tuple[np.ndarray, pa.Array]:
    """Name each recording by its file, and if several files share that name, its first text."""
    codes, files = encode_values(excerpts["recording_id"])
    names = get_stems(files)
    name_codes = encode_values(names)[0]
    if (is_shared := np.bincount(name_codes)[name_codes] > 1).any():
        order = pc.sort_indices(excerpts, [("start_sec", "ascending"), ("text", "ascending")])
        first_rows = order.take(np.unique(codes[order.to_numpy()], return_index=True)[1])
        texts = excerpts["text"].take(first_rows).combine_chunks()
        names = pc.if_else(is_shared, _join_names(names, texts), names)
    return codes, names


def _group_speakers(rows: pa.Table) -> Groups:
    mask = to_mask(pc.not_equal(rows["speaker"], ""))
    codes, labels = encode_values(rows["speaker"])
    # pandas writes a column of integers as floats if it has an empty cell.
    labels = pc.replace_substring_regex(labels, r"^(\d+)\.0$", r"\1")
    name_codes, names = encode_values(fold_case(labels))
    return _make_groups(mask, name_codes[codes[mask]], _hash_numbered_names(names), "speaker")


def _group_recordings(rows: pa.Table) -> Groups:
    codes, names = _name_recordings(rows.filter(mask := _is_excerpt(rows)))
    return _make_groups(mask, codes, _hash_numbered_names(names), "recording")


def _group_time_ranges(rows: pa.Table) -> Groups:
    excerpts = rows.filter(mask := _is_excerpt(rows))
    recordings, names = _name_recordings(excerpts)
    # Number from 11: numbers 1 and 2 would hold out the first minute of every recording.
    numbers = pa.array((excerpts["start_sec"].to_numpy() // _TIME_RANGE_SEC).astype(np.int64) + 11)
    codes = combine_codes(recordings, numbers)
    first_rows = np.unique(codes, return_index=True)[1]
    names = _join_names(names.take(recordings[first_rows]), numbers.take(first_rows))
    return _make_groups(mask, codes, _hash_numbered_names(names), "time range")


def _group_sentences(rows: pa.Table) -> Groups:
    codes, texts = encode_values(rows["text"])
    name_codes, names = encode_values(fold_case(texts))
    return _make_groups(np.ones(len(rows), bool), name_codes[codes], _hash_names(names), "sentence")


def _label_components(first: np.ndarray, second: np.ndarray, node_count: int) -> np.ndarray:
    """Label each node with the lowest node that the edges `first`-`second` connect it to."""
    labels = np.arange(node_count)
    while not np.array_equal(labels[first], labels[second]):
        ends = labels[first], labels[second]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(labels, labels[labels]):
            labels = labels[labels]
    return labels


def group_by_speaker(rows: pa.Table) -> Groups:
    """A row without a speaker is grouped as by `group_by_recording`."""
    return _group_speakers(rows).fill_missing(group_by_recording, rows)


def group_by_linked_speakers(rows: pa.Table) -> Groups:
    """Like `group_by_speaker`, but all speakers and rows of a recording are in one group."""
    groups, is_excerpt = group_by_speaker(rows), _is_excerpt(rows)
    if not is_excerpt.any():
        return groups
    recordings, files = encode_values(rows["recording_id"].filter(is_excerpt))
    # A component takes the position of its first node: a speaker, in an order that is independent
    # of the rows' order, and of the positions' leading digits so that large ones are not favored.
    order = np.lexsort([groups.positions * 2**20 % 1, groups.units != "speaker"])
    ranks, count = np.argsort(order), len(order)
    edges = ranks[groups.codes[is_excerpt]], recordings + count
    labels = _label_components(*edges, count + len(files))
    return Groups(order[labels[ranks[groups.codes]]], groups.positions, groups.units)


def group_by_recording(rows: pa.Table) -> Groups:
    """A row that is a complete file is grouped by its sentence."""
    return _group_recordings(rows).fill_missing(_group_sentences, rows)


def group_by_time_range(rows: pa.Table) -> Groups:
    """A row that is a complete file is grouped by its sentence."""
    return _group_time_ranges(rows).fill_missing(_group_sentences, rows)


def group_by_clip(rows: pa.Table) -> Groups:
    names = _join_names(get_stems(rows["recording_id"]), rows["start_sec"].fill_null(0))
    # Sort by path, which breaks ties between the positions of equally named files.
    paths = _join_names(rows["recording_id"], rows["start_sec"].fill_null(0))
    codes = pc.rank(paths, tiebreaker="dense").to_numpy().astype(np.int64) - 1
    positions = _hash_names(names.take(np.unique(codes, return_index=True)[1]))
    return _make_groups(np.ones(len(rows), bool), codes, positions, "clip")
