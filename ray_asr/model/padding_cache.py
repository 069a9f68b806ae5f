"""Precomputed encoder keys, values and states of a window's padding, for use by trimmed windows.

Whisper needs its padding as an attention sink, above all a few dozen outlier frames whose positions
differ between models. The padding's activations barely depend on the preceding speech, so a few
padded calibration windows supply them for all windows.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class PaddingKVCache:
    """Entries in block order. Each is one outlier frame, or the mean of a block's other frames."""

    block_starts: np.ndarray  # [entries]: the first frame of each entry's block
    bias: Tensor  # [entries]: attention bias, log(pooled frame count)
    keys: Tensor  # [layers, entries, d_model]
    values: Tensor  # [layers, entries, d_model]
    states: Tensor  # [entries, d_model]

    def slice_from(self, frame_count: int) -> PaddingKVCache:
        """The entries that follow a window trimmed to `frame_count` frames."""
        tail = slice(int(np.searchsorted(self.block_starts, frame_count)), None)
        keys, values, states = self.keys[:, tail], self.values[:, tail], self.states[tail]
        return PaddingKVCache(self.block_starts[tail], self.bias[tail], keys, values, states)
