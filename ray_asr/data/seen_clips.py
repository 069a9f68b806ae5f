"""Find the rows of a corpus that a run trained or validated on, also in a copy of its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.clip_list import (
    ClipList,
    compute_row_digests,
    get_text_keys,
    invert_matches,
    match_rows,
    take_matches,
)
from ray_asr.data.clips import AUDIO_COLUMNS
from ray_asr.data.digests import MAX_LOCAL_FILES, compute_digests
from ray_asr.data.durations import read_durations
from ray_asr.data.keys import encode_values, find_overlaps
from ray_asr.data.rows import count_values, is_in, set_where, to_mask

# The column with the split in which a run used each row's audio: "train", "dev" or empty.
SEEN_COLUMN = "seen_in"
_CLIP_KINDS = {"train": "training", "dev": "validation"}
_DURATION_TOLERANCE_SEC = 0.1  # covers the padding that another codec adds


def count_seen_clips(rows: pa.Table) -> dict[str, int]:
    counts = count_values(rows[SEEN_COLUMN])
    return {split: counts.get(split, 0) for split in _CLIP_KINDS}


def format_seen_counts(counts: dict[str, int]) -> str:
    """Such as `8 training and 2 validation clips`. Empty if all counts are 0."""
    parts = [f"{count:,} {_CLIP_KINDS[split]}" for split, count in counts.items() if count]
    return f"{' and '.join(parts)} clip{'s' * (sum(counts.values()) > 1)}" if parts else ""


def _find_false_matches(stored: pa.Table, rows: pa.Table) -> np.ndarray:
    """Mark the rows that have the file name of the stored row at their index, but other audio."""
    digests = compute_row_digests(rows, np.flatnonzero(to_mask(stored["digest"].is_valid())))
    is_identical = pc.equal(digests, stored["digest"])
    # Speakers who read the same prompts have equal file names and texts. A converted copy also has
    # another digest, but keeps its duration.
    differs = to_mask(pc.invert(is_identical)).copy()
    durations = read_durations(rows.select(AUDIO_COLUMNS).filter(differs))["duration"]
    difference = pc.abs(pc.subtract(durations, stored["duration"].filter(differs)))
    differs[differs.copy()] = to_mask(pc.greater(difference, _DURATION_TOLERANCE_SEC))
    # Unrelated corpora share names such as 0001.wav. A row with another text is an edited one only
    # if most texts are unchanged, or if a digest shows that this is the run's audio.
    has_same_text = pc.equal(get_text_keys(rows["text"]), get_text_keys(stored["text"]))
    is_edited = to_mask(pc.invert(has_same_text))
    is_same_corpus = to_mask(has_same_text).sum() > is_edited.sum()
    if is_same_corpus or (is_edited & to_mask(is_identical)).any():
        return differs
    return differs | is_edited


@dataclass(frozen=True)
class RunMatch:
    """A run's clip list, matched with a corpus by file names and texts."""

    clip_list: ClipList
    indices: np.ndarray  # of each corpus row in the list, or -1
    files: pa.ChunkedArray  # the corpus's files that contain a matched row
    stored_files: pa.ChunkedArray  # the names of `files` in the list

    @classmethod
    def compute(cls, clip_list: ClipList, rows: pa.Table) -> RunMatch:
        indices = invert_matches(match_rows(clip_list.rows, rows), len(rows))
        stored = take_matches(
            clip_list.rows.select(["file", "text", "duration", "digest"]), indices
        )
        indices[_find_false_matches(stored, rows)] = -1
        files = rows["recording_id"].filter(indices >= 0)
        return cls(clip_list, indices, files, stored["file"].filter(indices >= 0))

    def get_splits(self) -> pa.ChunkedArray:
        """Return the run's split of each corpus row, or null."""
        return take_matches(self.clip_list.rows["split"], self.indices)

    def find_seen(self, rows: pa.Table, split: str, digests: pa.Array | None) -> np.ndarray:
        """Mark the `rows` that overlap audio that the run used in `split`."""
        used = self.clip_list.rows.select(["file", "digest", "start_sec", "end_sec"])
        used = used.filter(self.clip_list.is_used(split))
        names = self.stored_files.take(pc.index_in(rows["recording_id"], value_set=self.files))
        seen = np.zeros(len(rows), bool)
        for values, column in [(names, "file"), (digests, "digest")]:
            if values is not None:
                known = used.filter(used[column].is_valid())
                used_codes, distinct = encode_values(known[column])
                codes = pc.index_in(values, value_set=distinct).fill_null(-1).to_numpy()
                seen |= find_overlaps(rows, codes, known, used_codes)
        return seen


def mark_seen_rows(
    rows: pa.Table, matches: Sequence[RunMatch], readable: np.ndarray | None = None
) -> pa.Table:
    """Fill SEEN_COLUMN by file name, and for the `readable` rows also by their files' digests."""
    if SEEN_COLUMN not in rows.column_names:
        rows = rows.append_column(SEEN_COLUMN, pa.repeat("", len(rows)))
    digests = None
    if matches and readable is not None:
        codes, files = encode_values(pc.if_else(readable, rows["recording_id"], ""))
        if len(files) <= MAX_LOCAL_FILES:  # also if remote: scoring downloads them anyway
            digests = compute_digests(files.to_pylist()).take(codes)
    for split in _CLIP_KINDS:
        for match in matches:
            is_new = match.find_seen(rows, split, digests) & is_in(rows[SEEN_COLUMN], [""])
            rows = set_where(rows, is_new, SEEN_COLUMN, split)
    return rows
