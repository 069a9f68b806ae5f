"""The seeded order of the clips. A batch depends only on the manifest, the seed and the cursor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ray_asr.data.clips import PREVIOUS_TEXT, Clip, make_clips, select_clip_columns
from ray_asr.data.keys import encode_values
from ray_asr.data.mixing import WEIGHT_COLUMN, compute_corpus_shares
from ray_asr.data.timeline import Timeline


class RemovedClip(NamedTuple):
    duration_sec: float
    corpus: str = ""


# The clips that a run began with and no longer has, by their index at that time.
type RemovedClips = Mapping[int, RemovedClip]
_NONE_REMOVED: RemovedClips = {}


@dataclass(frozen=True)
class _CorpusStream:
    """One corpus as an endless sequence of passes, each with its own shuffle."""

    indices: np.ndarray
    durations: np.ndarray
    share: float
    number: int  # seeds the shuffles

    def take_range(self, start: float, end: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the clips whose midpoint is in [start, end), and those midpoints, in passes."""
        indices, midpoints = [], []
        for pass_index in range(math.floor(start), math.ceil(end)):
            rng = np.random.default_rng([seed, pass_index, 2, self.number])
            order = rng.permutation(len(self.indices))
            ends = np.cumsum(durations := self.durations[order])
            positions = pass_index + (ends - durations / 2) / ends[-1]
            mask = (start <= positions) & (positions < end)
            indices.append(self.indices[order[mask]])
            midpoints.append(positions[mask])
        return np.concatenate(indices), np.concatenate(midpoints)


class _EpochOrder:
    """The clips of each epoch. Its indices count the removed clips too.

    With corpus weights, an epoch is one pass over the corpus with the largest share. The other
    corpora are interleaved evenly, and each continues in the next epoch where it stopped.
    """

    def __init__(self, clips: pa.Table, removed: RemovedClips) -> None:
        # Each clip's index in `clips`, or -1 if it was removed.
        self.clip_indices = np.zeros(len(clips) + len(removed), np.int64)
        self.clip_indices[list(removed)] = -1
        self.clip_indices[self.clip_indices == 0] = np.arange(len(clips))
        self.durations = clips["duration"].to_numpy()[self.clip_indices]
        self.durations[list(removed)] = [clip.duration_sec for clip in removed.values()]
        self.duration_sec, self._min_clip_count = float(self.durations.sum()), len(self.durations)
        self._streams: list[tuple[_CorpusStream, float]] = []  # each with its passes per epoch
        if WEIGHT_COLUMN in clips.column_names:
            self._add_streams(self._make_streams(clips, removed))

    def _make_streams(self, clips: pa.Table, removed: RemovedClips) -> list[_CorpusStream]:
        shares = compute_corpus_shares(clips)
        numbers = {name: number for number, name in enumerate(shares)}
        codes = encode_values(clips["corpus"])[0][self.clip_indices]
        codes[list(removed)] = [numbers.get(clip.corpus, -1) for clip in removed.values()]
        members = [np.flatnonzero(codes == number) for number in numbers.values()]
        return [
            _CorpusStream(indices, self.durations[indices], share, number)
            for number, (indices, share) in enumerate(zip(members, shares.values(), strict=True))
            if share
        ]

    def _add_streams(self, streams: list[_CorpusStream]) -> None:
        main = max(streams, key=lambda stream: (stream.share, stream.durations.sum()))
        self.duration_sec = float(main.durations.sum() / main.share)
        self._streams, self._min_clip_count = [(main, 1.0)], len(main.indices)
        for stream in (stream for stream in streams if stream is not main):
            epoch_sec = stream.share * self.duration_sec
            self._streams.append((stream, epoch_sec / stream.durations.sum()))
            self._min_clip_count += max(int(epoch_sec / stream.durations.max()) - 1, 0)

    def count_batches(self, step_sec: float) -> int:
        return max(1, min(round(self.duration_sec / step_sec), self._min_clip_count))

    def shuffle(self, seed: int, epoch: int) -> np.ndarray:
        if not self._streams:
            return np.random.default_rng([seed, epoch]).permutation(len(self.durations))
        indices, times = [], []
        for stream, passes in self._streams:
            taken, midpoints = stream.take_range(epoch * passes, (epoch + 1) * passes, seed)
            indices.append(taken)
            times.append(midpoints / passes)
        return np.concatenate(indices)[np.argsort(np.concatenate(times), kind="stable")]


