"""Filters that drop clips by their metadata, without reading audio."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data.duplicates import find_transcribed
from ray_asr.data.keys import count_previous, encode_values
from ray_asr.data.non_speech import find_non_speech, has_empty_text
from ray_asr.data.rows import count_values, drop_rows, is_in, is_in_split, is_kept, to_mask
from ray_asr.text.vocabulary import Vocabulary

_TOKENIZER_BATCH_SIZE = 20_000


def _normalize_label(label: str) -> str:
    """Remove case and diacritics."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label.casefold())).strip()


def filter_speaker_traits(rows: pa.Table, settings: DataSettings) -> pa.Table:
    for name in ["accent", "age", "gender"]:
        labels = count_values(rows[name]) if getattr(settings, name) else {}
        selected = []
        for word in getattr(settings, name):
            word_prefix = re.compile(rf"(?<![^\W_]){re.escape(_normalize_label(word))}")
            matching = [label for label in labels if word_prefix.search(_normalize_label(label))]
            if not matching:
                examples = "; ".join([label for label in labels if label][:12]) or "none"
                raise UserError(f"No clip matches --{name} {word}. The corpus has: {examples}.")
            selected += matching
        if selected:
            is_selected = is_in(rows[name], selected) | find_non_speech(rows, settings)
            rows = drop_rows(rows, ~is_selected, f"other {name}")
    return rows


def filter_votes(rows: pa.Table, settings: DataSettings, drop_outvoted: bool) -> pa.Table:
    """Drop clips by their vote counts. Clips with null counts are kept."""
    up, down = rows["up_votes"], rows["down_votes"]
    rows = drop_rows(rows, pc.less(up, settings.min_up_votes), "too few up votes")
    if settings.max_down_votes is not None:
        return drop_rows(rows, pc.greater(down, settings.max_down_votes), "voted down")
    return drop_rows(rows, pc.greater(down, up), "voted down") if drop_outvoted else rows


def filter_empty_text(rows: pa.Table, settings: DataSettings) -> pa.Table:
    """Non-speech is kept only in train, and only if no other row transcribes its audio."""
    is_usable = to_mask(pc.match_substring_regex(rows["text"], r"[\pL\pN]"))
    if (non_speech := find_non_speech(rows, settings)).any():
        non_speech = non_speech & is_in_split(rows, "train")
        is_usable = is_usable | (non_speech & ~find_transcribed(rows, non_speech))
    return drop_rows(rows, ~is_usable, "empty text")


def filter_token_count(rows: pa.Table, vocabulary: Vocabulary, limit: int) -> pa.Table:
    # A token is at least a byte, so few texts need the tokenizer. The leading space is a byte too.
    is_long = to_mask(pc.greater_equal(pc.binary_length(rows["text"]), limit))
    indices = np.flatnonzero(is_long & is_kept(rows))
    too_many = np.zeros(len(rows), bool)
    for start in range(0, len(indices), _TOKENIZER_BATCH_SIZE):
        chunk = indices[start : start + _TOKENIZER_BATCH_SIZE]
        encoded = vocabulary.encode(rows["text"].take(chunk).to_pylist())
        too_many[chunk] = [len(tokens) > limit for tokens in encoded]
    return drop_rows(rows, too_many, "too many tokens")


def filter_duration(rows: pa.Table, settings: DataSettings) -> pa.Table:
    rows = drop_rows(rows, pc.greater(rows["duration"], settings.max_duration), "too long")
    return drop_rows(rows, pc.less(rows["duration"], settings.min_duration), "too short")


def filter_speaking_rate(rows: pa.Table, settings: DataSettings) -> pa.Table:
    min_rate, max_rate = settings.min_chars_per_sec, settings.max_chars_per_sec
    rate = pc.divide(pc.utf8_length(rows["text"]).cast(pa.float64()), rows["duration"])
    rows = drop_rows(rows, pc.greater(rate, max_rate), "text too long for the audio")
    is_too_short = to_mask(pc.less(rate, min_rate)) & ~find_non_speech(rows, settings)
    return drop_rows(rows, is_too_short, "text too short for the audio")


def filter_repeated_sentences(rows: pa.Table, max_per_sentence: int) -> pa.Table:
    repeated = is_in_split(rows, "train") & is_kept(rows) & ~has_empty_text(rows)
    codes = encode_values(pc.utf8_lower(rows["text"].filter(repeated)))[0]
    repeated[repeated.copy()] = count_previous(codes) >= max_per_sentence
    return drop_rows(rows, repeated, "repeated sentence")
