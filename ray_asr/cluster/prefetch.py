"""A queue of batches in the trainer's process, as deep as its step time requires."""

import math
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from ray_asr.data.packing import Batch

_PREFETCH_SEC = 3  # of training, which covers the start of a new Ray dataset
_MAX_DEPTH = 48


@dataclass
class StreamTimes:
    """Moving averages of the seconds per batch. They are 0 until they are measured."""

    step_sec: float = 0.0  # that the trainer takes, excluding its wait for data
    load_sec: float = 0.0  # that one data worker takes


def update_average(average: float, value: float) -> float:
    """It falls faster than it rises, since the first steps are slow."""
    return average + (value - average) * (0.5 if value < average else 0.1) if average else value


def prefetch_batches(batches: Generator[Batch], times: StreamTimes) -> Generator[Batch]:
    """Start fetching the first batch now, and record the trainer's step time in `times`."""
    pool = ThreadPoolExecutor(1, "batches")
    futures: deque[Future[Batch]] = deque([pool.submit(next, batches)])

    def iter_batches() -> Generator[Batch]:
        try:
            while True:
                batch = futures.popleft().result()
                depth = math.ceil(_PREFETCH_SEC / (times.step_sec or _PREFETCH_SEC))
                while len(futures) < min(depth, _MAX_DEPTH):
                    futures.append(pool.submit(next, batches))
                start = time.monotonic()
                yield batch
                times.step_sec = update_average(times.step_sec, time.monotonic() - start)
        finally:
            pool.shutdown(cancel_futures=True)
            batches.close()

    return iter_batches()
