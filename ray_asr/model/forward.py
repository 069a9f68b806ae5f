"""Whisper's forward pass over the modules of a transformers model, for variable-length windows.

All windows are packed into one [rows, d_model] matrix, and only attention depends on the device.
Dropout is not applied: it is 0 in every released Whisper.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, pairwise
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ray_asr.audio.features import WindowFeatures
from ray_asr.model import bucketed_attention, flex_attention, varlen_attention
from ray_asr.model.buckets import EncoderOutput, get_row_indices, get_window_lengths, unpack_buckets
from ray_asr.model.devices import get_compute_dtype, to_device, uses_varlen_attention
from ray_asr.model.kernels import apply_linear, apply_weight, is_plain_linear, project_key_value
from ray_asr.model.loss import TrainingLoss, sum_cross_entropy
from ray_asr.model.padding_cache import PaddingKVCache
from ray_asr.text.labels import IGNORE_INDEX, Label

_VOCABULARY_ALIGNMENT = 64
_MIN_PADDED_ROWS = 300  # for fewer, copying the weight costs more than the slower kernel


@dataclass(frozen=True)
class LayerOptions:
    recompute: bool = False  # activation checkpointing
    compiled: bool = False


_EAGER = LayerOptions()


def _select_attention(device: torch.device, options: LayerOptions) -> ModuleType:
    """The module with this device's `prepare_self_attention` and `prepare_cross_attention`."""
    if options.compiled:
        return flex_attention
    return varlen_attention if uses_varlen_attention(device) else bucketed_attention


def _normalize(layer_norm: Any, x: Tensor) -> Tensor:
    """Casts once, where autocast would cast for each linear layer that takes the result."""
    return layer_norm(x).to(get_compute_dtype(x))


def forward_layer(
    layer: Any,
    self_attention: Callable[[Tensor, Tensor, Tensor], Tensor],
    cross_attention: Callable[[Tensor], Tensor] | None,
    x: Tensor,
) -> Tensor:
    """Apply one layer to `x` [..., d_model]. An encoder layer has no `cross_attention`.

    `self_attention(query, key, value)` and `cross_attention(query)` return the input of `out_proj`.
    """
    attention, normalized = layer.self_attn, _normalize(layer.self_attn_layer_norm, x)
    query = apply_linear(attention.q_proj, normalized)
    output = self_attention(query, *project_key_value(attention, normalized))
    x = x + apply_linear(attention.out_proj, output)
    if cross_attention is not None:
        attention, normalized = layer.encoder_attn, _normalize(layer.encoder_attn_layer_norm, x)
        output = cross_attention(apply_linear(attention.q_proj, normalized))
        x = x + apply_linear(attention.out_proj, output)
    hidden = functional.gelu(apply_linear(layer.fc1, _normalize(layer.final_layer_norm, x)))
    return x + apply_linear(layer.fc2, hidden)


@cache
def _compile_layer() -> Callable[..., Tensor]:
    """One graph serves all layers of a kind and all row counts.

    `deterministic` stops the compiler from timing kernels that round differently.
    """
    options: Any = {"deterministic": True}
    return torch.compile(forward_layer, fullgraph=True, dynamic=True, options=options)


def _run_layers(layers: Sequence[tuple[Any, ...]], x: Tensor, options: LayerOptions) -> Tensor:
    """Each of `layers` has the arguments of `forward_layer` that precede `x`."""
    function: Any = _compile_layer() if options.compiled else forward_layer
    row_count = len(x)
    x = flex_attention.pad_rows(x) if options.compiled else x
    for arguments in layers:
        if options.recompute and torch.is_grad_enabled():
            x = checkpoint(partial(function, *arguments), x, use_reentrant=False)
        else:
            x = function(*arguments, x)
    return x[:row_count] if options.compiled else x


def _concatenate_mels(windows: Sequence[WindowFeatures], device: torch.device) -> Tensor:
    """A zero column, then each window's mel frames -1 to 2 × length, zero where it has none."""
    column_count = 1 + sum(2 * len(window) + 2 for window in windows)
    staged = torch.empty(len(windows[0].mel), column_count, pin_memory=device.type == "cuda")
    packed, start = staged.numpy(), 2
    packed.fill(0)
    for window in windows:
        mel = window.mel[:, : 2 * len(window) + 1]
        packed[:, start : start + mel.shape[1]] = mel
        start += 2 * len(window) + 2
    return staged.to(device, non_blocking=True)