def _make_reference_order(clips: pa.Table, removed: RemovedClips) -> _EpochOrder:
    """A timeline's windows differ by epoch, so one fixed placement sets the length of all."""
    if PREVIOUS_TEXT in clips.column_names:
        return _EpochOrder(Timeline(clips).sample_windows(0, 0), _NONE_REMOVED)
    return _EpochOrder(clips, removed)


def compute_epoch_sec(clips: pa.Table, removed: RemovedClips = _NONE_REMOVED) -> float:
    """Return the audio seconds of one epoch: all of `clips`, unless they have corpus weights."""
    return _make_reference_order(clips, removed).duration_sec


def count_epoch_batches(
    clips: pa.Table, step_sec: float, removed: RemovedClips = _NONE_REMOVED
) -> int:
    return _make_reference_order(clips, removed).count_batches(step_sec)


class DurationBatchSampler:
    """Each epoch shuffles the clips and splits them into batches of equal audio duration.

    Every epoch has the same batch count, so any cursor is accessible without iterating up to it.
    `removed` clips keep their positions in the shuffle, so that the other clips keep their batches.
    With corpus weights, a batch can contain a clip of a small corpus more than once.
    The segments of a timeline are cut into other windows in each epoch.
    """

    def __init__(
        self, clips: pa.Table, step_sec: float, seed: int, removed: RemovedClips = _NONE_REMOVED
    ) -> None:
        self._timeline = Timeline(clips) if PREVIOUS_TEXT in clips.column_names else None
        self._order = _make_reference_order(clips, removed)
        self.step_sec, self._seed = step_sec, seed
        self._epoch = -1
        self._batches: list[np.ndarray] = []
        self.batches_per_epoch = self._order.count_batches(step_sec)
        self._set_clips(clips)

    def _set_clips(self, clips: pa.Table) -> None:
        self._clips = select_clip_columns(clips).combine_chunks()
        self._fallbacks = np.arange(len(clips))
        if WEIGHT_COLUMN in clips.column_names:
            self._fallbacks = np.flatnonzero(clips[WEIGHT_COLUMN].to_numpy())

    def get_indices(self, cursor: int) -> np.ndarray:
        epoch, index = divmod(cursor, self.batches_per_epoch)
        if epoch != self._epoch:
            if self._timeline:
                self._set_clips(windows := self._timeline.sample_windows(self._seed, epoch))
                self._order = _EpochOrder(windows, _NONE_REMOVED)
            self._epoch, self._batches = epoch, self._make_epoch_batches(epoch)
        indices = self._order.clip_indices[self._batches[index]]
        if indices.max() >= 0:
            return indices[indices >= 0]
        # The stream needs a row for every cursor, so a batch of only removed clips gets another.
        return self._fallbacks[[cursor % len(self._fallbacks)]]

    def get_table(self, cursor: int) -> pa.Table:
        indices = self.get_indices(cursor)  # first, since it can replace `_clips`
        return self._clips.take(indices)

    def get_batch(self, cursor: int) -> list[Clip]:
        return make_clips(self.get_table(cursor))

    def _make_epoch_batches(self, epoch: int) -> list[np.ndarray]:
        order = self._order.shuffle(self._seed, epoch)
        # A placement can have fewer windows than the epoch has batches.
        order = np.resize(order, max(len(order), self.batches_per_epoch))
        ends = np.cumsum(durations := self._order.durations[order])
        midpoints = ends - durations / 2
        boundaries = np.linspace(0, ends[-1], self.batches_per_epoch + 1)[1:-1]
        # A clip longer than a batch can span two boundaries. Shift them so that no batch is empty.
        min_splits = np.arange(1, self.batches_per_epoch)
        shifts = np.maximum.accumulate(np.searchsorted(midpoints, boundaries) - min_splits)
        return np.split(order, min_splits + shifts.clip(0, len(order) - self.batches_per_epoch))
