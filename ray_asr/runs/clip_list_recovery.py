"""Rebuild the clip list of a run that has none: one of release 0.1.0, or one that lost the file."""

import csv
import io
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ray_asr.config.data import DataSettings
from ray_asr.data import filter_stages, legacy_splits
from ray_asr.data.clip_list import ClipList, invert_matches, match_rows, take_matches
from ray_asr.data.duplicates import filter_leaks
from ray_asr.data.keys import get_relative_paths
from ray_asr.data.manifest import Manifest, build_manifest
from ray_asr.data.rows import (
    NO_SPLIT,
    SCHEMA,
    is_in,
    is_in_split,
    is_kept,
    make_rows,
    set_where,
)
from ray_asr.data.sources import read_sources
from ray_asr.data.splits import lacks_train_split
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.provenance import LEGACY_SPLIT_VERSION, RunProvenance, describe_corpus_changes
from ray_asr.runs.validation_clips import get_clips_file, read_validation_clips
from ray_asr.text.vocabulary import Vocabulary

_LEGACY_RULE = "as when the run began"
_USED_SPLITS = ("train", "dev")


class CorpusChangedError(Exception):
    """The corpus differs too much from the run's to tell which clips the run used."""

    def __init__(self, changes: list[str]) -> None:
        super().__init__("; ".join(changes))
        self.changes = changes


@dataclass(frozen=True)
class RecoveredClips:
    clip_list: ClipList
    newly_dropped: pa.Table  # the `path` and `reason` of rows that the run used
    changes: list[str]  # from the run's fingerprint


def read_stored_validation_clips(run: RunDirectory) -> pa.Table:
    """Return them as corpus rows. There are none if the run lacks the file."""
    if not get_clips_file(run).exists():
        return SCHEMA.empty_table()
    return make_rows(read_validation_clips(run).to_pydict())


def read_ranked_val_data(run: RunDirectory) -> list[ClipList]:
    """Return a list of the --val-data clips that ranked the run's checkpoints, if there are any."""
    settings = run.read_settings()
    if not (names := [name for name in settings.val_sources if name in settings.rank_weights]):
        return []
    rows = read_stored_validation_clips(run)
    return [ClipList.from_rows(rows.filter(is_in(rows["corpus"], names)), "")]


def _read_dropped_rows(run: RunDirectory) -> pa.Table:
    """Omits duplicates, whose path is also that of a kept row."""
    file = run / "dropped.csv"
    table = csv.DictReader(io.StringIO(file.read_text() if file.exists() else ""))
    rows = [row for row in table if row["reason"] != "duplicate"]
    names = ["split", "path", "text", "reason"]
    return make_rows({name: pa.array([row[name] for row in rows], pa.string()) for name in names})


def _find_rows(stored: pa.Table, rows: pa.Table) -> np.ndarray:
    """Return each row's index in `stored`, or -1. Test rows are not in a run's files."""
    stored = stored.append_column("file", get_relative_paths(stored["recording_id"]))
    inverse = np.full(len(rows), -1)
    for mask in [~is_in_split(rows, "test"), is_in_split(rows, "test")]:
        pending = np.setdiff1d(np.arange(len(stored)), inverse)
        found = invert_matches(match_rows(stored.take(pending), rows.filter(mask)), mask.sum())
        inverse[np.flatnonzero(mask)[found >= 0]] = pending[found[found >= 0]]
    return inverse


def _recover_legacy_clips(
    run: RunDirectory,
    provenance: RunProvenance,
    settings: DataSettings,
    vocabulary: Vocabulary | None,
) -> RecoveredClips:
    sources, validation = read_sources(settings, is_legacy=True), read_stored_validation_clips(run)
    corpus = legacy_splits.split_sources(sources)
    # What the run dropped stays dropped. Any other drop reason is new.
    rows, dropped = corpus.rows, _read_dropped_rows(run)
    dropped_indices = _find_rows(dropped, rows)
    was_dropped = dropped_indices >= 0
    rows = set_where(rows, was_dropped, "reason", take_matches(dropped["reason"], dropped_indices))
    rows = filter_stages.apply_conflict_filter(rows, settings)
    rows = filter_stages.map_languages(rows, settings, vocabulary, needs_language=False)
    rows = filter_stages.apply_metadata_filters(rows, settings, vocabulary, training=True)
    rows = filter_stages.check_audio_files(rows, corpus, settings, None, is_in_split(rows, "test"))
    rows = filter_stages.apply_duration_filters(rows, settings)
    was_kept = ~was_dropped & (rows["reason"].fill_null("").to_numpy() != "duplicate")
    if not settings.test_tsv:
        rows = legacy_splits.ensure_dev_split(rows, was_kept)
    was_used = was_kept & is_in_split(rows, *_USED_SPLITS)
    is_validated = _find_rows(validation, rows) >= 0
    has_same_dev = (is_validated & is_in_split(rows, "dev")).sum() == len(validation) > 0
    rows = filter_leaks(set_where(rows, is_validated, "split", "dev"))
    fingerprint = Manifest.from_rows(rows, "", _USED_SPLITS).compute_fingerprint()
    changes = describe_corpus_changes(provenance.corpus, fingerprint)

    merged = sources.merge().rows
    if is_in_split(merged, NO_SPLIT).any() or lacks_train_split(merged, settings):
        # The rule's result depends on every row, so it is the run's only for the same rows.
        stored_count = sum(provenance.corpus[f"{name} clips"] for name in _USED_SPLITS)
        kept_count = (was_used & is_kept(rows)).sum()
        is_recognized = has_same_dev and kept_count <= stored_count <= was_used.sum()
    else:
        is_recognized = is_validated.sum() > len(validation) / 2
    if changes and not is_recognized:
        raise CorpusChangedError(changes)

    is_new_drop = was_used & ~is_kept(rows)
    newly_dropped = rows.select(["path", "reason"]).filter(is_new_drop)
    # The run has seen these clips, so they stay in its list. Train clips are no longer sampled.
    rows = set_where(rows, is_new_drop, "reason", pa.scalar(None, pa.string()))
    is_removed = is_new_drop & is_in_split(rows, "train")
    rows = set_where(rows, is_removed, "duration", pa.scalar(None, pa.float64()))
    rows = _restore_dev_durations(rows, validation)
    clip_list = replace(ClipList.from_rows(rows, _LEGACY_RULE), is_legacy=True)
    return RecoveredClips(clip_list, newly_dropped, changes)


def _restore_dev_durations(rows: pa.Table, validation: pa.Table) -> pa.Table:
    """A deleted dev clip keeps its row, so that the validation sample stays the same."""
    indices = _find_rows(validation, rows)
    rows = set_where(rows, indices >= 0, "duration", take_matches(validation["duration"], indices))
    is_unknown = is_in_split(rows, "dev") & rows["duration"].is_null().to_numpy()
    return set_where(rows, is_unknown, "duration", 0.0)


def recover_clip_list(
    run: RunDirectory,
    provenance: RunProvenance,
    settings: DataSettings,
    vocabulary: Vocabulary | None = None,
) -> RecoveredClips:
    """Rebuild the list from the corpus of `settings`. Raises CorpusChangedError."""
    if provenance.split_version == LEGACY_SPLIT_VERSION:
        return _recover_legacy_clips(run, provenance, settings, vocabulary)
    manifest = build_manifest(settings, vocabulary, splits=_USED_SPLITS)
    if changes := describe_corpus_changes(provenance.corpus, manifest.compute_fingerprint()):
        raise CorpusChangedError(changes)
    return RecoveredClips(manifest.make_clip_list(), manifest.dropped.slice(0, 0), [])
