"""Digests of audio files, to recognize a file under another name or to notice that it changed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from ray_asr.common.storage import StoragePath

# Reading this many files takes seconds.
MAX_LOCAL_FILES, MAX_REMOTE_FILES = 50_000, 2000
_BLOCK_COUNT, _BLOCK_BYTES = 16, 4096
_CHUNK_BYTES = 4 * 2**20
_REMOTE_THREAD_COUNT = 32


def get_file_limit(files: pa.Array | pa.ChunkedArray) -> int:
    """Return how many of `files` are affordable to read."""
    sample = files.take(np.linspace(0, len(files) - 1, min(len(files), 1000)).astype(np.int64))
    is_remote = any("://" in file for file in sample.to_pylist())
    return MAX_REMOTE_FILES if is_remote else MAX_LOCAL_FILES


def _map_files(read: Callable[[StoragePath], int | None], files: Sequence[str]) -> pa.Array:
    """The result is null for an unreadable file: checking the audio reports those."""

    def try_read(file: str) -> int | None:
        with suppress(OSError, ValueError):
            return read(StoragePath.parse(file) if "://" in file else StoragePath(file)) or None
        return None

    # Threads hide an object store's latency. On a local disk they only contend for the GIL.
    if any("://" in file for file in files):
        with ThreadPoolExecutor(_REMOTE_THREAD_COUNT) as pool:
            return pa.array(pool.map(try_read, files), pa.uint64())
    return pa.array(map(try_read, files), pa.uint64())


def _compute_digest(path: StoragePath, complete: bool) -> int | None:
    with path.fs.open_input_file(path.path) as file:
        digest = xxhash.xxh3_64(seed=(size := file.size()))
        if complete or size <= _BLOCK_COUNT * _BLOCK_BYTES:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
        else:
            # One request for a remote clip is faster than one for each block.
            is_fetched = not path.is_local and size <= _CHUNK_BYTES
            source = pa.BufferReader(file.read_buffer()) if is_fetched else file
            for index in range(_BLOCK_COUNT):
                offset = index * (size - _BLOCK_BYTES) // (_BLOCK_COUNT - 1)
                digest.update(source.read_at(_BLOCK_BYTES, offset))
    return digest.intdigest() if size else None


def read_sizes(files: Sequence[str]) -> pa.Array:
    return _map_files(StoragePath.get_size, files)


def compute_digests(files: Sequence[str]) -> pa.Array:
    """Hash each file's size and 16 evenly spaced blocks of 4 KiB.

    Runs store these digests, so the algorithm is part of the clip list's format.
    """
    return _map_files(partial(_compute_digest, complete=False), files)


def compute_complete_digests(files: Sequence[str]) -> pa.Array:
    return _map_files(partial(_compute_digest, complete=True), files)
