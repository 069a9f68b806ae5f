"""One step's gradient: summed over micro-batches and ranks, and averaged over its tokens."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch._dynamo.exc import TorchDynamoException

from ray_asr.audio.features import FRAMES_PER_SEC, WindowFeatures
from ray_asr.common.errors import RayAsrError
from ray_asr.data.packing import Window
from ray_asr.model.devices import Precision, autocast
from ray_asr.model.forward import LayerOptions, compute_loss_sum, encode_windows, is_trainable
from ray_asr.model.loss import TrainingLoss
from ray_asr.model.padding_cache import PaddingKVCache
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.runs.train_state import GradientState
from ray_asr.text.labels import Label
from ray_asr.training.gradient_reducer import GradientReducer

# Per micro-batch. A CPU is no faster with more, and gets an OOM kill instead of an exception.
MAX_CPU_FRAMES = 6_000
# A GPU's limit scales with its memory: 24,000 frames on a P40, and twice that in half precision.
_GPU_FRAMES_PER_GIB = 1_000
_LOSS_SCALE_GROWTH_INTERVAL = 2000
_WARMUP_WINDOW_FRAMES, _WARMUP_FRAMES_PER_TOKEN = 512, 12


@dataclass(frozen=True)
class StepResult:
    loss: float
    norm: float  # of the gradient, which is in each parameter's `grad`


def _count_frames(windows: Sequence[Window]) -> int:
    return sum(len(window.features) for window in windows)


def _get_max_frames(device: torch.device, precision: Precision) -> int:
    if device.type != "cuda":
        return MAX_CPU_FRAMES
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    memory_gib = math.ceil(total_bytes * torch.cuda.get_per_process_memory_fraction(device) / 2**30)
    return memory_gib * _GPU_FRAMES_PER_GIB * (1 if precision == "fp32" else 2)


def split_micro_batches(windows: Sequence[Window], max_frames: int) -> list[list[Window]]:
    batches: list[list[Window]] = []
    frame_count = 0
    for window in windows:
        frame_count += len(window.features)
        if not batches or frame_count > max_frames:
            batches.append([])
            frame_count = len(window.features)
        batches[-1].append(window)
    return batches


class GradientComputer:
    def __init__(
        self,
        model: Any,
        precision: Precision,
        batch_seconds: float,
        state: GradientState,
        calibration_windows: Sequence[WindowFeatures],  # empty if every window is padded
        on_out_of_memory: Callable[[str], None] = lambda fix: None,
        recompute: bool = False,  # gradient checkpointing
        loss: TrainingLoss | None = None,  # None for plain cross-entropy
    ) -> None:
        self._loss, self._compiled = loss, False
        self._model, self._precision, self._state = model, precision, state
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._reducer = GradientReducer(self._parameters)
        # Twice `batch_seconds`, since windows also contain silence.
        frame_count = int(2 * batch_seconds * FRAMES_PER_SEC)
        self._max_frames = min(frame_count, _get_max_frames(model.device, precision))
        self._on_out_of_memory, self._recompute = on_out_of_memory, recompute
        # A trainable encoder needs a new padding KV cache at each step, so it uses only one window.
        is_frozen = not is_trainable(model.model.encoder)
        self._step_calibration = [] if is_frozen else calibration_windows[:1]
        self._static_cache = self._build_padding_cache(calibration_windows) if is_frozen else None

    def compile_layers(self) -> Exception | None:
        """Return the compiler's error, such as a missing C compiler, and then stay uncompiled.

        The first batch's sizes select the kernels, so it is fixed: a resumed run gets the same.
        """
        frame_count = _WARMUP_WINDOW_FRAMES
        mel = np.zeros((self._model.config.num_mel_bins, 2 * frame_count + 2), np.float32)
        tokens = [0] * (frame_count // _WARMUP_FRAMES_PER_TOKEN)
        window = Window(WindowFeatures(mel, frame_count), Label(tokens, tokens), [], 0.0)
        self._compiled = True
        try:
            # No collective runs, so one rank's failure can't block the others.
            windows = [window] * max(self._max_frames // 2 // frame_count, 1)
            while self._try_backward(windows, 1.0, reduces=False) is None:
                self._reduce_memory_use(windows)
        except TorchDynamoException as error:
            self._compiled = False
            return error
        return None

    def compute(self, windows: Sequence[Window], token_count: int) -> StepResult:
        """`windows` are this rank's, and `token_count` is the sum over all ranks."""
        if self._precision != "fp16":
            return self._compute_scaled(windows, token_count, 1.0)
        state, scale = self._state, self._state.loss_scale
        result = self._compute_scaled(windows, token_count, scale)
        # A finite loss with a non-finite gradient means only that the loss scale was too high.
        while math.isfinite(result.loss) and not math.isfinite(result.norm) and scale > 1:
            scale /= 2
            result = self._compute_scaled(windows, token_count, scale)
        if math.isfinite(result.norm):
            overflowed = scale != state.loss_scale
            state.steps_since_overflow = 0 if overflowed else state.steps_since_overflow + 1
            state.loss_scale = scale
        if state.steps_since_overflow >= _LOSS_SCALE_GROWTH_INTERVAL:
            state.loss_scale, state.steps_since_overflow = 2 * scale, 0
        return result

    def clip_norm(self, norm: float, max_norm: float) -> float:
        """Scale the gradient from `norm` down to `max_norm`, and return the factor."""
        if norm <= max_norm:
            return 1.0
        torch._foreach_mul_([p.grad for p in self._parameters], max_norm / norm)
        return max_norm / norm

    def _compute_scaled(self, windows: Sequence[Window], tokens: int, scale: float) -> StepResult:
        while (loss := self._try_backward(windows, scale / tokens)) is None:
            self._reduce_memory_use(windows)
        grads = self._reducer.finish_reduction()
        if scale != 1:
            torch._foreach_div_(grads, scale)
        loss_and_norm = torch.stack([loss / tokens, torch.nn.utils.get_total_norm(grads)])
        if distributed.is_initialized():
            # Broadcast rank 0's norm, so that rounding cannot make the spike decisions differ.
            loss_and_norm[1] *= distributed.get_rank() == 0
            distributed.all_reduce(loss_and_norm)
        return StepResult(*loss_and_norm.tolist())

    def _try_backward(
        self, windows: Sequence[Window], loss_weight: float, reduces: bool = True
    ) -> torch.Tensor | None:
        """Return the summed loss, or None after an out-of-memory error."""
        model = self._model
        options = LayerOptions(self._recompute or self._state.recompute, self._compiled)
        for parameter in self._parameters:
            parameter.grad = None
        loss_sum = torch.zeros((), device=model.device)
        try:
            cache = self._static_cache or self._build_padding_cache(self._step_calibration)
            batches = split_micro_batches(windows, self._frame_limit)
            for batch in batches:
                with autocast(model.device, self._precision):
                    encoded = encode_windows(model, [w.features for w in batch], cache, options)
                    labels = [window.label for window in batch]
                    loss = compute_loss_sum(model, encoded, labels, options, self._loss)
                self._reducer.run_backward(loss * loss_weight, reduces and batch is batches[-1])
                loss_sum += loss.detach()
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                return None
            raise
        return loss_sum

    def _build_padding_cache(self, windows: Sequence[WindowFeatures]) -> PaddingKVCache | None:
        # A separate autocast: the forward pass would otherwise reuse these casts, which lack grad.
        with autocast(self._model.device, self._precision):
            return build_padding_cache(self._model, windows) if windows else None

    @property
    def _frame_limit(self) -> int:
        return self._max_frames >> self._state.micro_batch_halvings

    def _reduce_memory_use(self, windows: Sequence[Window]) -> None:
        torch.cuda.empty_cache()
        batches = split_micro_batches(windows, self._frame_limit)
        if splittable_sizes := [_count_frames(batch) for batch in batches if len(batch) > 1]:
            while self._frame_limit >= max(splittable_sizes):
                self._state.micro_batch_halvings += 1
            self._on_out_of_memory(f"micro-batches of at most {self._frame_limit} frames")
        elif not (self._recompute or self._state.recompute):
            self._state.recompute = True
            self._on_out_of_memory("gradient checkpointing")
        else:
            raise RayAsrError(
                "Out of memory, even with one window at a time and gradient checkpointing. "
                "Pass --validator cpu, leave the encoder frozen, or use a smaller model."
            )
