"""Imports of libraries without their slow or unsafe side effects."""

import gc
import logging
import os
import sys
from functools import cache
from typing import Any


def raise_gc_threshold() -> None:
    """At its default threshold, the collector repeatedly rescans millions of long-lived objects."""
    gc.set_threshold(100_000)


def speed_up_imports() -> None:
    """Only for processes that ray-asr owns."""
    raise_gc_threshold()
    # NumPy's products are small here, and its idle threads spin on the cores that torch needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # If HQQ is installed, transformers imports it for a KV cache that ray-asr never uses, and HQQ
    # imports torch's compiler: 2 s. None hides a module until `reveal_module` is called.
    sys.modules.setdefault("hqq", None)  # type: ignore[arg-type]


def reveal_module(name: str) -> None:
    if sys.modules.get(name) is None:
        sys.modules.pop(name, None)


@cache
def import_bitsandbytes() -> Any:
    # On import, bitsandbytes downloads and runs a kernel from the hub if it can import `kernels`.
    # It ships its own kernel, so block that import and suppress the resulting warning.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.pop("kernels", None)
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import bitsandbytes
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
    # It would also warn at every call that it rounds fp32 inputs to fp16.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    return bitsandbytes