def embed_features(encoder: Any, windows: Sequence[WindowFeatures]) -> Tensor:
    """The input of the first encoder layer: [frames of all windows, d_model].

    The convolutions are matrix products over each frame's three inputs, since cuDNN would plan
    them again for every new frame count.
    """
    conv1, conv2, lengths = encoder.conv1, encoder.conv2, np.array([len(w) for w in windows])
    device, (window_indices, positions) = conv1.weight.device, get_row_indices(lengths)
    mel = _concatenate_mels(windows, device).to(get_compute_dtype(conv1.weight))
    patches = mel.unfold(1, 3, 1).transpose(0, 1).flatten(1)
    hidden = apply_weight(patches, conv1.weight.flatten(1), conv1.bias)
    # Each window's row -1 is conv2's zero padding, and gelu(0) is 0.
    starts = np.cumsum(2 * lengths + 2) - (2 * lengths + 2)
    hidden = functional.gelu(hidden.index_fill_(0, to_device(starts, device), 0))
    patch_rows = (starts[window_indices] + 2 * positions)[:, None] + np.arange(3)
    patches = hidden.index_select(0, to_device(patch_rows.ravel(), device)).view(len(positions), -1)
    stem = functional.gelu(apply_weight(patches, conv2.weight.mT.flatten(1), conv2.bias))
    return functional.embedding(to_device(positions, device), encoder.embed_positions.weight) + stem


def encode_windows(
    model: Any,
    windows: Sequence[WindowFeatures],
    padding_cache: PaddingKVCache | None = None,
    options: LayerOptions = _EAGER,
) -> list[EncoderOutput]:
    """One output per bucket, in order. `padding_cache` replaces the padding of trimmed windows."""
    encoder, num_heads = model.model.encoder, model.config.encoder_attention_heads
    shapes = [torch.Size([len(list(bucket)), length]) for length, bucket in groupby(windows, len)]
    with torch.set_grad_enabled(torch.is_grad_enabled() and is_trainable(encoder)):
        x = embed_features(encoder, windows)
        attention = _select_attention(x.device, options)
        self_attention = attention.prepare_self_attention(x, shapes, num_heads, padding_cache)
        layers = [(layer, self_attention(i), None) for i, layer in enumerate(encoder.layers)]
        x = _run_layers(layers, x, options)
        buckets = unpack_buckets(_normalize(encoder.layer_norm, x), shapes)
        return [EncoderOutput(states, padding_cache) for states in buckets]


def is_trainable(module: Any) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _pad_tokens(sequences: Sequence[list[int]], padding_value: int) -> np.ndarray:
    length = max(map(len, sequences))
    return np.array([tokens + [padding_value] * (length - len(tokens)) for tokens in sequences])


def project_vocabulary(projection: Any, x: Tensor) -> Tensor:
    """Whisper's vocabulary sizes are not multiples of 8, which a GPU's fast kernels need."""
    dtype = get_compute_dtype(x)
    if not x.is_cuda or dtype == torch.float32 or not is_plain_linear(projection):
        return apply_linear(projection, x)
    if (size := len(projection.weight)) % _VOCABULARY_ALIGNMENT == 0 or len(x) < _MIN_PADDED_ROWS:
        return apply_linear(projection, x)
    weight = functional.pad(projection.weight.to(dtype), (0, 0, 0, -size % _VOCABULARY_ALIGNMENT))
    return functional.linear(x, weight)[:, :size]


def compute_logits(
    model: Any,
    encoded: Sequence[EncoderOutput],
    labels: Sequence[Label],
    options: LayerOptions = _EAGER,
) -> tuple[Tensor, Tensor]:
    """Logits [tokens, vocab_size] and targets [tokens], omitting targets that are IGNORE_INDEX."""
    decoder, device = model.model.decoder, encoded[0].states.device
    offsets = np.cumsum([0, *(len(output.states) for output in encoded)])
    buckets = [labels[start:end] for start, end in pairwise(offsets)]
    inputs = [_pad_tokens([label.inputs for label in bucket], 0) for bucket in buckets]
    shapes = [torch.Size(tokens.shape) for tokens in inputs]
    _, positions = get_row_indices(get_window_lengths(shapes))
    padded = [_pad_tokens([label.targets for label in bucket], IGNORE_INDEX) for bucket in buckets]
    targets = np.concatenate(padded, axis=None)
    x = decoder.embed_tokens(to_device(np.concatenate(inputs, axis=None), device))
    x = x + functional.embedding(to_device(positions, device), decoder.embed_positions.weight)
    attention, num_heads = _select_attention(device, options), model.config.decoder_attention_heads
    self_attention = attention.prepare_self_attention(x, shapes, num_heads, causal=True)
    cross_attention = attention.prepare_cross_attention(shapes, num_heads, encoded)
    layers = [
        (layer, self_attention(index), partial(cross_attention, layer.encoder_attn))
        for index, layer in enumerate(decoder.layers)
    ]
    x = _run_layers(layers, x, options)
    loss_indices = np.flatnonzero(targets != IGNORE_INDEX)
    x = decoder.layer_norm(x.index_select(0, to_device(loss_indices, device)))
    return project_vocabulary(model.proj_out, x), to_device(targets[loss_indices], device)


def compute_loss_sum(
    model: Any,
    encoded: Sequence[EncoderOutput],
    labels: Sequence[Label],
    options: LayerOptions = _EAGER,
    loss: TrainingLoss | None = None,
) -> Tensor:
    """The plain cross-entropy, unless `loss` is given."""
    logits, targets = compute_logits(model, encoded, labels, options)
    return loss.sum_terms(logits, targets, labels) if loss else sum_cross_entropy(logits, targets)
