"""Reading the `.pt` checkpoints of the original trainer, erickfmm/training-asr."""

import pathlib
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.model.tensors import Tensors

# Types that `args` and `rng_state` may contain. Unpickling these runs no code from the file.
_NUMPY_GLOBALS = [np.ndarray, np.dtype, np.dtypes.UInt32DType, np.zeros(0).__reduce__()[0]]
_SAFE_GLOBALS: list[Any] = [pathlib.PosixPath, *_NUMPY_GLOBALS]


@dataclass(frozen=True)
class OriginalCheckpoint:
    weights: Tensors
    model: str | None
    language: str | None
    step: int
    rollbacks: int
    lr_halvings: int

    def resolve_base_model(self, override: str | None = None) -> str:
        """The model that provides the config and the tokenizer, which the file lacks."""
        if model := override or self.model:
            return model
        raise UserError("The checkpoint does not name its base model. Pass --model.")


def read_original_checkpoint(path: StoragePath) -> OriginalCheckpoint:
    try:
        with path.open_local() as file, torch.serialization.safe_globals(_SAFE_GLOBALS):
            saved = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} contains Python objects other than tensors and plain data, and loading them "
            "could run code. Save it again with only `step`, `model_state` and `args`."
        ) from error
    except (RuntimeError, OSError) as error:
        raise UserError(
            f"{path} is truncated or is not a torch file. Copy it again, or use another checkpoint."
        ) from error
    if not isinstance(saved, dict) or "model_state" not in saved:
        raise UserError(
            f"{path} has no `model_state`, so it is not a checkpoint of the original trainer. "
            "Pass such a checkpoint, a Hugging Face model directory or a hub id."
        )
    arguments = saved.get("args") or {}
    return OriginalCheckpoint(
        weights=saved["model_state"],
        model=arguments.get("model"),
        language=arguments.get("whisper_language"),
        step=int(saved.get("step", 0)),
        rollbacks=int(saved.get("rollbacks", 0)),
        lr_halvings=int(saved.get("lr_halvings", 0)),
    )
