"""Attention over packed windows in one FlexAttention kernel, for compiled layers.

A query attends to two ranges of keys: its window's rows, and the padding cache's entries that
follow that window. The entries fill the first block of keys. Row counts are multiples of the block.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ray_asr.model.buckets import BucketShapes, EncoderOutput, get_window_lengths
from ray_asr.model.devices import get_compute_dtype, to_device
from ray_asr.model.kernels import project_key_value, split_heads
from ray_asr.model.padding_cache import PaddingKVCache

BLOCK_ROWS = 128
HEAD_DIM = 64  # of every released Whisper
# The row counts are symbolic, so the compiler can't infer either option.
_KERNEL_OPTIONS: Any = {"IS_DIVISIBLE": True, "FORCE_USE_FLEX_ATTENTION": True}


class _Pattern(NamedTuple):
    """The keys of each query, which all layers of a batch share."""

    starts: Tensor  # [queries]: of the window's keys
    ends: Tensor
    first_entries: Tensor  # [queries]: the first visible entry of the padding cache
    key_bias: Tensor | None  # [keys]; None without a padding cache
    blocks: tuple[Tensor, ...]  # as `BlockMask` takes them


def pad_rows(x: Tensor) -> Tensor:
    """At least two blocks, since the compiler specializes a dimension of size 1."""
    return functional.pad(x, (0, 0, 0, _round_row_count(len(x)) - len(x)))


def _round_row_count(row_count: int) -> int:
    return max(-(-row_count // BLOCK_ROWS), 2) * BLOCK_ROWS


def _pad_entries(x: Tensor) -> Tensor:
    """[..., entries, d_model] to one block, with the entries last."""
    return functional.pad(x, (0, 0, BLOCK_ROWS - x.shape[-2], 0))


def list_blocks(
    starts: np.ndarray, ends: np.ndarray, key_count: int, has_entries: bool
) -> list[np.ndarray]:
    """Counts and indices of the partly and the fully visible blocks, by query and then by key."""
    starts, ends = starts.reshape(-1, BLOCK_ROWS), ends.reshape(-1, BLOCK_ROWS)
    bounds = np.arange(0, key_count, BLOCK_ROWS)
    is_full = (starts.max(1)[:, None] <= bounds) & (ends.min(1)[:, None] >= bounds + BLOCK_ROWS)
    is_used = (starts.min(1)[:, None] < bounds + BLOCK_ROWS) & (ends.max(1)[:, None] > bounds)
    is_used[:, 0] |= has_entries
    is_partial, lists = is_used & ~is_full, []
    for mask in (is_partial, is_full, is_partial.T, is_full.T):
        lists += [mask.sum(1), np.argsort(~mask, kind="stable")]
    return [np.ascontiguousarray(array, np.int32)[None, None] for array in lists]


def _build_pattern(
    query_lengths: np.ndarray,
    key_lengths: np.ndarray,
    cache: PaddingKVCache | None,
    causal: bool,
    device: torch.device,
) -> _Pattern:
    query_count, offset = int(query_lengths.sum()), BLOCK_ROWS if cache else 0
    key_count = offset + _round_row_count(int(key_lengths.sum()))
    # The rows that `pad_rows` adds repeat the last query's pattern, and nothing attends to them.
    windows = np.repeat(np.arange(len(query_lengths)), query_lengths)
    rows = np.minimum(np.arange(_round_row_count(query_count)), query_count - 1)
    frame_counts, ends = key_lengths[windows[rows]], offset + key_lengths.cumsum()[windows[rows]]
    starts, ends = ends - frame_counts, rows + 1 if causal else ends
    first_entries, bias = np.zeros_like(rows), None
    if cache:
        first_entry = BLOCK_ROWS - len(cache.bias)
        first_entries = first_entry + np.searchsorted(cache.block_starts, frame_counts)
        bias = functional.pad(cache.bias, (first_entry, key_count - BLOCK_ROWS))
    starts_and_ends = (to_device(np.int32(x), device) for x in (starts, ends, first_entries))
    blocks = tuple(to_device(x, device) for x in list_blocks(starts, ends, key_count, bool(cache)))
    return _Pattern(*starts_and_ends, bias, blocks)  # type: ignore[call-arg, arg-type]


def _attend(pattern: _Pattern, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """All [rows, d_model]."""
    starts, ends, first_entries, bias, blocks = pattern

    def is_visible(batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        is_own = (column >= starts[row]) & (column < ends[row])
        if bias is None:
            return is_own
        return is_own | ((column >= first_entries[row]) & (column < BLOCK_ROWS))

    def add_bias(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return score if bias is None else score + bias[column]

    mask = BlockMask((len(query), len(key)), *blocks, (BLOCK_ROWS, BLOCK_ROWS), is_visible)  # type: ignore[call-arg, arg-type]
    query, key, value = (split_heads(x[None], x.shape[1] // HEAD_DIM) for x in (query, key, value))
    output = flex_attention(query, key, value, add_bias, mask, kernel_options=_KERNEL_OPTIONS)
    return output.transpose(1, 2).flatten(2)[0]


def _attend_with_entries(pattern: _Pattern, keys: Tensor, values: Tensor, *qkv: Tensor) -> Tensor:
    query, key, value = qkv
    return _attend(pattern, query, torch.cat([keys, key]), torch.cat([values, value]))


def _attend_to_states(pattern: _Pattern, states: Tensor, attention: Any, query: Tensor) -> Tensor:
    return _attend(pattern, query, *project_key_value(attention, states))


def prepare_self_attention(
    x: Tensor,
    shapes: BucketShapes,
    num_heads: int,
    padding_cache: PaddingKVCache | None = None,
    causal: bool = False,
) -> Callable[[int], Callable[..., Tensor]]:
    """By layer index, a function of (query, key, value), which are packed like `pad_rows(x)`."""
    lengths = get_window_lengths(shapes)
    pattern = _build_pattern(lengths, lengths, padding_cache, causal, x.device)
    if not padding_cache:
        return lambda index: partial(_attend, pattern)
    parts, dtype = (padding_cache.keys, padding_cache.values), get_compute_dtype(x)
    # Each layer gets its own tensors: the compiler would guard on a view's base and offset.
    keys, values = ([x.clone() for x in _pad_entries(part.to(dtype))] for part in parts)
    return lambda index: partial(_attend_with_entries, pattern, keys[index], values[index])


def prepare_cross_attention(
    shapes: BucketShapes, num_heads: int, encoder_outputs: Sequence[EncoderOutput]
) -> Callable[[Any, Tensor], Tensor]:
    """A function of (attention module, packed query)."""
    cache = encoder_outputs[0].padding_cache
    parts = [bucket.states.flatten(0, 1) for bucket in encoder_outputs]
    frame_counts = get_window_lengths([bucket.states.shape[:2] for bucket in encoder_outputs])
    frame_count, example = int(frame_counts.sum()), parts[0]
    parts.append(example.new_zeros(_round_row_count(frame_count) - frame_count, example.shape[1]))
    states = torch.cat([_pad_entries(cache.states.to(example.dtype)), *parts] if cache else parts)
    pattern = _build_pattern(get_window_lengths(shapes), frame_counts, cache, False, states.device)
    return partial(_attend_to_states, pattern, states)
