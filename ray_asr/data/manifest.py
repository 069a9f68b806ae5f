"""The manifest: which clips a job uses, in which split, and why the rest were dropped."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.audio.errors import AUDIO_ERRORS, MISSING
from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.spreadsheet import format_csv
from ray_asr.config.data import DataSettings
from ray_asr.data import filter_stages, non_speech
from ray_asr.data.clip_list import ClipList
from ray_asr.data.duplicates import CONFLICT, filter_leaks
from ray_asr.data.durations import DurationReader
from ray_asr.data.rows import (
    DROPPED_COLUMNS,
    INVALID_TEXT,
    MALFORMED,
    MANIFEST_COLUMNS,
    MISENCODED_TEXT,
    NEEDS_PROCESSING,
    SPLITS,
    Corpus,
    TableSummary,
    count_values,
    is_in,
    is_in_split,
    is_kept,
    split_paths,
)
from ray_asr.data.sources import read_sources
from ray_asr.data.splits import assign_splits, discard_splits, ensure_dev_split, lacks_train_split
from ray_asr.text.vocabulary import Vocabulary

# Errors in the corpus. Every other drop reason comes from a filter.
_ERRORS = [*AUDIO_ERRORS, MALFORMED, CONFLICT, INVALID_TEXT, MISENCODED_TEXT, NEEDS_PROCESSING]
_HINTS = {
    INVALID_TEXT: "Put a transcript in each text cell.",
    MISENCODED_TEXT: "Save the table again from its source, as UTF-8.",
    NEEDS_PROCESSING: "Commands in a corpus are never run: write their output to audio files.",
    CONFLICT: "List each clip with one text. For segments, name the times start and end.",
    MISSING: "If the audio is in another directory, pass it as --clips-dir.",
    MALFORMED: "Give each row a path, and quote text that contains the delimiter.",
}


def _compute_digest(column: pa.ChunkedArray) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(column), 100_000):
        values = column.slice(start, 100_000).combine_chunks()
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\n")
        digest.update(joined[0].as_buffer())
    return digest.hexdigest()[:16]


def format_counts(reasons: pa.ChunkedArray) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in count_values(reasons).items())


@dataclass(frozen=True)
class Manifest:
    clips: pa.Table  # MANIFEST_COLUMNS, in the corpus's own order
    dropped: pa.Table  # DROPPED_COLUMNS
    language: str  # the most frequent one
    split_rule: str  # such as "dev and test held out by speaker"
    unused: pa.Table  # the dropped rows and those of splits that were not requested
    tables: Sequence[TableSummary] = ()
    ignored: Mapping[str, str] = field(default_factory=dict)  # the reason for each unread table

    @classmethod
    def from_rows(cls, rows: pa.Table, split_rule: str, splits: Sequence[str] = SPLITS) -> Manifest:
        used = is_kept(rows) & is_in_split(rows, *splits)
        clips = rows.select(MANIFEST_COLUMNS)
        clips = clips if used.all() else clips.filter(used)
        unused = rows.select([*MANIFEST_COLUMNS, "reason"]).filter(~used)
        dropped = unused.select(DROPPED_COLUMNS)
        if not (is_requested := is_in_split(unused, *splits)).all():
            dropped = dropped.filter(is_requested)
        language = next(iter(count_values((clips if len(clips) else rows)["language"])), "")
        return cls(clips, dropped, language, split_rule, unused)

    def add_sources(self, corpus: Corpus) -> Manifest:
        return replace(self, tables=corpus.tables, ignored=corpus.ignored)

    def get_split(self, name: str) -> pa.Table:
        return self.clips.filter(pc.equal(self.clips["split"], name))

    def make_clip_list(self) -> ClipList:
        clips = self.clips.append_column("reason", pa.nulls(len(self.clips), pa.string()))
        return ClipList.from_rows(pa.concat_tables([clips, self.unused]), self.split_rule)

    def compute_fingerprint(self) -> dict[str, str | int | float]:
        """Compute values that change with the train or dev clips, but not with their directory."""
        fingerprint: dict[str, str | int | float] = {}
        for name in ["train", "dev"]:
            clips = self.clips.select(MANIFEST_COLUMNS[:5]).filter(is_in_split(self.clips, name))
            milliseconds = pc.round(pc.multiply(clips["duration"], 1000)).cast(pa.int64())
            fingerprint |= {
                f"{name} clips": len(clips),
                f"{name} hours": round((pc.sum(milliseconds).as_py() or 0) / 3.6e6, 3),
                f"{name} languages": " ".join(sorted(count_values(clips["language"]))),
                f"{name} file names": _compute_digest(split_paths(clips["path"])[1]),
                f"{name} texts": _compute_digest(clips["text"]),
                f"{name} durations": _compute_digest(milliseconds.cast(pa.string())),
            }
        return fingerprint

    def format_dropped_csv(self) -> str:
        batches = self.dropped.to_batches(50_000)
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        return format_csv(DROPPED_COLUMNS, rows)

    def check_usable(self, splits: Collection[str], max_bad_share: float) -> None:
        """Reject a corpus that exceeds `max_bad_share`, or has no clip in one of `splits`."""
        bad = self.dropped.filter(is_in(self.dropped["reason"], _ERRORS))
        if len(bad) > max_bad_share * (total := len(bad) + len(self.clips)):
            example = bad["path"][0].as_py() or bad["text"][0].as_py()
            hint = _HINTS.get(next(iter(count_values(bad["reason"]))), "Download the audio again.")
            raise UserError(
                f"{len(bad):,} of {total:,} clips can't be used ({format_counts(bad['reason'])}), "
                f"such as {example}. {hint} "
                f"To continue without them, raise --max-bad-share from {max_bad_share:g}."
            )
        for name in splits:
            if is_in_split(self.clips, name).any():
                continue
            if len(reasons := self.dropped["reason"].filter(is_in_split(self.dropped, name))):
                raise UserError(
                    f"Every clip of the {name} split was dropped: {format_counts(reasons)}. "
                    "Relax the filters; `ray-asr inspect` shows what each one drops. For "
                    "recordings over 30 s, `ray-asr align` gives the text its times."
                )
            raise UserError(f"The corpus has too few clips for a {name} split. Add more.")


def build_unchecked_manifest(
    settings: DataSettings,
    vocabulary: Vocabulary | None = None,
    splits: Sequence[str] = SPLITS,
    duration_reader: DurationReader | None = None,
    needs_language: bool = True,
) -> Manifest:
    """Build the training manifest without `check_usable`."""
    corpus = read_sources(settings, splits={"train", *splits}).merge()
    if lacks_train_split(rows := corpus.rows, settings):
        log_warning("The corpus has no train split, so it is re-split with most clips in train.")
        rows = discard_splits(rows)
    # Splits are assigned before the filters, so that a filter's setting does not change them.
    rows, rule = assign_splits(non_speech.mark_trainable(rows, settings), settings)
    rows = filter_stages.apply_conflict_filter(non_speech.move_to_train(rows), settings)
    rows = filter_stages.map_languages(rows, settings, vocabulary, needs_language)
    rows = filter_stages.apply_metadata_filters(rows, settings, vocabulary, training=True)
    skipped = ~is_in_split(rows, "train", *splits)
    rows = filter_stages.check_audio_files(rows, corpus, settings, duration_reader, skipped)
    rows = filter_stages.apply_duration_filters(rows, settings)
    # If the filters empty dev, as a rare accent does, a new dev split is held out from train.
    rows, rule = ensure_dev_split(rows, rule, settings)
    rows = filter_leaks(non_speech.move_to_train(rows))
    return Manifest.from_rows(rows, str(rule), splits).add_sources(corpus)


def build_manifest(
    settings: DataSettings,
    vocabulary: Vocabulary | None = None,
    *,
    splits: Sequence[str] = SPLITS,
    duration_reader: DurationReader | None = None,
) -> Manifest:
    """Read, split and filter a corpus for training. Only the test split may be empty."""
    manifest = build_unchecked_manifest(settings, vocabulary, splits, duration_reader)
    # Parsing a large table leaves a gigabyte in Arrow's memory pool. Release it for training.
    pa.default_memory_pool().release_unused()
    required = [name for name in splits if name != "test"] or splits
    manifest.check_usable(required, settings.max_bad_share)
    if settings.keep_empty_text and non_speech.has_empty_text(manifest.get_split("train")).all():
        raise UserError("Every training clip has an empty text. Add transcribed speech to --data.")
    return manifest
