"""Load one split of a corpus for scoring, without the clips that the model's run used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.config.evaluate import SampleSettings
from ray_asr.data import filter_stages, legacy_splits
from ray_asr.data.clip_list import ClipList
from ray_asr.data.manifest import Manifest, format_counts
from ray_asr.data.rows import (
    MANIFEST_COLUMNS,
    NO_SPEECH_CUE,
    NO_SPLIT,
    SPLITS,
    Corpus,
    count_values,
    is_in,
    is_in_split,
    is_kept,
    set_column,
    set_where,
    to_mask,
)
from ray_asr.data.seen_clips import (
    SEEN_COLUMN,
    RunMatch,
    count_seen_clips,
    format_seen_counts,
    mark_seen_rows,
)
from ray_asr.data.sources import read_sources
from ray_asr.data.splits import assign_splits, lacks_train_split
from ray_asr.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class EvaluationSplit:
    clips: pa.Table  # MANIFEST_COLUMNS and SEEN_COLUMN
    excluded_counts: dict[str, int]  # of the run's own clips, by the split that it used them in
    is_listed: bool  # whether the corpus itself lists the split


def _apply_run_splits(
    rows: pa.Table, matches: Sequence[RunMatch], split: str, settings: DataSettings
) -> pa.Table:
    """Give each row of a run that run's split, unless the corpus's own splits decide."""
    listed = pc.unique(rows["split"])
    was_resplit = split != "test" and lacks_train_split(rows, settings)
    is_unsplit, is_test = is_in_split(rows, NO_SPLIT), is_in_split(rows, "test")
    is_named = is_in_split(rows, "dev") & bool(settings.test_tsv)  # the table is scored whole
    for match in reversed(matches):  # the first run takes precedence
        splits = match.get_splits()
        # A run holds dev out of train if the corpus lists none.
        is_unlisted = ~is_in(splits, listed) & ~is_test
        is_changed = (is_unsplit | is_unlisted | was_resplit) & to_mask(splits.is_valid())
        rows = set_where(rows, is_changed & ~is_named, "split", splits)
    return rows


def _select_split(
    rows: pa.Table, matches: Sequence[RunMatch], split: str, settings: DataSettings
) -> tuple[pa.Table, pa.Table]:
    """Return the rows of `split`, and the rows that only a run's own splits keep out of it."""
    is_unsplit = is_in_split(rows, NO_SPLIT)
    assigned = _apply_run_splits(rows, matches, split, settings)
    other_rows = assigned.filter(is_unsplit & is_in_split(assigned, "train", "dev"))
    assigned, rule = assign_splits(assigned, settings)
    # A table that is passed as --test-tsv is evaluated, unless there is a test split.
    uses_dev = settings.test_tsv and not is_in_split(assigned, split).any()
    selected = assigned.filter(is_in_split(assigned, "dev" if uses_dev else split))
    if not len(selected) and not (split == "test" and len(other_rows)):
        choices = ", ".join([*count_values(assigned["split"]), "all"])
        raise UserError(f"The corpus has no {split} split. Set --split to one of: {choices}.")
    if is_unsplit.any() and len(selected) and not uses_dev:
        origin = "as in the run" if len(other_rows) else rule
        log_info(
            f"The corpus has no splits: using the {len(selected):,} clips of {split} ({origin}). "
            "--split all scores every clip" + " that the run did not use" * bool(matches) + "."
        )
    return selected, other_rows


def _check_runs_known(matches: Sequence[RunMatch], has_listed_test: bool) -> None:
    for match in matches:
        if match.clip_list.is_complete:
            continue
        cause = "The run stores no clip list, and its corpus is missing or has changed"
        if (match.indices >= 0).any() and not has_listed_test:
            raise UserError(
                f"{cause}, so its training clips can't be identified. --data contains its "
                "validation clips, so it probably contains those too. Restore the corpus that "
                "the run's config.yaml names, or pass other --data."
            )
        log_warning(f"{cause}, so only its validation clips can be left out.")


