import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.data.validation_sample import sample_stratified


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4), st.integers(4, 300))
def test_each_stratum_gets_its_minimum_and_weights_that_sum_to_its_size(sizes, max_clips):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    clips = pa.table({"corpus": (strata // 2).astype(str), "language": (strata % 2).astype(str)})
    indices, weights = sample_stratified(clips, max_clips)
    assert len(set(indices)) == min(max_clips, sum(sizes))
    minimums = np.minimum(sizes, max(max_clips // (2 * len(sizes)), 1))
    assert (np.bincount(strata[indices]) >= minimums).all()
    assert np.bincount(strata[indices], weights) == pytest.approx(sizes)


def test_one_stratum_has_the_sample_of_earlier_releases():
    clips = pa.table({"corpus": ["a"] * 50, "language": ["es"] * 50})
    expected = np.sort(np.random.default_rng(0).choice(50, 7, replace=False))
    assert sample_stratified(clips, 7)[0].tolist() == expected.tolist()
