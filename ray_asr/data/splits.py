"""Hold out dev and test splits where the corpora list none. docs/splits.md states the rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_warning
from ray_asr.config.data import DataSettings
from ray_asr.data import split_groups
from ray_asr.data.keys import encode_values
from ray_asr.data.rows import (
    NO_SPLIT,
    SPLITS,
    is_in,
    is_in_split,
    is_kept,
    set_column,
    set_where,
    to_mask,
)
from ray_asr.data.split_groups import GROUP_COLUMNS, Groups
from ray_asr.text.languages import WHISPER_LANGUAGES, resolve_languages

_TRAIN, _DEV, _TEST = range(3)  # indices into SPLITS
_BAND_WIDTH = 0.1  # of group positions: dev has [0, 0.1) and test has [0.1, 0.2)
_MAX_CLIPS = 2000
_MIN_FRACTION, _MAX_FRACTION = 0.02, 0.3
_MIN_CLIPS_LIMIT = 100  # a split of this size is large enough, even below _MIN_FRACTION
# From the strictest to the weakest separation. The first one that has enough groups is used.
_GROUPINGS = [
    split_groups.group_by_linked_speakers,
    split_groups.group_by_speaker,
    split_groups.group_by_recording,
    split_groups.group_by_time_range,
    split_groups.group_by_clip,
]
_UNITS = ["speaker", "recording", "time range", "sentence", "clip"]


@dataclass(frozen=True)
class SplitRule:
    """How the rows got their splits."""

    has_listed_splits: bool = False
    held_out: frozenset[str] = frozenset()  # the splits that were held out
    units: frozenset[str] = frozenset()  # of the groups that were held out

    def add(self, splits: np.ndarray, units: frozenset[str]) -> SplitRule:
        names = {SPLITS[index] for index in (_DEV, _TEST) if (splits == index).any()}
        return SplitRule(self.has_listed_splits, self.held_out | names, self.units | units)

    def __str__(self) -> str:
        if not self.held_out:
            return "as the corpus lists them" if self.has_listed_splits else "none held out"
        units = " and ".join(unit for unit in _UNITS if unit in self.units)
        rule = f"{' and '.join(sorted(self.held_out))} held out by {units}"
        return f"as the corpus lists them, and {rule}" if self.has_listed_splits else rule


def _select_groups(positions: np.ndarray, sizes: np.ndarray, splits: Sequence[int]) -> np.ndarray:
    """Return each group's split. Raises LookupError if the groups can't fill `splits`."""
    max_size = max(1, _MAX_FRACTION * sizes.sum())
    min_size = min(_MIN_FRACTION * sizes.sum(), _MIN_CLIPS_LIMIT)
    eligible = np.flatnonzero((sizes > 0) & (sizes <= max_size))
    order = eligible[np.lexsort([positions[eligible], sizes[eligible] > _MAX_CLIPS])]
    selection = np.full(len(sizes), _TRAIN)
    for band, split in enumerate(splits):
        members = order[(positions[order] // _BAND_WIDTH == band) & (sizes[order] <= _MAX_CLIPS)]
        totals = np.cumsum(sizes[members])
        selection[members[(totals - sizes[members] < _MAX_CLIPS) & (totals <= max_size)]] = split
    if all(sizes[selection == split].sum() >= min_size for split in splits):
        return selection
    # Fill each split up to `min_size`. Groups that are already held out come first, because
    # they stay held out as the corpus grows.
    order = order[np.argsort(selection[order] == _TRAIN, kind="stable")]
    for split in splits:
        count = np.searchsorted(np.cumsum(sizes[order]), min_size) + 1
        if count > len(order):
            raise LookupError
        selection[order[:count]], order = split, order[count:]
    return selection


def _hold_out_groups(
    rows: pa.Table, counted: np.ndarray, splits: Sequence[int], linked: Groups | None = None
) -> tuple[np.ndarray, frozenset[str]]:
    """Return each row's split, and the held-out groups' units. Sizes count the `counted` rows."""
    splits = splits[: max(0, counted.sum() - 1)]  # leave a clip for train
    for index, make_groups in enumerate(_GROUPINGS if splits else []):
        groups = linked if linked and index == 0 else make_groups(rows)
        sizes = np.bincount(groups.codes[counted], minlength=len(groups.positions))
        try:
            selection = _select_groups(groups.positions, sizes, splits)
        except LookupError:
            continue
        units = frozenset(groups.units[selection != _TRAIN])
        if "speaker" not in units and to_mask(pc.not_equal(rows["speaker"], ""))[counted].any():
            names = " and ".join(SPLITS[split] for split in splits)
            log_warning(f"Too few speakers to hold any out, so train shares speakers with {names}.")
        return selection[groups.codes], units
    return np.full(len(rows), _TRAIN), frozenset()


def _is_countable(rows: pa.Table) -> np.ndarray:
    return is_kept(rows) & to_mask(pc.not_equal(rows["text"], ""))


def _encode_languages(rows: pa.Table, override: str | None) -> tuple[np.ndarray, int]:
    """Return each row's index in the sorted languages, and their count."""
    locale_codes, locales = encode_values(rows["language"])
    languages = resolve_languages(locales.to_pylist(), override, WHISPER_LANGUAGES)
    distinct, indices = np.unique(list(languages.values()), return_inverse=True)
    return indices[locale_codes], len(distinct)


