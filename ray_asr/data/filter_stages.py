"""The stages that training and evaluation apply to rows: languages, metadata, then audio."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_info
from ray_asr.config.data import DataSettings
from ray_asr.data import filters
from ray_asr.data.duplicates import add_file_codes, filter_conflicts, filter_duplicates
from ray_asr.data.durations import DurationReader, check_audio, read_durations
from ray_asr.data.exclusions import drop_excluded_rows
from ray_asr.data.non_speech import inherit_language
from ray_asr.data.rows import Corpus, is_kept, map_distinct, set_column, set_where
from ray_asr.data.sources import format_sources
from ray_asr.text import languages
from ray_asr.text.vocabulary import Vocabulary


def get_supported_languages(vocabulary: Vocabulary | None) -> Collection[str]:
    return (vocabulary.languages or ["en"]) if vocabulary else languages.WHISPER_LANGUAGES


def map_languages(
    rows: pa.Table, settings: DataSettings, vocabulary: Vocabulary | None, needs_language: bool
) -> pa.Table:
    """Replace each row's locale with Whisper's language code."""
    rows, supported = inherit_language(rows, settings), get_supported_languages(vocabulary)
    locales = pc.unique(rows["language"].filter(is_kept(rows))).to_pylist()
    codes = languages.resolve_languages(locales, settings.language, supported)
    if vocabulary:
        required = [code for code in codes.values() if code or needs_language]
        languages.check_languages_supported(required, supported)
    for locale, code in codes.items():
        if locale and languages.to_whisper_code(locale) != code:
            log_info(f"Clips in {locale} use the language token of {code}.")
    mapped = map_distinct(rows["language"], lambda locale: codes.get(locale, locale))
    return set_column(rows, "language", mapped)


def apply_conflict_filter(rows: pa.Table, settings: DataSettings) -> pa.Table:
    """This stage precedes the other filters, and must see the rows of every split."""
    return filter_conflicts(add_file_codes(rows), separate_dev=bool(settings.test_tsv))


def apply_metadata_filters(
    rows: pa.Table, settings: DataSettings, vocabulary: Vocabulary | None, training: bool
) -> pa.Table:
    """Apply the filters that need no audio. A clip dropped here is never extracted or decoded."""
    rows = filters.filter_speaker_traits(drop_excluded_rows(rows, settings.exclude), settings)
    rows = filters.filter_votes(rows, settings, drop_outvoted=training)
    if training:
        rows = filters.filter_empty_text(rows, settings)
    if vocabulary and (training or settings.max_tokens):
        limit = min(settings.max_tokens or vocabulary.max_text_tokens, vocabulary.max_text_tokens)
        rows = filters.filter_token_count(rows, vocabulary, limit)
    rows = filter_duplicates(filters.filter_duration(rows, settings))
    if settings.max_per_sentence:
        rows = filters.filter_repeated_sentences(rows, settings.max_per_sentence)
    return rows


def check_audio_files(
    rows: pa.Table,
    corpus: Corpus,
    settings: DataSettings,
    reader: DurationReader | None = None,
    skipped: np.ndarray | None = None,
) -> pa.Table:
    """Extract the kept rows' audio, and check it and measure it unless the row is `skipped`."""
    if corpus.unpack:
        corpus.unpack(rows["recording_id"].filter(is_kept(rows)).to_pylist())
    skipped = np.zeros(len(rows), bool) if skipped is None else skipped
    checked = set_where(rows, skipped, "reason", "skipped")
    checked = check_audio(checked, reader or read_durations, format_sources(settings))
    return set_where(checked, skipped, "reason", rows["reason"])


def apply_duration_filters(rows: pa.Table, settings: DataSettings) -> pa.Table:
    return filters.filter_speaking_rate(filters.filter_duration(rows, settings), settings)
