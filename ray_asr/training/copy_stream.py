"""Copying tensors to main memory. A GPU's go to pinned memory, asynchronously, on a side stream."""

from collections.abc import Sequence
from functools import cache

import torch

from ray_asr.model.tensors import Tensors


@cache
def get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@torch.no_grad()
def copy_to_cpu(tensors: Tensors, buffers: Tensors) -> Tensors:
    """Copy on the current stream, into `buffers` where those have the tensor's name."""
    return {
        name: buffers[name].copy_(tensor, non_blocking=True)
        if name in buffers
        else tensor.to("cpu", copy=True, non_blocking=True)
        for name, tensor in tensors.items()
    }


def start_copy(
    parts: Sequence[Tensors], buffers: Sequence[Tensors], device: torch.device
) -> tuple[list[Tensors], torch.cuda.Event | None]:
    """The copies of `parts`, which on a GPU are valid only after the returned event.

    Call `wait_for_copy_stream` before overwriting or freeing a tensor of `parts`.
    """
    if device.type != "cuda":
        return list(map(copy_to_cpu, parts, buffers, strict=True)), None
    stream = get_copy_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        copies = list(map(copy_to_cpu, parts, buffers, strict=True))
    event = torch.cuda.Event(blocking=True)  # a thread that waits for it sleeps instead of spinning
    event.record(stream)
    return copies, event


def wait_for_copy_stream(device: torch.device) -> None:
    """Order the current stream's later kernels after all started copies. The host does not wait."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).wait_stream(get_copy_stream(device))
