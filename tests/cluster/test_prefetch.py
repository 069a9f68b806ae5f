from contextlib import closing
from itertools import count

import pytest

from ray_asr.cluster.prefetch import StreamTimes, prefetch_batches
from tests.support.clusters import wait_until


@pytest.mark.parametrize(("step_sec", "expected_depth"), [(0, 1), (30, 1), (0.1, 30), (1e-4, 48)])
def test_the_queue_holds_a_few_seconds_of_steps(step_sec, expected_depth):
    loaded = []
    batches = (loaded.append(cursor) or cursor for cursor in count())
    with closing(prefetch_batches(batches, StreamTimes(step_sec))) as queue:
        assert next(queue) == 0
        wait_until(lambda: len(loaded) > expected_depth, "a full queue")
    assert loaded == list(range(1 + expected_depth))


@pytest.mark.parametrize(("step_sec", "expected"), [(0, 8), (30, 1), (0.08, 12), (0.001, 63)])
def test_the_worker_count_follows_the_step_time(step_sec, expected):
    from ray_asr.cluster.stream import count_data_workers

    assert count_data_workers(StreamTimes(step_sec, load_sec=0.45), max_workers=63) == expected
