"""Attention over packed windows on a GPU, in a kernel count that is independent of their lengths.

Variable-length kernels take no bias, which the padding KV cache needs. So one call attends to each
window's own keys and another to the cache's entries, and their log-sum-exps weight the two outputs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ray_asr.model.buckets import BucketShapes, EncoderOutput, get_window_lengths
from ray_asr.model.devices import get_compute_dtype, has_flash_attention
from ray_asr.model.kernels import project_key_value
from ray_asr.model.padding_cache import PaddingKVCache
from ray_asr.model.varlen_kernels import MAX_ROW_CHUNKS, EfficientKernel, FlashKernel, PaddingKernel


class _WindowAttention:
    """The kernels of one attention pattern, which all layers of a batch share."""

    def __init__(
        self,
        x: Tensor,
        query_lengths: np.ndarray,
        key_lengths: np.ndarray,
        num_heads: int,
        padding_cache: PaddingKVCache | None,
        causal: bool = False,
    ) -> None:
        dtype, self._num_heads = get_compute_dtype(x), num_heads
        kernel_type = FlashKernel if has_flash_attention(x.device, dtype) else EfficientKernel
        self.kernel = kernel_type(query_lengths, key_lengths, causal, x.device)
        frame_counts = np.repeat(key_lengths, query_lengths)
        self.padding_kernel = padding_cache and PaddingKernel(frame_counts, padding_cache, dtype)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Query, key and value, then the padding's key and value if any: all [rows, d_model]."""
        heads = [x.to(inputs[0].dtype).unflatten(1, (self._num_heads, -1)) for x in inputs]
        return _MergedAttention.apply(self.kernel, self.padding_kernel, *heads).flatten(1)


class _MergedAttention(torch.autograd.Function):
    """Given the merged output and log-sum-exp, each backward kernel yields its keys' exact term."""

    @staticmethod
    def forward(ctx: Any, kernel: Any, padding_kernel: Any, *inputs: Tensor) -> Tensor:
        output, logsumexp, *dropout_state = kernel.forward(*inputs[:3])
        padding_saved = []
        if padding_kernel:
            padding_output, *padding_saved = padding_kernel.forward(inputs[0], *inputs[3:])
            padding_term = padding_kernel.view_logsumexp(padding_saved[0])
            window_term = kernel.read_logsumexp(logsumexp).view(padding_term.shape)
            weights = torch.stack([window_term, padding_term]).softmax(0).to(output.dtype)
            window_weight, padding_weight = weights.flatten(1, 2)[..., None]
            output.mul_(window_weight).addcmul_(padding_output, padding_weight)
            if any(ctx.needs_input_grad):
                merged = torch.logaddexp(window_term, padding_term)
                kernel.write_logsumexp(logsumexp, merged.flatten(0, 1))
                padding_term.copy_(merged)
        ctx.kernels = kernel, padding_kernel
        ctx.save_for_backward(output, logsumexp, *dropout_state, *inputs, *padding_saved)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (kernel, padding_kernel), saved, grad = ctx.kernels, ctx.saved_tensors, grad.contiguous()
        grads = list(kernel.backward(grad, saved[4:7], *saved[:4]))
        if padding_kernel:
            output, query, key_value, padding_saved = saved[0], saved[4], saved[7:9], saved[9:]
            query_grad, *key_value_grads = padding_kernel.backward(
                grad, (query, *key_value), output, *padding_saved
            )
            grads[0] += query_grad
            grads += key_value_grads
        return None, None, *grads


def prepare_self_attention(
    x: Tensor,
    shapes: BucketShapes,
    num_heads: int,
    padding_cache: PaddingKVCache | None = None,
    causal: bool = False,
) -> Callable[[int], Callable[..., Tensor]]:
    """By layer index, a function of (query, key, value), which are packed like `x`."""
    lengths = get_window_lengths(shapes)
    attend = _WindowAttention(x, lengths, lengths, num_heads, padding_cache, causal)

    def compute_self_attention(layer_index: int, *qkv: Tensor) -> Tensor:
        if not padding_cache:
            return attend(*qkv)
        return attend(*qkv, padding_cache.keys[layer_index], padding_cache.values[layer_index])

    return lambda index: partial(compute_self_attention, index)


def prepare_cross_attention(
    shapes: BucketShapes, num_heads: int, encoder_outputs: Sequence[EncoderOutput]
) -> Callable[[Any, Tensor], Tensor]:
    """A function of (attention module, packed query)."""
    cache = encoder_outputs[0].padding_cache
    parts = [bucket.states.flatten(0, 1) for bucket in encoder_outputs]
    states = torch.cat([*parts, cache.states.to(parts[0].dtype)] if cache else parts)
    frame_counts = get_window_lengths([bucket.states.shape[:2] for bucket in encoder_outputs])
    token_counts = get_window_lengths(shapes)
    # The last window gets extra queries, so that the rows divide into MAX_ROW_CHUNKS chunks.
    extra_count = MAX_ROW_CHUNKS - int(token_counts.sum()) % MAX_ROW_CHUNKS
    token_counts[-1] += extra_count
    attend = _WindowAttention(states, token_counts, frame_counts, num_heads, cache)
    sizes = [int(frame_counts.sum()), len(cache.states) if cache else 0]

    def compute_cross_attention(attention: Any, query: Tensor) -> Tensor:
        key, value = project_key_value(attention, states)
        padding = []
        if cache:
            (key, padding_key), (value, padding_value) = key.split(sizes), value.split(sizes)
            padding = [padding_key, padding_value]
        output = attend(functional.pad(query, (0, 0, 0, extra_count)), key, value, *padding)
        return output[:-extra_count]

    return compute_cross_attention
