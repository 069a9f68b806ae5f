"""Attention over packed windows in one call per bucket, which minimizes the arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ray_asr.audio.features import WINDOW_FRAMES
from ray_asr.model.buckets import BucketShapes, EncoderOutput, pack_buckets, unpack_buckets
from ray_asr.model.kernels import (
    compute_attention,
    is_fused_attention_faster,
    is_plain_linear,
    project_key_value,
    split_heads,
)
from ray_asr.model.padding_cache import PaddingKVCache

# Up to this many tokens per window, absorbing k_proj and v_proj costs less than projecting frames.
_MAX_ABSORBED_TOKENS = 40

# Encoder states [batch, positions, d_model] and their attention bias [batch, positions].
type BiasedStates = tuple[Tensor, Tensor | None]


def _slice_padding(
    padding_cache: PaddingKVCache | None, shape: torch.Size
) -> tuple[PaddingKVCache | None, Tensor | None]:
    """The entries that follow a bucket's frames, and the attention bias of frames and entries."""
    batch_size, length = shape
    if not padding_cache or length >= WINDOW_FRAMES:
        return None, None
    padding = padding_cache.slice_from(length)
    return padding, functional.pad(padding.bias, (length, 0)).expand(batch_size, -1)


def _append_padding(bucket: Tensor, padding: Tensor) -> Tensor:
    """Append `padding` [entries, d_model] to every window of `bucket` [batch, length, d_model]."""
    return torch.cat([bucket, padding.to(bucket.dtype).expand(len(bucket), -1, -1)], 1)


def prepare_self_attention(
    x: Tensor,
    shapes: BucketShapes,
    num_heads: int,
    padding_cache: PaddingKVCache | None = None,
    causal: bool = False,
) -> Callable[[int], Callable[..., Tensor]]:
    """By layer index, a function of (query, key, value), which are packed like `x`."""
    paddings = [_slice_padding(padding_cache, shape) for shape in shapes]

    def compute_self_attention(layer_index: int, *qkv: Tensor) -> Tensor:
        outputs, buckets = [], (unpack_buckets(packed, shapes) for packed in qkv)
        for (padding, bias), query, key, value in zip(paddings, *buckets, strict=True):
            if padding:
                key = _append_padding(key, padding.keys[layer_index])
                value = _append_padding(value, padding.values[layer_index])
            outputs.append(compute_attention(query, key, value, num_heads, bias, causal))
        return pack_buckets(outputs)

    return lambda index: partial(compute_self_attention, index)


def can_absorb_projections(attention: Any) -> bool:
    return is_plain_linear(attention.k_proj) and is_plain_linear(attention.v_proj)


def _attend_to_states(query: Tensor, states: Tensor, bias: Tensor | None) -> Tensor:
    """`states` are both the keys and the values. A GPU has no fast kernel for so wide a head."""
    mask = None if bias is None else bias[:, None].to(query.dtype)
    if is_fused_attention_faster(query):
        query, states, mask = (
            query[:, None],
            states[:, None],
            mask if mask is None else mask[:, None],
        )
        return functional.scaled_dot_product_attention(query, states, states, mask, scale=1)[:, 0]
    scores = query @ states.mT
    return (scores if mask is None else scores + mask).softmax(-1) @ states


def compute_absorbed_cross_attention(
    attention: Any, queries: Sequence[Tensor], encoded: Sequence[BiasedStates]
) -> Tensor:
    """Cross-attention as softmax((q·Wₖ)·Eᵀ)·E·Wᵥᵀ, which never projects the encoder states E.

    `queries` has one [batch, tokens, d_model] per bucket. The result is packed: [rows, d_model].
    """
    num_heads, shapes = attention.num_heads, [query.shape[:2] for query in queries]
    scaled = split_heads(pack_buckets(queries)[None] * attention.head_dim**-0.5, num_heads)[0]
    absorbed = (scaled @ attention.k_proj.weight.unflatten(0, (num_heads, -1))).transpose(0, 1)
    contexts = []  # one [batch, tokens, heads, d_model] per bucket
    for query, (states, bias) in zip(unpack_buckets(absorbed, shapes), encoded, strict=True):
        contexts.append(_attend_to_states(query.flatten(1, 2), states, bias).view(query.shape))
    context = pack_buckets(contexts).transpose(0, 1)
    output = context @ attention.v_proj.weight.unflatten(0, (num_heads, -1)).mT
    return output.transpose(0, 1).flatten(1) + attention.v_proj.bias


def append_padding_states(bucket: EncoderOutput) -> BiasedStates:
    padding, bias = _slice_padding(bucket.padding_cache, bucket.states.shape[:2])
    return _append_padding(bucket.states, padding.states) if padding else bucket.states, bias


def prepare_cross_attention(
    shapes: BucketShapes, num_heads: int, encoder_outputs: Sequence[EncoderOutput]
) -> Callable[[Any, Tensor], Tensor]:
    """A function of (attention module, packed query). Short labels use the absorbed form."""
    encoded = [append_padding_states(bucket) for bucket in encoder_outputs]

    def compute_cross_attention(attention: Any, packed: Tensor) -> Tensor:
        can_absorb, outputs = can_absorb_projections(attention), []
        buckets = zip(unpack_buckets(packed, shapes), encoded, strict=True)
        groups = groupby(buckets, lambda pair: pair[0].shape[1] <= _MAX_ABSORBED_TOKENS)
        for is_short, group in groups:
            if is_short and can_absorb:
                queries, group_states = zip(*group, strict=True)
                outputs.append(compute_absorbed_cross_attention(attention, queries, group_states))
                continue
            for query, (states, bias) in group:
                key, value = project_key_value(attention, states)
                outputs.append(compute_attention(query, key, value, num_heads, bias).flatten(0, 1))
        return torch.cat(outputs)

    return compute_cross_attention
