"""The manifest of a resumed run: its stored clip list, located in the corpus as it is now."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.config.data import DataSettings
from ray_asr.data import filter_stages
from ray_asr.data.clip_list import ClipList, compute_row_digests, match_rows
from ray_asr.data.keys import get_common_directory
from ray_asr.data.manifest import Manifest
from ray_asr.data.non_speech import has_empty_text
from ray_asr.data.rows import (
    NO_SPLIT,
    SCHEMA,
    count_values,
    drop_rows,
    is_in,
    is_in_split,
    is_kept,
    make_rows,
    set_column,
    set_excerpts,
    set_where,
    to_mask,
)
from ray_asr.data.sampler import RemovedClip, RemovedClips
from ray_asr.data.sources import name_sources, read_sources
from ray_asr.text.vocabulary import Vocabulary

_UNLISTED, _ADDED = "no longer in the corpus", "added after the run began"
_EXCLUDED = "dropped after the run began"
_DURATION_TOLERANCE_SEC = 0.25


@dataclass(frozen=True)
class RestoredManifest:
    """The tables have the manifest's columns and `reason`."""

    manifest: Manifest
    removed: RemovedClips
    used_count: int  # the train and dev clips in the list
    lost: pa.Table  # those that can't be used any more
    edited: pa.Table  # those with another text or language
    replaced: pa.Table  # those with other audio
    added: pa.Table  # rows that are not in the list
    corpus_names: list[str]  # the run's name for each source, which may have been renamed


def _locate_stored_rows(stored: pa.Table, rows: pa.Table, matches: np.ndarray) -> pa.Table:
    """Return a corpus row for each stored row. Those that the corpus lacks are dropped rows."""
    if np.array_equal(matches, np.arange(len(rows))):
        return rows
    found, absent = matches >= 0, stored.filter(matches < 0)
    directory = get_common_directory(rows["recording_id"])
    paths = pc.binary_join_element_wise(directory, absent["file"], "")
    columns = {name: absent[name] for name in ["text", "language", "speaker"]}
    absent_rows = make_rows(columns | {"path": paths, "reason": _UNLISTED})
    absent_rows = set_excerpts(absent_rows, absent["start_sec"], absent["end_sec"])
    indices = np.where(found, matches, len(rows) + np.cumsum(~found) - 1)
    return pa.concat_tables([rows, absent_rows]).take(indices)


def _restore_corpus_names(
    rows: pa.Table, stored: pa.Table, names: list[str]
) -> tuple[pa.Table, list[str]]:
    """Give `rows` their stored corpus, and map each of `names` to that of most of its rows."""
    current = rows["corpus"]
    # A list of an earlier release has no names. Its unlisted rows join the preceding row's corpus.
    filled = pc.fill_null_forward(pc.if_else(pc.equal(current, ""), None, current))
    filled = pc.fill_null_backward(filled).fill_null("")
    restored = pc.if_else(pc.equal(stored["corpus"], ""), filled, stored["corpus"])
    names = [next(iter(count_values(restored.filter(is_in(current, [n])))), n) for n in names]
    return set_column(rows, "corpus", restored), names


def _find_replaced_audio(clips: ClipList, rows: pa.Table) -> np.ndarray:
    digests = compute_row_digests(rows, np.flatnonzero(clips.has_digest() & is_kept(rows)))
    difference = pc.abs(pc.subtract(rows["duration"], clips.rows["duration"]))
    differs = pc.not_equal(digests, clips.rows["digest"])
    return to_mask(pc.coalesce(differs, pc.greater(difference, _DURATION_TOLERANCE_SEC)))


def restore_manifest(
    clips: ClipList, settings: DataSettings, vocabulary: Vocabulary | None
) -> RestoredManifest:
    """The filters are not applied again. Only faults of the corpus remove a clip."""
    splits, stored = ["train", "dev"], clips.rows
    corpus = read_sources(settings, clips.is_legacy, splits).merge()
    current = filter_stages.apply_conflict_filter(corpus.rows, settings).select(SCHEMA.names)
    matches = match_rows(stored, current)
    is_added = is_kept(current) & ~is_in_split(current, "test")
    is_added &= ~(is_in_split(current, NO_SPLIT) & bool(settings.train_tsv))
    is_added[matches[matches >= 0]] = False
    added = drop_rows(current, is_added, _ADDED).filter(is_added)

    is_used = clips.is_used("train", "dev") & to_mask(stored["duration"].is_valid())
    rows = set_column(_locate_stored_rows(stored, current, matches), "split", stored["split"])
    rows, corpus_names = _restore_corpus_names(rows, stored, name_sources(settings))
    reasons = pc.coalesce(stored["reason"], rows["reason"], _EXCLUDED)
    rows = set_where(rows, ~is_used, "reason", reasons)
    rows = filter_stages.map_languages(rows, settings, vocabulary, needs_language=True)
    rows = set_where(rows, has_empty_text(stored), "language", stored["language"])
    is_edited = is_kept(rows) & to_mask(
        pc.or_(*(pc.not_equal(rows[name], stored[name]) for name in ["text", "language"]))
    )
    # With the stored durations, a large corpus's files are not opened again.
    rows = set_column(rows, "duration", pc.coalesce(rows["duration"], stored["duration"]))
    rows = filter_stages.check_audio_files(rows, corpus, settings)
    is_lost = is_used & ~is_kept(rows)
    lost, replaced = (
        rows.filter(is_lost),
        rows.filter(_find_replaced_audio(clips, rows) & is_kept(rows)),
    )

    rows = set_column(rows, "duration", stored["duration"])
    rows = set_column(rows, "language", stored["language"])
    is_train = is_used & is_in_split(rows, "train")
    removed_indices = np.flatnonzero(is_lost[is_train]).tolist()
    removed_rows = rows.select(["duration", "corpus"]).filter(is_lost & is_train).to_pylist()
    removed_clips = [RemovedClip(row["duration"], row["corpus"]) for row in removed_rows]
    # Validation skips unreadable clips. Their rows stay, so that its sample stays the same.
    rows = set_where(rows, is_lost & ~is_train, "reason", pa.scalar(None, pa.string()))
    added = set_where(added, is_in_split(added, NO_SPLIT), "split", "train")
    manifest = Manifest.from_rows(
        pa.concat_tables([rows, added]), clips.split_rule, splits
    ).add_sources(corpus)
    removed = dict(zip(removed_indices, removed_clips, strict=True))
    edited, used_count = rows.filter(is_edited), int(is_used.sum())
    return RestoredManifest(
        manifest, removed, used_count, lost, edited, replaced, added, corpus_names
    )