def _get_main_languages(rows: pa.Table, groups: Groups, override: str | None) -> np.ndarray:
    """Return, for each row, an index of the most frequent language of its group."""
    codes, language_count = _encode_languages(rows, override)
    main, max_counts = (np.zeros(len(groups.positions), np.int64) for _ in range(2))
    for code in range(language_count):
        counts = np.bincount(groups.codes[codes == code], minlength=len(main))
        main[counts > max_counts], max_counts = code, np.maximum(counts, max_counts)
    return main[groups.codes]


def _inherit_listed_splits(rows: pa.Table, groups: Groups, unsplit: np.ndarray) -> np.ndarray:
    """Return the split in which the corpora list each row's group, or -1."""
    listed = np.full(len(groups.positions), -1)
    # Train takes precedence: a group that is also listed there is not held out anyway.
    for split in (_DEV, _TEST, _TRAIN):
        listed[groups.codes[is_in_split(rows, SPLITS[split])]] = split
    splits = listed[groups.codes]
    # A single speaker with a separate test set must still be trained on.
    if not (splits == _TRAIN).any() and (splits[unsplit] > _TRAIN).mean() > 0.5:
        splits[:] = -1
    return splits


def _assign_unsplit_rows(
    rows: pa.Table, rule: SplitRule, language: str | None
) -> tuple[pa.Table, SplitRule]:
    unsplit, counted = is_in_split(rows, NO_SPLIT), _is_countable(rows)
    keys = rows.select(GROUP_COLUMNS)
    groups = split_groups.group_by_linked_speakers(keys)
    splits = _inherit_listed_splits(rows, groups, unsplit)
    unassigned, languages = unsplit & (splits < 0), _get_main_languages(rows, groups, language)
    for code in np.unique(languages[unassigned]):
        mask = unassigned & (languages == code)
        linked = Groups(groups.codes[mask], groups.positions, groups.units)
        subset = keys if mask.all() else keys.filter(mask)
        splits[mask], units = _hold_out_groups(subset, counted[mask], [_DEV, _TEST], linked)
        rule = rule.add(splits[mask], units)
    return set_where(rows, unsplit, "split", pa.array(SPLITS).take(splits.clip(0))), rule


def lacks_train_split(rows: pa.Table, settings: DataSettings) -> bool:
    """Whether training must discard the listed splits, because no row could be in train."""
    return not settings.test_tsv and not is_in_split(rows, "train", NO_SPLIT).any()


def assign_splits(rows: pa.Table, settings: DataSettings) -> tuple[pa.Table, SplitRule]:
    """Give every row of the merged corpora a split. No filter has been applied to `rows`."""
    unsplit = is_in_split(rows, NO_SPLIT)
    rule = SplitRule(has_listed_splits=not unsplit.all())
    if settings.test_tsv and not settings.train_tsv:
        return set_where(rows, unsplit, "split", "train"), rule
    if unsplit.any():
        rows, rule = _assign_unsplit_rows(rows, rule, settings.language)
        if settings.train_tsv:
            replaced = ["train", "dev"] if settings.test_tsv else ["train"]
            rows = rows.filter(~(unsplit & is_in_split(rows, *replaced)))
    return ensure_dev_split(rows, rule, settings)


def ensure_dev_split(
    rows: pa.Table, rule: SplitRule, settings: DataSettings
) -> tuple[pa.Table, SplitRule]:
    """Hold out a dev split from train for each language that has no kept dev clip."""
    if settings.test_tsv:
        return rows, rule
    languages, language_count = _encode_languages(rows, settings.language)
    countable, dev = _is_countable(rows), is_in_split(rows, "dev")
    for language in range(language_count):
        counted = countable & (languages == language)
        if not (counted & dev).any():
            # A row that test also lists stays in train, where it is dropped as a leak.
            test_paths = rows["path"].filter(is_in_split(rows, "test"))
            train = is_in_split(rows, "train") & ~is_in(rows["path"], test_paths)
            # A selected speaker's clips in other languages also leave train.
            keys, splits = rows.select(GROUP_COLUMNS).filter(train), np.full(len(rows), _TRAIN)
            splits[train], units = _hold_out_groups(keys, counted[train], [_DEV])
            dev = dev | (splits == _DEV)
            rows, rule = set_where(rows, dev, "split", "dev"), rule.add(splits, units)
    return rows, rule


def discard_splits(rows: pa.Table) -> pa.Table:
    return set_column(rows, "split", NO_SPLIT)
