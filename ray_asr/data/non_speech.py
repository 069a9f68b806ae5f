"""Rows with an empty text, which --keep-empty-text keeps in train as non-speech examples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.config.data import DataSettings
from ray_asr.data.rows import NO_SPLIT, count_values, is_in, is_in_split, is_kept, set_where

_TRAINABLE = "is_trainable_non_speech"


def has_empty_text(rows: pa.Table) -> np.ndarray:
    return is_in(rows["text"], [""])


def find_non_speech(rows: pa.Table, settings: DataSettings) -> np.ndarray:
    """No row is non-speech without --keep-empty-text."""
    return has_empty_text(rows) if settings.keep_empty_text else np.zeros(len(rows), bool)


def mark_trainable(rows: pa.Table, settings: DataSettings) -> pa.Table:
    """Before splits are assigned, mark the non-speech rows that no table lists in dev or test."""
    splits = ["train"] if settings.train_tsv else ["train", NO_SPLIT]
    mask = find_non_speech(rows, settings) & is_in_split(rows, *splits)
    return rows.append_column(_TRAINABLE, pa.array(mask))


def move_to_train(rows: pa.Table) -> pa.Table:
    """Return the marked rows that were held out with their speaker or recording to train."""
    return set_where(rows, rows[_TRAINABLE], "split", "train")


def inherit_language(rows: pa.Table, settings: DataSettings) -> pa.Table:
    """Non-speech adds no language: it takes the most frequent one, unless speech has its own."""
    if not (mask := find_non_speech(rows, settings)).any():
        return rows
    locales = list(count_values(pc.filter(rows["language"], is_kept(rows) & ~mask))) or [""]
    return set_where(rows, mask & ~is_in(rows["language"], locales), "language", locales[0])
