import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_asr.data.mixing import add_corpus_weights, compute_corpus_shares
from ray_asr.data.rows import is_in, make_rows, set_column
from ray_asr.data.sampler import (
    DurationBatchSampler,
    RemovedClip,
    compute_epoch_sec,
    count_epoch_batches,
)

duration_lists = st.lists(st.floats(0.2, 30), min_size=1, max_size=120)


def make_table(durations):
    paths = [f"{index}.mp3" for index in range(len(durations))]
    return make_rows({"path": paths, "text": paths, "duration": durations, "language": paths})


@given(duration_lists, st.floats(1, 200), st.integers(0, 99), st.integers(0, 3))
def test_each_epoch_holds_each_clip_once_and_no_batch_is_empty(durations, step_sec, seed, epoch):
    sampler = DurationBatchSampler(make_table(durations), step_sec, seed)
    count = sampler.batches_per_epoch
    batches = [sampler.get_indices(cursor) for cursor in range(epoch * count, (epoch + 1) * count)]
    assert all(len(batch) for batch in batches)
    assert sorted(np.concatenate(batches)) == list(range(len(durations)))


@given(duration_lists, st.floats(45, 200), st.integers(0, 99))
def test_batch_durations_are_equal_to_within_one_clip(durations, step_sec, seed):
    sampler = DurationBatchSampler(make_table(durations), step_sec, seed)
    for cursor in range(sampler.batches_per_epoch):
        batch_sec = sum(clip.duration_sec for clip in sampler.get_batch(cursor))
        assert abs(batch_sec - sum(durations) / sampler.batches_per_epoch) <= max(durations) + 1e-6


@given(duration_lists, st.lists(st.integers(0, 500), min_size=1, max_size=8))
def test_a_batch_does_not_depend_on_access_order(durations, cursors):
    sampler = DurationBatchSampler(make_table(durations), 20, seed=1)
    for cursor in cursors:
        new_sampler = DurationBatchSampler(make_table(durations), 20, seed=1)
        assert sampler.get_batch(cursor) == new_sampler.get_batch(cursor)


def test_seeds_and_epochs_shuffle_differently():
    clips = make_table([1.0] * 100)
    first = DurationBatchSampler(clips, 10, seed=0)
    assert first.get_batch(0) != first.get_batch(10)
    assert first.get_batch(0) != DurationBatchSampler(clips, 10, seed=1).get_batch(0)


@pytest.mark.parametrize("step_sec", [1, 9])
def test_removed_clips_leave_the_batches_of_the_others_unchanged(step_sec):
    durations = [1.0 + index % 4 for index in range(20)]
    clips = make_rows({"path": list(map(str, range(20))), "duration": durations})
    removed = {index: RemovedClip(durations[index]) for index in [0, 7, 8, 19]}
    remaining = clips.take([index for index in range(20) if index not in removed])
    before = DurationBatchSampler(clips, step_sec, 0)
    after = DurationBatchSampler(remaining, step_sec, 0, removed)
    for cursor in range(45):
        expected = [clip for clip in before.get_batch(cursor) if int(clip.path) not in removed]
        assert (
            after.get_batch(cursor) == expected if expected else len(after.get_batch(cursor)) == 1
        )


def make_mix(corpora, weights):
    """`corpora` has a list of durations for each of `weights`."""
    names = [str(number) for number in range(len(corpora))]
    clips = make_table([duration for durations in corpora for duration in durations])
    column = [name for name, durations in zip(names, corpora, strict=True) for _ in durations]
    return add_corpus_weights(set_column(clips, "corpus", pa.array(column)), names, weights)


def get_batches(sampler, count):
    return [sampler.get_indices(cursor).tolist() for cursor in range(count)]


def test_batches_without_weights_are_those_of_the_seeded_permutation():
    sampler = DurationBatchSampler(make_mix([[1.0] * 7, [1.0] * 5], []), 4, seed=3)
    expected = np.random.default_rng([3, 0]).permutation(12).reshape(3, 4).tolist()
    assert get_batches(sampler, 3) == expected


mixes = st.lists(
    st.tuples(st.lists(st.floats(1, 10), min_size=1, max_size=30), st.integers(1, 9)),
    min_size=2,
    max_size=3,
)


@settings(max_examples=25)
@given(mixes, st.floats(1, 120), st.integers(0, 99))
def test_weighted_corpora_keep_their_shares_and_cycle_through_their_clips(mix, step_sec, seed):
    clips = make_mix(*zip(*mix, strict=True))
    sampler, shares = DurationBatchSampler(clips, step_sec, seed), compute_corpus_shares(clips)
    assert sampler.batches_per_epoch == count_epoch_batches(clips, step_sec)
    batches = get_batches(sampler, 3 * sampler.batches_per_epoch)
    assert all(batches)
    assert DurationBatchSampler(clips, step_sec, seed).get_indices(2).tolist() == batches[2]
    counts = np.bincount(np.concatenate(batches), minlength=len(clips))
    durations, max_sec = clips["duration"].to_numpy(), 10
    for name, share in shares.items():
        mask = is_in(clips["corpus"], [name])
        assert np.ptp(counts[mask]) <= 1
        expected_sec = 3 * share * compute_epoch_sec(clips)
        assert (counts * durations)[mask].sum() == pytest.approx(expected_sec, abs=max_sec / 2)
        for batch in batches:
            expected_sec = share * durations[batch].sum()
            assert (durations * mask)[batch].sum() == pytest.approx(expected_sec, abs=2 * max_sec)


def test_an_epoch_is_one_pass_over_the_corpus_with_the_largest_weight():
    clips = make_mix([[2.0] * 45, [1.0] * 500, [1.0] * 9], [9, 1, 0])
    assert compute_corpus_shares(clips) == pytest.approx({"0": 0.9, "1": 0.1, "2": 0})
    assert compute_epoch_sec(clips) == pytest.approx(100)
    batches = get_batches(DurationBatchSampler(clips, 20, 0), 5)
    assert [sum(index >= 45 for index in batch) for batch in batches] == [2] * 5
    indices = sorted(np.concatenate(batches))
    assert indices[:45] == list(range(45)) and indices[-1] < 545


def test_removed_clips_leave_the_weighted_batches_of_the_others_unchanged():
    clips = make_mix([[1.0, 2.0, 3.0] * 6, [2.0, 1.0] * 3], [3, 2])
    rows = clips.to_pylist()
    removed = {i: RemovedClip(rows[i]["duration"], rows[i]["corpus"]) for i in [0, 17, 18]}
    kept = [index for index in range(len(rows)) if index not in removed]
    before = get_batches(DurationBatchSampler(clips, 15, 0), 20)
    after = get_batches(DurationBatchSampler(clips.take(kept), 15, 0, removed), 20)
    assert [[kept[i] for i in batch] for batch in after] == [
        [index for index in batch if index in kept] for batch in before
    ]
