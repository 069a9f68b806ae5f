"""torch's CUDA attention kernels, with the log-sum-exp that `scaled_dot_product_attention` hides.

Queries, keys, values and outputs are [rows, heads, head_dim]. `forward` returns the output, the
log-sum-exp in the kernel's own layout and the dropout state, which `backward` takes in that order.
Every `backward` is deterministic, so that a resumed run reproduces an uninterrupted one.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ray_asr.model.buckets import get_row_indices
from ray_asr.model.devices import to_device
from ray_asr.model.padding_cache import PaddingKVCache

# Finite in fp16. With -inf, a window that has no padding would get a NaN log-sum-exp.
_MASKED_BIAS = -1e4
_BIAS_ALIGNMENT = 16  # of the bias's row stride, in elements
# The backward kernel is parallel over batch and heads only, so the rows are viewed as a batch.
MAX_ROW_CHUNKS = 16

_aten = torch.ops.aten


class _VarlenKernel:
    """Each window's queries attend to that window's keys."""

    def __init__(
        self, query_lengths: np.ndarray, key_lengths: np.ndarray, causal: bool, device: torch.device
    ) -> None:
        self._query_lengths, self._causal, self._device = query_lengths, causal, device
        sides = query_lengths, key_lengths
        offsets = [to_device(np.cumsum([0, *side], dtype=np.int32), device) for side in sides]
        self._sequences = (*offsets, *(int(side.max()) for side in sides))


class FlashKernel(_VarlenKernel):
    """FlashAttention: half precision on Ampere and newer. Its log-sum-exp is [heads, rows]."""

    def forward(self, *qkv: Tensor) -> Sequence[Tensor]:
        return _aten._flash_attention_forward(*qkv, *self._sequences, 0.0, self._causal, False)[:4]

    def backward(self, grad: Tensor, qkv: Sequence[Tensor], *saved: Tensor) -> Sequence[Tensor]:
        output, logsumexp, *dropout_state = saved
        options = *self._sequences, 0.0, self._causal, *dropout_state
        previous_mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("error")  # the kernel has no argument for it
        try:
            return _aten._flash_attention_backward(grad, *qkv, output, logsumexp, *options)
        finally:
            torch.set_deterministic_debug_mode(previous_mode)

    def read_logsumexp(self, logsumexp: Tensor) -> Tensor:
        return logsumexp.T

    def write_logsumexp(self, logsumexp: Tensor, values: Tensor) -> None:
        logsumexp.T.copy_(values)


class EfficientKernel(_VarlenKernel):
    """Memory-efficient attention: any dtype and GPU. Its log-sum-exp is [batch, heads, length]."""

    def forward(self, *qkv: Tensor) -> Sequence[Tensor]:
        output, *saved = _aten._efficient_attention_forward(
            *(x[None] for x in qkv), None, *self._sequences, 0.0, int(self._causal), True
        )
        return output[0], *saved[:3]

    def backward(self, grad: Tensor, qkv: Sequence[Tensor], *saved: Tensor) -> Sequence[Tensor]:
        output, logsumexp, *dropout_state = saved
        tensors = *(x[None] for x in (grad, *qkv)), None, output[None]
        options = *self._sequences, logsumexp, 0.0, *dropout_state, int(self._causal), False
        grads = _aten._efficient_attention_backward(*tensors, *options, num_splits_key=1)
        return [x[0] for x in grads[:3]]

    @cached_property
    def _row_index(self) -> tuple[Tensor, slice, Tensor]:
        windows, positions = get_row_indices(self._query_lengths)
        return to_device(windows, self._device), slice(None), to_device(positions, self._device)

    def read_logsumexp(self, logsumexp: Tensor) -> Tensor:
        return logsumexp[self._row_index]

    def write_logsumexp(self, logsumexp: Tensor, values: Tensor) -> None:
        logsumexp[self._row_index] = values


class PaddingKernel:
    """Each query attends to the padding cache's entries that follow its window's frames."""

    def __init__(
        self, frame_counts: np.ndarray, padding_cache: PaddingKVCache, dtype: torch.dtype
    ) -> None:
        """`frame_counts` has the length of each query row's window."""
        bias, row_count = padding_cache.bias, len(frame_counts)
        block_starts = to_device(padding_cache.block_starts, bias.device)
        is_visible = block_starts >= to_device(frame_counts, bias.device)[:, None]
        masked = torch.where(is_visible, bias.to(dtype), _MASKED_BIAS)
        aligned = functional.pad(masked, (0, -len(bias) % _BIAS_ALIGNMENT))[:, : len(bias)]
        chunk_count = math.gcd(row_count, MAX_ROW_CHUNKS)
        self._shape = chunk_count, row_count // chunk_count
        self._bias = aligned.unflatten(0, self._shape)[:, None]

    def _get_inputs(self, query: Tensor, *key_value: Tensor) -> Sequence[Tensor]:
        shared = [x.expand(self._shape[0], -1, -1, -1) for x in key_value]
        return (
            query.unflatten(0, self._shape),
            *shared,
            self._bias.expand(-1, query.shape[1], -1, -1),
        )

    def forward(self, *qkv: Tensor) -> Sequence[Tensor]:
        output, *saved = _aten._efficient_attention_forward(
            *self._get_inputs(*qkv), None, None, None, None, 0.0, 0, True
        )
        return output.flatten(0, 1), *saved[:3]

    def backward(self, grad: Tensor, qkv: Sequence[Tensor], *saved: Tensor) -> Sequence[Tensor]:
        output, logsumexp, *dropout_state = saved
        grad, output = grad.unflatten(0, self._shape), output.unflatten(0, self._shape)
        sequences = None, None, self._shape[1], len(qkv[1])
        options = *sequences, logsumexp, 0.0, *dropout_state, 0, False
        query_grad, key_grad, value_grad, _ = _aten._efficient_attention_backward(
            grad, *self._get_inputs(*qkv), output, *options, num_splits_key=1
        )
        return query_grad.flatten(0, 1), key_grad.sum(0), value_grad.sum(0)

    def view_logsumexp(self, logsumexp: Tensor) -> Tensor:
        """[chunks, rows per chunk, heads]."""
        return logsumexp[..., : self._shape[1]].mT
