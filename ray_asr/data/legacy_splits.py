"""The split rule of release 0.1.0, only to recover the splits of its runs and studies.

Its results must never change. New runs use `splits.py`.
"""

import hashlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.rows import (
    MALFORMED,
    NO_SPLIT,
    Corpus,
    fold_case,
    is_in,
    is_in_split,
    set_column,
    set_where,
    to_mask,
)
from ray_asr.data.sources import CorpusSources

# What the readers of that release dropped. It counted the rows with any other reader's reason.
_READER_REASONS = [MALFORMED, "in no split", "speaker in dev or test", "sentence in dev or test"]
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_CLIPS = 2000


def _select_groups(groups: pa.ChunkedArray, target: int) -> np.ndarray:
    """Select complete groups that total about `target` clips and leave most for training."""
    encoded = pc.dictionary_encode(fold_case(groups).combine_chunks())
    group_ids = encoded.indices.to_numpy()
    sizes = np.bincount(group_ids)
    names = encoded.dictionary.cast(pa.binary()).to_pylist()
    order = np.argsort(np.array([hashlib.blake2s(name).digest()[:8] for name in names], "S8"))
    # Several small groups are more representative than one large group, so try them first.
    for max_size in [target / 3, 1.5 * target]:
        selected, clip_count = [], 0
        for group in order[sizes[order] <= max_size]:
            if clip_count + sizes[group] <= 1.5 * target:
                selected.append(group)
                clip_count += sizes[group]
            if clip_count >= target:
                return np.isin(group_ids, selected)
    if clip_count < target / 2:  # a few speakers with many clips each
        large = [group for group in order if target / 2 <= sizes[group] <= 0.4 * len(group_ids)]
        selected = [min(large, key=lambda group: sizes[group])] if large else []
    return np.isin(group_ids, selected)


def _hold_out_split(rows: pa.Table, mask: np.ndarray, split: str) -> pa.Table:
    """Move about 10% of the rows of `mask` to `split`: by speaker, or else by sentence."""
    mask = mask & to_mask(pc.not_equal(rows["text"], ""))
    if mask.sum() < 2:
        return rows
    target = int(np.clip(round(_HELD_OUT_FRACTION * mask.sum()), 1, _MAX_HELD_OUT_CLIPS))
    candidates = rows.select(["speaker", "text"]).filter(mask)
    speakers = pc.if_else(
        pc.equal(candidates["speaker"], ""), candidates["text"], candidates["speaker"]
    )
    selected = _select_groups(speakers, target)
    if not selected.any():
        selected = _select_groups(candidates["text"], target)
    if not selected.any():
        selected = np.arange(len(candidates)) < target
    moved = np.zeros(len(rows), bool)
    moved[np.flatnonzero(mask)[selected]] = True
    return set_where(rows, moved, "split", split)


def _assign_splits(rows: pa.Table) -> pa.Table:
    """Assign the rows that have no split to dev, test and train."""
    if not is_in_split(rows, NO_SPLIT).any():
        return rows
    for split in ["dev", "test"]:
        rows = _hold_out_split(
            rows, is_in_split(rows, NO_SPLIT) & ~is_in(rows["reason"], _READER_REASONS), split
        )
    return set_where(rows, is_in_split(rows, NO_SPLIT), "split", "train")


def ensure_dev_split(rows: pa.Table, kept: np.ndarray) -> pa.Table:
    """Hold out a dev split from train for each language that has no `kept` dev clip."""
    has_dev = pc.unique(rows["language"].filter(kept & is_in_split(rows, "dev"))).to_pylist()
    for language in pc.unique(rows["language"]).to_pylist():
        if language not in has_dev:
            mask = kept & is_in_split(rows, "train")
            rows = _hold_out_split(rows, mask & is_in(rows["language"], [language]), "dev")
    return rows


def _remove_split(rows: pa.Table, split: str) -> pa.Table:
    if split == "dev" and is_in_split(rows, NO_SPLIT).all():
        return set_column(rows, "split", "train")
    rows = _assign_splits(rows)
    return rows.filter(~is_in_split(rows, split))


def split_sources(sources: CorpusSources) -> Corpus:
    """Split each corpus separately, and concatenate them."""
    corpora, has_dev_table = sources.corpora, "dev" in sources.replacements
    for split, table in sources.replacements.items():
        corpora = [*(replace(c, rows=_remove_split(c.rows, split)) for c in corpora), table]
    merged = Corpus.concatenate(corpora)
    if has_dev_table or is_in_split(merged.rows, "train", NO_SPLIT).any():
        rows = pa.concat_tables([_assign_splits(corpus.rows) for corpus in corpora])
    else:
        rows = _assign_splits(set_column(merged.rows, "split", NO_SPLIT))
    if not has_dev_table:
        rows = ensure_dev_split(rows, ~is_in(rows["reason"], _READER_REASONS))
    return replace(merged, rows=rows)
