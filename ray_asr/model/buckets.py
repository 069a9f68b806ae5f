"""The layout of a batch. Consecutive windows of equal length form a bucket, [batch, length, ...].

Linear layers take all buckets packed into one [rows, ...] matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ray_asr.model.padding_cache import PaddingKVCache

type BucketShapes = Sequence[torch.Size]  # each bucket's (batch, length)


@dataclass(frozen=True)
class EncoderOutput:
    """The encoder output of one bucket. All buckets of a batch have the same `padding_cache`."""

    states: Tensor  # [batch, frames, d_model]
    padding_cache: PaddingKVCache | None = None


def pack_buckets(buckets: Sequence[Tensor]) -> Tensor:
    """Buckets [batch, length, ...] to one tensor [rows, ...]. A single bucket is not copied."""
    flattened = [bucket.flatten(0, 1) for bucket in buckets]
    return torch.cat(flattened) if len(flattened) > 1 else flattened[0]


def unpack_buckets(packed: Tensor, shapes: BucketShapes) -> list[Tensor]:
    """The inverse of `pack_buckets`."""
    chunks = packed.split([shape.numel() for shape in shapes])
    return [chunk.unflatten(0, shape) for chunk, shape in zip(chunks, shapes, strict=True)]


def get_window_lengths(shapes: BucketShapes) -> np.ndarray:
    return np.array([length for batch_size, length in shapes for _ in range(batch_size)])


def get_row_indices(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each packed row's window index, and its position in that window."""
    windows = np.repeat(np.arange(len(lengths)), lengths)
    return windows, np.arange(len(windows)) - (np.cumsum(lengths) - lengths)[windows]
