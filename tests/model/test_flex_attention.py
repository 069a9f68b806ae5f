"""The block lists of the compiled path's attention. tests/cuda checks its gradient."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.model.flex_attention import BLOCK_ROWS, list_blocks


def expand_lists(counts, indices):
    mask = np.zeros(indices.shape[2:], bool)
    for row, count in enumerate(counts[0, 0]):
        mask[row, indices[0, 0, row, :count]] = True
    return mask


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(1, 400)), min_size=1), st.booleans())
def test_blocks_cover_exactly_the_visible_keys(lengths, has_entries):
    query_lengths, key_lengths = np.array(lengths).T
    query_lengths[-1] += -query_lengths.sum() % BLOCK_ROWS
    ends = np.repeat(BLOCK_ROWS * has_entries + key_lengths.cumsum(), query_lengths)
    starts = ends - np.repeat(key_lengths, query_lengths)
    keys = np.arange(ends[-1] + -ends[-1] % BLOCK_ROWS)
    is_visible = (keys >= starts[:, None]) & (keys < ends[:, None])
    blocks = is_visible.reshape(len(starts) // BLOCK_ROWS, BLOCK_ROWS, -1, BLOCK_ROWS)
    expected_full, expected_used = blocks.all((1, 3)), blocks.any((1, 3))
    expected_used[:, 0] |= has_entries
    lists = list_blocks(starts, ends, len(keys), has_entries)
    partial, full, partial_by_key, full_by_key = map(
        expand_lists, lists[::2], lists[1::2], strict=True
    )
    assert np.array_equal(full, expected_full)
    assert np.array_equal(partial, expected_used & ~expected_full)
    assert np.array_equal(partial_by_key, partial.T) and np.array_equal(full_by_key, full.T)
