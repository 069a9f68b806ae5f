"""The precision and the CPU matmul back end of a run, which all its trainers share."""

import torch

from ray_asr.model.devices import Precision, resolve_precision
from ray_asr.model.kernels import is_onednn_faster, set_onednn_enabled
from ray_asr.runs.train_state import TrainState
from ray_asr.training.collectives import gather_objects

_PRECISIONS = ["fp32", "fp16", "bf16"]  # from the oldest GPU that supports each


def resolve_common_precision(requested: str, device: torch.device) -> Precision:
    """`auto` may differ by rank, but the loss scale and the dtypes of collectives must not."""
    return min(gather_objects(resolve_precision(requested, device)), key=_PRECISIONS.index)


def select_matmul_backend(state: TrainState) -> None:
    """Apply the back end in `state`. A new run first stores the one for rank 0's processor."""
    if state.uses_onednn is None:
        # A run that has trained without storing a back end is from a release that used oneDNN.
        is_new = state.clips_seen == 0
        state.uses_onednn = not is_new or gather_objects(is_onednn_faster())[0]
    set_onednn_enabled(state.uses_onednn)
