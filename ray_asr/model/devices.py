"""Device and precision selection."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from typing import Literal

import numpy as np
import psutil
import torch

from ray_asr.common.errors import UserError

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def select_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks. It unmaps them by default, so each step page-faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**28)


def check_device(device: torch.device) -> None:
    """Run a kernel: a torch build without kernels for this GPU still reports it as available."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        raise UserError(
            f"torch {torch.__version__} can't run on the {get_device_name(device)} "
            f"({str(error).splitlines()[0]}). A P40 needs torch's cu126 build: run "
            "`make install TORCH_BUILD=cu126` on that machine."
        ) from error


def get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    thread_count = torch.get_num_threads()
    return f"CPU ({thread_count} thread{'s' * (thread_count > 1)})"


def get_memory_bytes(device: torch.device) -> tuple[int, int]:
    """Peak allocated and currently reserved bytes. On a CPU, both are the resident set size."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device), torch.cuda.memory_reserved(device)
    resident = psutil.Process().memory_info().rss
    return resident, resident


def get_native_precision(capability: tuple[int, int]) -> Precision:
    """Pascal has no bf16 and runs fp16 at 1/64 of fp32 speed; Volta and Turing have only fp16."""
    if capability >= (8, 0):
        return "bf16"
    return "fp16" if capability >= (7, 0) else "fp32"


def resolve_precision(requested: str, device: torch.device) -> Precision:
    """Resolve `auto` to the fastest safe precision, and reject one that the device lacks."""
    if device.type == "cuda":
        native = get_native_precision(torch.cuda.get_device_capability(device))
    else:
        native = "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"
    if requested == "auto":
        return native
    if requested == "bf16" and device.type == "cuda" and native != "bf16":
        raise UserError(f"{get_device_name(device)} has no bf16. Pass --precision {native}.")
    return requested  # type: ignore[return-value]


def uses_varlen_attention(device: torch.device) -> bool:
    """RAY_ASR_ATTENTION selects a GPU's attention. A CPU's is always bucketed."""
    name = os.environ.get("RAY_ASR_ATTENTION") or "varlen"
    if name not in ("bucketed", "varlen"):
        raise UserError(f"RAY_ASR_ATTENTION can't be {name!r}. Set it to bucketed or varlen.")
    return name == "varlen" and device.type == "cuda"


def has_flash_attention(device: torch.device, dtype: torch.dtype) -> bool:
    return dtype != torch.float32 and torch.cuda.get_device_capability(device) >= (8, 0)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, which does not synchronize the host with a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def get_compute_dtype(x: torch.Tensor) -> torch.dtype:
    """The dtype of a matrix product with `x`: autocast's if it is enabled."""
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[None]:
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")
