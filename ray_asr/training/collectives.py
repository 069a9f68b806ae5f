"""Collective operations among the trainers. Without a process group they run locally."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed


@cache
def _get_cpu_group() -> Any:
    """Use Gloo: gathering over NCCL would block the CPU until the GPU ends the previous step."""
    return distributed.new_group(backend="gloo") if distributed.get_backend() == "nccl" else None


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather_objects[T](local: T) -> list[T]:
    """Each rank's `local`, in rank order."""
    gathered = [local] * get_world_size()
    if distributed.is_initialized():
        distributed.all_gather_object(gathered, local, _get_cpu_group())
    return gathered


def map_shards(function: Callable[[Tensor], Tensor], batch: Tensor, dtype: torch.dtype) -> Tensor:
    """`function(batch)`, of which each rank computes one shard along the first dimension.

    `batch` must be equal on all ranks, and `function` must preserve its shape and return `dtype`.
    """
    if not distributed.is_initialized():
        return function(batch)
    shard_size = math.ceil(len(batch) / get_world_size())
    shard = batch[distributed.get_rank() * shard_size :][:shard_size]
    # all_gather needs equal sizes, so the last shards are padded.
    local = batch.new_zeros(shard_size, *batch.shape[1:], dtype=dtype)
    if len(shard):
        local[: len(shard)] = function(shard)
    gathered = local.new_empty(get_world_size(), *local.shape)
    distributed.all_gather(list(gathered.unbind()), local)
    return gathered.flatten(0, 1)[: len(batch)]
