"""The times of given tokens, by dynamic time warping over the decoder's cross-attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ray_asr.audio.features import FRAMES_PER_SEC
from ray_asr.model.bucketed_attention import BiasedStates
from ray_asr.model.forward import project_vocabulary
from ray_asr.model.kernels import compute_attention, project_key_value, split_heads
from ray_asr.model.kv_cache import KVCache

_MEDIAN_FILTER_FRAMES = 7


def _get_alignment_heads(model: Any) -> list[list[int]]:
    """(layer, head) pairs. A distilled model often lists its teacher's, which it lacks."""
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    listed = getattr(model.generation_config, "alignment_heads", None)
    if listed and all(layer < layers and head < heads for layer, head in listed):
        return listed
    return [[layer, head] for layer in range(layers // 2, layers) for head in range(heads)]


class _AttentionRecorder(KVCache):
    """For one window. `scores` has [heads, tokens, frames] for each layer with alignment heads."""

    def __init__(self, model: Any, encoded: BiasedStates, length: int) -> None:
        super().__init__(model, encoded, length)
        self.scores: list[Tensor] = []
        self._heads: dict[Any, list[int]] = {}
        for layer, head in _get_alignment_heads(model):
            self._heads.setdefault(self._decoder.layers[layer].encoder_attn, []).append(head)

    def compute_cross_attention(self, attention: Any, query: Tensor) -> Tensor:
        if not (heads := self._heads.get(attention)):
            return super().compute_cross_attention(attention, query)
        key, value = project_key_value(attention, self._states)
        queries, keys = (split_heads(x, attention.num_heads)[0, heads] for x in (query, key))
        self.scores.append(queries.float() @ keys.float().mT * attention.head_dim**-0.5)
        return compute_attention(query, key, value, attention.num_heads, self._bias)


def find_row_starts(costs: np.ndarray) -> np.ndarray:
    """The column at which the cheapest monotonic path through `costs` enters each row."""
    row_count, column_count = costs.shape
    entries = np.empty(costs.shape, np.int64)  # where each cell's path entered its row
    is_diagonal = np.zeros(costs.shape, bool)
    columns, arrival = np.arange(column_count), np.r_[0, np.full(column_count - 1, np.inf)]
    for row, cumulative in enumerate(costs.cumsum(1, np.float64)):
        # A cell's total is the minimum, over entry columns, of the arrival and the costs since.
        offsets = arrival - cumulative + costs[row]
        best = np.minimum.accumulate(offsets)
        entries[row] = np.maximum.accumulate(np.where(offsets <= best, columns, 0))
        arrival = best + cumulative
        is_diagonal[row, 1:] = arrival[:-1] < arrival[1:]
        arrival[1:] = np.minimum(arrival[:-1], arrival[1:])
    starts, column = np.empty(row_count, np.int64), column_count - 1
    for row in reversed(range(row_count)):
        starts[row] = entries[row, column]
        column = starts[row] - is_diagonal[row - 1, starts[row]]
    return starts


@torch.no_grad()
def align_tokens(
    model: Any, encoded: BiasedStates, frame_count: int, prefix: Sequence[int], text: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """For one window whose audio has `frame_count` frames.

    Returns the start of each token of `text` and the end of the last, and their probabilities.
    """
    tokens = torch.tensor([[*prefix, *text]], device=encoded[0].device)
    recorder = _AttentionRecorder(model, encoded, tokens.shape[1])
    hidden = recorder.append_tokens(tokens)[0, len(prefix) - 1 : -1]
    logits = project_vocabulary(model.proj_out, hidden)[:, : model.generation_config.eos_token_id]
    probabilities = logits.float().softmax(1).gather(1, tokens[:, len(prefix) :].T)[:, 0]
    weights = torch.cat(recorder.scores)[:, :, : max(frame_count, 1)].softmax(2)
    centered = weights - weights.mean(1, keepdim=True)
    matrix = (centered / (centered.square().mean(1, keepdim=True).sqrt() + 1e-9)).mean(0)
    padded = torch.nn.functional.pad(matrix, (_MEDIAN_FILTER_FRAMES // 2,) * 2, "replicate")
    smoothed = padded[len(prefix) - 1 :].unfold(1, _MEDIAN_FILTER_FRAMES, 1).median(2).values
    starts = find_row_starts(-smoothed.cpu().numpy())
    return starts / FRAMES_PER_SEC, probabilities.cpu().numpy()
