"""Computing a PaddingKVCache from a few padded calibration windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ray_asr.audio.features import LENGTH_BUCKET_FRAMES, MIN_FRAMES, WINDOW_FRAMES, WindowFeatures
from ray_asr.model.forward import embed_features, forward_layer
from ray_asr.model.kernels import compute_attention
from ray_asr.model.padding_cache import PaddingKVCache

_OUTLIER_FRAME_COUNT = 80


def _assign_frames(states: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each cache entry's block start, and a mask [entries, frames] of the frames that it pools."""
    block_size = LENGTH_BUCKET_FRAMES
    blocks = np.split(states.cpu().numpy(), np.arange(MIN_FRAMES, WINDOW_FRAMES, block_size))[1:]
    distances = np.concatenate([np.linalg.norm(block - block.mean(0), axis=1) for block in blocks])
    outliers = MIN_FRAMES + np.argsort(-distances, kind="stable")[:_OUTLIER_FRAME_COUNT]
    # A frame's entry ID encodes its block and, for an outlier frame, its offset in that block.
    entry_ids = np.arange(WINDOW_FRAMES) // block_size * (block_size + 1)
    entry_ids[outliers] += 1 + outliers % block_size
    entries = np.unique(entry_ids[MIN_FRAMES:])
    return entries // (block_size + 1) * block_size, entries[:, None] == entry_ids


def _record_activations(model: Any, window: WindowFeatures) -> Tensor:
    """[2 × layers + 1, frames, d_model]: each layer's keys and values, then the encoder output."""
    encoder, activations = model.model.encoder, []

    def compute_self_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        activations.extend([key, value])
        return compute_attention(query, key, value, model.config.encoder_attention_heads)

    x = embed_features(encoder, [window])[None]
    for layer in encoder.layers:
        x = forward_layer(layer, compute_self_attention, None, x)
    return torch.cat([tensor.float() for tensor in (*activations, encoder.layer_norm(x))])


@torch.no_grad()
def build_padding_cache(model: Any, windows: Sequence[WindowFeatures]) -> PaddingKVCache:
    """Average over the calibration `windows`. Valid until the encoder's weights change."""
    activations = _record_activations(model, windows[0])
    for window in windows[1:]:
        activations += _record_activations(model, window)
    activations /= len(windows)
    block_starts, mask = _assign_frames(activations[-1])
    weights = torch.from_numpy(mask).to(activations)
    frame_counts = weights.sum(1)
    pooled = weights / frame_counts[:, None] @ activations
    return PaddingKVCache(block_starts, frame_counts.log(), pooled[:-1:2], pooled[1::2], pooled[-1])
