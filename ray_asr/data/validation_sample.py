"""The sample of dev clips that validation scores. It is independent of --seed and of weights."""

import numpy as np
import pyarrow as pa

from ray_asr.data.keys import combine_codes, encode_values


def sample_uniformly(clip_count: int, max_clips: int) -> np.ndarray:
    """Return sorted indices. A `max_clips` of 0 selects every clip."""
    if not 0 < max_clips < clip_count:
        return np.arange(clip_count)
    return np.sort(np.random.default_rng(0).choice(clip_count, max_clips, replace=False))


def _allocate_counts(sizes: np.ndarray, max_clips: int) -> np.ndarray:
    """Divide half of `max_clips` equally among the strata, and the rest by their remaining size."""
    counts = np.minimum(sizes, max(max_clips // (2 * len(sizes)), 1))
    if (remainder := max_clips - counts.sum()) <= 0:
        return counts
    ends = np.cumsum(sizes - counts)
    return counts + np.diff(ends * remainder // ends[-1], prepend=0)


def sample_stratified(clips: pa.Table, max_clips: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample each language of each corpus, with at least one clip.

    Returns sorted indices, and for each one the number of clips that it represents.
    """
    if not 0 < max_clips < len(clips):
        return np.arange(len(clips)), np.ones(len(clips))
    strata = combine_codes(encode_values(clips["corpus"])[0], clips["language"])
    sizes, weights = np.bincount(strata), np.zeros(len(clips))
    for stratum, count in enumerate(_allocate_counts(sizes, max_clips)):
        members = np.flatnonzero(strata == stratum)
        weights[members[sample_uniformly(len(members), count)]] = len(members) / count
    return np.flatnonzero(weights), weights[weights > 0]