def _apply_filters(
    rows: pa.Table,
    corpus: Corpus,
    settings: DataSettings,
    vocabulary: Vocabulary | None,
    matches: Sequence[RunMatch],
    sample: SampleSettings | None,
) -> tuple[pa.Table, pa.Table]:
    """Return the checked rows, and the rows outside `sample`, whose audio is never opened.

    Filters that only protect training apply only at non-default values.
    """
    lenient = {"min_duration": 0.0, "max_chars_per_sec": math.inf}
    defaults = DataSettings.model_fields
    unchanged = {k: v for k, v in lenient.items() if getattr(settings, k) == defaults[k].default}
    settings = settings.model_copy(update=unchanged)
    rows = filter_stages.map_languages(rows, settings, vocabulary, needs_language=True)
    rows = filter_stages.apply_metadata_filters(rows, settings, vocabulary, training=False)

    def check_audio(part: pa.Table) -> pa.Table:
        part = filter_stages.check_audio_files(part, corpus, settings)
        part = filter_stages.apply_duration_filters(part, settings)
        return mark_seen_rows(part, matches, readable=is_kept(part))

    candidates = np.flatnonzero(is_kept(rows))
    if not sample or len(candidates) <= (sample.max_clips or math.inf):
        return check_audio(rows), rows[:0]
    order = candidates[np.random.default_rng(sample.seed).permutation(len(candidates))]
    parts, checked_count, missing_count = [], 0, sample.max_clips or 0
    while missing_count and checked_count < len(order):
        # Larger steps bound the number of rounds if most files are unreadable.
        part = check_audio(
            rows.take(order[checked_count:][: max(missing_count, checked_count // 8)])
        )
        is_usable = is_kept(part) & (is_in(part[SEEN_COLUMN], [""]) | ~is_in_split(part, "test"))
        parts.append(part[: int(np.searchsorted(is_usable.cumsum(), missing_count)) + 1])
        checked_count += len(parts[-1])
        missing_count -= min(int(is_usable.sum()), missing_count)
    checked = pa.concat_tables(parts).take(np.argsort(order[:checked_count]))
    return checked, rows.take(np.setdiff1d(np.arange(len(rows)), order[:checked_count]))


def _exclude_seen_rows(rows: pa.Table, excluded: list[pa.Table]) -> pa.Table:
    """Move the seen rows to `excluded`. Raises UserError if no row is left."""
    is_unseen = is_in(rows[SEEN_COLUMN], [""])
    excluded.append(rows.select([SEEN_COLUMN]).filter(~is_unseen))
    counts = format_seen_counts(count_seen_clips(pa.concat_tables(excluded)))
    if counts and not is_unseen.any():
        raise UserError(
            f"No clip is left for a test result after leaving out the run's own {counts}. Pass "
            "other --data. To score those clips, pass --split dev or --split train, with the "
            "run's --test-tsv and --train-tsv if it had any."
        )
    return rows.filter(is_unseen)


def _check_clips(rows: pa.Table, unchecked: pa.Table, split: str, settings: DataSettings) -> None:
    scored = rows.filter(is_kept(rows))
    rows = pa.concat_tables([rows, unchecked], promote_options="permissive")
    manifest = Manifest.from_rows(rows, "")
    manifest.check_usable([split], settings.max_bad_share)
    if len(dropped := manifest.dropped.filter(~is_in(manifest.dropped["reason"], [NO_SPEECH_CUE]))):
        reasons, example = format_counts(dropped["reason"]), dropped["path"][0]
        summary = f"Scoring {len(scored):,} of {len(rows):,} clips"
        log_warning(f"{summary}. Dropped: {reasons}, such as {example}.")
    if count := is_in(scored["text"], [""]).sum():
        log_warning(f"{count:,} clips have an empty reference, so each output word is an error.")


def load_split(
    settings: DataSettings,
    split: str,
    vocabulary: Vocabulary | None = None,
    clip_lists: Sequence[ClipList] = (),
    use_legacy_splits: bool = False,
    sample: SampleSettings | None = None,
) -> EvaluationSplit:
    """Load one split, or with "all" every clip, whose split is then `test`. Drops are logged.

    `clip_lists` are those of the runs that trained the models. Their train and dev clips are
    excluded from "test" and "all", and marked in SEEN_COLUMN of the other splits.
    """
    sources = read_sources(settings, use_legacy_splits, SPLITS if split == "all" else [split])
    corpus = legacy_splits.split_sources(sources) if use_legacy_splits else sources.merge()
    rows = filter_stages.apply_conflict_filter(corpus.rows, settings)
    matches = [RunMatch.compute(clip_list, rows) for clip_list in clip_lists]
    is_test, other_rows = split in ("test", "all"), rows.slice(0, 0)
    is_listed = split != "all" and not is_in_split(rows, NO_SPLIT).any()
    if is_test:
        _check_runs_known(matches, is_listed)
    if split != "all":
        rows, other_rows = _select_split(rows, matches, split, settings)
    split = "test" if is_test else split
    rows = mark_seen_rows(set_column(rows, "split", split), matches)
    excluded = [mark_seen_rows(other_rows if is_test else rows[:0], matches).select([SEEN_COLUMN])]
    # Exclude by name first, so that those files are not extracted or opened.
    rows = _exclude_seen_rows(rows, excluded) if is_test else rows
    rows, unchecked = _apply_filters(rows, corpus, settings, vocabulary, matches, sample)
    rows = _exclude_seen_rows(rows, excluded) if is_test else rows
    _check_clips(rows, unchecked, split, settings)
    counts = count_seen_clips(pa.concat_tables(excluded))
    if summary := format_seen_counts(counts):
        log_info(f"Leaving out the run's own {summary}.")
    return EvaluationSplit(
        rows.select([*MANIFEST_COLUMNS, SEEN_COLUMN]).filter(is_kept(rows)), counts, is_listed
    )
