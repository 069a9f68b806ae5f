"""The corpora of --val-data: reading them, and keeping their audio apart from the train split."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data import filter_stages
from ray_asr.data.duplicates import find_shared_audio
from ray_asr.data.manifest import Manifest, format_counts
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.discovery import read_corpus
from ray_asr.data.rows import is_in_split, is_kept, map_distinct, scatter_column, set_column
from ray_asr.text import languages
from ray_asr.text.vocabulary import Vocabulary

HELD_OUT = "also in --val-data"
# The other settings select the training clips, or locate the files of --data.
_INHERITED_SETTINGS = {"audio_column", "text_column", "max_bad_share"}


def _set_languages(rows: pa.Table, name: str, default: str, supported: Collection[str]) -> pa.Table:
    """`default` applies only to the rows that have no language that the model supports."""

    def resolve_language(locale: str) -> str:
        code = languages.to_whisper_code(locale)
        if code in supported or (code and len(supported) == 1):
            return code
        if not default:
            raise UserError(
                "It has no language that the model supports. Use a language code as its NAME, "
                "as in en=PATH, or add a language column."
            )
        log_info(f"Clips of {name} in {locale or 'no stated language'} are scored as {default}.")
        return default

    codes = map_distinct(rows["language"].filter(kept := is_kept(rows)), resolve_language)
    languages.check_languages_supported(codes.unique().to_pylist(), supported)
    return scatter_column(rows, kept, "language", pa.chunked_array(codes))


def read_validation_set(
    name: str, source: str, run_settings: DataSettings, language: str, vocabulary: Vocabulary
) -> pa.Table:
    """Return the usable clips of the dev split of `source`, or of all of it if it has none.

    Clips without a language get `name` if that is a locale, and otherwise `language`.
    """
    locale = languages.parse_locale(name)
    inherited = run_settings.model_dump(include=_INHERITED_SETTINGS)
    settings = DataSettings(data=[source], language=locale or None, **inherited)
    corpus = read_corpus(source, ReadContext(settings, ["dev"]))
    if not len(rows := corpus.rows):
        raise UserError("It lists no clips.")
    rows = rows.filter(is_dev) if (is_dev := is_in_split(rows, "dev")).any() else rows
    rows = set_column(set_column(rows, "split", "dev"), "corpus", name)
    rows = filter_stages.apply_conflict_filter(rows, settings)
    rows = filter_stages.apply_metadata_filters(rows, settings, vocabulary, training=True)
    default = languages.to_whisper_code(locale or language)
    rows = _set_languages(rows, name, default, filter_stages.get_supported_languages(vocabulary))
    rows = filter_stages.check_audio_files(rows, corpus, settings)
    manifest = Manifest.from_rows(filter_stages.apply_duration_filters(rows, settings), "")
    manifest.check_usable(["dev"], settings.max_bad_share)
    if len(manifest.dropped):
        log_warning(f"Dropped from {name}: {format_counts(manifest.dropped['reason'])}.")
    return manifest.clips


def drop_held_out_clips(manifest: Manifest, held_out: pa.Table) -> Manifest:
    """Drop the train clips whose audio is also in `held_out`."""
    clips, is_train = manifest.clips, is_in_split(manifest.clips, "train")
    is_shared = np.zeros(len(clips), bool)
    is_shared[is_train] = find_shared_audio(clips.filter(is_train), held_out)[0]
    if not is_shared.any():
        return manifest
    if np.array_equal(is_shared, is_train):
        raise UserError(
            "--val-data contains every training clip. Pass other audio, or only a dev table."
        )
    log_warning(f"{is_shared.sum():,} training clips are {HELD_OUT}, so they are not trained on.")
    dropped = clips.filter(is_shared)
    dropped = dropped.append_column("reason", pa.repeat(HELD_OUT, len(dropped)))
    return replace(
        manifest,
        clips=clips.filter(~is_shared),
        dropped=pa.concat_tables([manifest.dropped, dropped.select(manifest.dropped.column_names)]),
        unused=pa.concat_tables([manifest.unused, dropped]),
    )
