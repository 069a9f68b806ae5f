"""Loading the sampler's batches with Ray Data, in order and ahead of one trainer."""

import math
import pickle
import time
from collections.abc import Generator
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray.data

from ray_asr.cluster import ray_compat
from ray_asr.cluster.credentials import fetch_credentials
from ray_asr.cluster.placement import FRACTIONAL_CPU
from ray_asr.cluster.prefetch import StreamTimes, update_average
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import Batch, PackingConfig, make_batch
from ray_asr.data.sampler import DurationBatchSampler

# Ray Data's latency to the first block grows with the block count.
_FIRST_DATASET_BLOCKS, _MAX_DATASET_BLOCKS = 32, 128
_BLOCK_SEC, _BLOCK_BYTES = 480, 2**24
_MAX_BUFFER_BYTES = 768 * 2**20  # within the embedded Ray's object store
_INITIAL_WORKERS = 8
_SLEEP_SEC, _MAX_SLEEPS = 0.03, 10
_ExecutionCallback: Any = ray_compat.get_execution_callback_class()


class _ThrottleCallback(_ExecutionCallback):
    """With a full buffer, Ray Data's scheduler busy-waits and takes the GIL from the trainer."""

    times = StreamTimes()  # of this process's stream; Ray Data constructs the callback

    def on_execution_step(self, executor: Any) -> None:
        # No task starts during the sleep, so it lasts at most half a step.
        sleep_count = math.ceil(self.times.step_sec / 2 / _SLEEP_SEC) or _MAX_SLEEPS
        for _ in range(min(sleep_count, _MAX_SLEEPS)):
            time.sleep(_SLEEP_SEC)
            if ray_compat.is_output_queue_empty(executor):
                return


def _load_block(block: pa.Table, packing: PackingConfig, rank: int, world_size: int) -> pa.Table:
    fetch_credentials()
    batches, seconds = [], []
    for cursor in pc.unique(block["cursor"]).to_pylist():
        start = time.monotonic()
        clips = make_clips(block.filter(pc.equal(block["cursor"], cursor)))
        batches.append(pickle.dumps(make_batch(clips, packing, cursor, rank, world_size)))
        seconds.append(time.monotonic() - start)
    return pa.table({"batch": pa.array(batches, pa.large_binary()), "seconds": seconds})


def _make_block(sampler: DurationBatchSampler, cursors: tuple[int, ...]) -> pa.Table:
    batches = [sampler.get_table(cursor) for cursor in cursors]
    column = np.repeat(cursors, [len(batch) for batch in batches])
    return pa.concat_tables(batches).append_column("cursor", pa.array(column))


def _configure_ray_data(worker_count: int) -> None:
    context = ray.data.DataContext.get_current()
    limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=min((8 + 2 * worker_count) * _BLOCK_BYTES, _MAX_BUFFER_BYTES)
    )
    context.execution_options.resource_limits = limits
    context.execution_options.preserve_order = True
    context.custom_execution_callback_classes = [_ThrottleCallback]
    context.execution_no_progress_timeout_s = -1  # a slow trainer is not a hang
    context.enable_progress_bars = context.enable_operator_progress_bars = False


def count_data_workers(times: StreamTimes, max_workers: int) -> int:
    """Twice as many as keep up with the trainer, so that the buffer refills after a gap."""
    if not (times.step_sec and times.load_sec):
        return min(_INITIAL_WORKERS, max_workers)
    return min(math.ceil(2 * times.load_sec / times.step_sec), max_workers)


def stream_batches(
    sampler: DurationBatchSampler,
    packing: PackingConfig,
    cursor: int,
    expected_count: int,
    max_workers: int = 1,
    rank: int = 0,
    world_size: int = 1,
    times: StreamTimes | None = None,
) -> Generator[Batch]:
    """Yield batches from `cursor` indefinitely. Prefetches few beyond `expected_count`.

    The stream is a series of datasets, and `times` sets the worker count of each.
    """
    block_size, times = max(1, round(_BLOCK_SEC / sampler.step_sec)), times or StreamTimes()
    _ThrottleCallback.times = times
    expected_end, block_count = cursor + expected_count, _FIRST_DATASET_BLOCKS
    while True:
        _configure_ray_data(worker_count := count_data_workers(times, max_workers))
        end = cursor + min(block_count * block_size, max(expected_end - cursor, 8))
        chunks = batched(range(cursor, end), block_size, strict=False)
        blocks = [_make_block(sampler, cursors) for cursors in chunks]
        dataset = ray.data.from_blocks(blocks).map_batches(
            _load_block,
            fn_args=(packing, rank, world_size),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=FRACTIONAL_CPU,
            compute=ray.data.TaskPoolStrategy(size=worker_count),
        )
        for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            for pickled, seconds in zip(block["batch"], block["seconds"], strict=True):
                times.load_sec = update_average(times.load_sec, seconds.as_py())
                yield pickle.loads(pickled.as_buffer())
        cursor, block_count = end, _MAX_DATASET_BLOCKS
