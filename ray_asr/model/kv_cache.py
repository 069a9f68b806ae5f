"""The decoder's incremental forward pass, over a preallocated cache of keys and values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ray_asr.model.bucketed_attention import (
    BiasedStates,
    can_absorb_projections,
    compute_absorbed_cross_attention,
)
from ray_asr.model.forward import forward_layer
from ray_asr.model.kernels import (
    compute_attention,
    disable_cudnn_attention,
    project_key_value,
    split_heads,
)

# For more query rows per window, projecting the encoder states costs less than absorbing.
_MAX_ABSORBED_ROWS = 40


class KVCache:
    """Each window has `beam_size` consecutive rows, which share its encoder states."""

    def __init__(self, model: Any, encoded: BiasedStates, length: int, beam_size: int = 1) -> None:
        self._decoder, self._beam_size = model.model.decoder, beam_size
        self._states, self._bias = encoded
        heads, row_count = model.config.decoder_attention_heads, len(self._states) * beam_size
        shape = len(self._decoder.layers), 2, row_count, heads, length
        self._self_attention_cache = self._states.new_empty(*shape, model.config.d_model // heads)
        self._cross_attention_cache: dict[Any, Sequence[Tensor]] = {}  # for quantized layers only
        self.position = 0

    def _compute_self_attention(self, cache: Tensor, query: Tensor, *key_value: Tensor) -> Tensor:
        heads, end = cache.shape[2], self.position + query.shape[1]
        key, value = cache[:, :, :, :end]
        for cached, new in zip((key, value), key_value, strict=True):
            cached[:, :, self.position :] = split_heads(new, heads)
        output = functional.scaled_dot_product_attention(
            split_heads(query, heads), key, value, is_causal=not self.position
        )
        return output.transpose(1, 2).flatten(2)

    def compute_cross_attention(self, attention: Any, query: Tensor) -> Tensor:
        states, bias = self._states, self._bias
        grouped = query.reshape(len(states), -1, query.shape[-1])
        can_absorb = can_absorb_projections(attention)
        if can_absorb and grouped.shape[1] <= _MAX_ABSORBED_ROWS:
            output = compute_absorbed_cross_attention(attention, [grouped], [(states, bias)])
            return output.view(query.shape)
        key_value = self._cross_attention_cache.get(attention)
        key, value = key_value or project_key_value(attention, states)
        if not can_absorb:
            self._cross_attention_cache[attention] = key, value
        return compute_attention(grouped, key, value, attention.num_heads, bias).view(query.shape)

    def append_tokens(self, tokens: Tensor) -> Tensor:
        """Return the hidden states of `tokens` [rows, length]. Only the first call may be longer
        than one token."""
        decoder, end = self._decoder, self.position + tokens.shape[1]
        x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[self.position : end]
        with disable_cudnn_attention():
            for layer, cache in zip(decoder.layers, self._self_attention_cache, strict=True):
                self_attention = partial(self._compute_self_attention, cache)
                cross_attention = partial(self.compute_cross_attention, layer.encoder_attn)
                x = forward_layer(layer, self_attention, cross_attention, x)
        self.position = end
        return decoder.layer_norm(x)

    def select_rows(self, rows: Tensor) -> None:
        """Reorder or drop rows in place. The encoder states are unchanged."""
        filled = self._self_attention_cache[..., : self.position, :]
        filled[:, :, : len(rows)] = filled.index_select(2, rows)
        self._self_attention_cache = self._self_attention_cache[:, :, : len(rows)]

    def select_windows(self, indices: Tensor) -> None:
        self.select_rows(get_beam_rows(indices, self._beam_size))
        self._states = self._states.index_select(0, indices)
        self._bias = None if self._bias is None else self._bias[indices]
        for attention, key_value in self._cross_attention_cache.items():
            self._cross_attention_cache[attention] = [tensor[indices] for tensor in key_value]


def get_beam_rows(window_indices: Tensor, beam_size: int) -> Tensor:
    beams = torch.arange(beam_size, device=window_indices.device)
    return (window_indices[:, None] * beam_size + beams).flatten()
