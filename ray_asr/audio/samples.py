"""Operations on decoded samples: downmixing, scaling and silence detection."""

from collections.abc import Sequence

import numpy as np

# The ITU-R BS.775 downmix. LFE is not quite 0, so that it is used if it is the only active channel.
_CHANNEL_WEIGHTS = {"FC": 1.0, "FL": 0.707, "FR": 0.707, "LFE": 1e-4}
_SURROUND_WEIGHT = 0.5
_MIN_ACTIVE_POWER_RATIO = 1e-4  # relative to the loudest channel
_POLARITY_BLOCK_SEC = 0.1
_POLARITY_CONTEXT_BLOCKS = 21
# Thresholds of 2xy / (x² + y²), which is -1 for y = -x. At -0.6, x + y is 6 dB below x - y.
_MIN_CONTEXT_CORRELATION = 0.6
_MIN_BLOCK_CORRELATION = 0.95

_SILENCE_RANGE = 1e-4  # 3 steps of 16-bit PCM, which covers dither
_MAX_FLOAT_PEAK = 8.0  # lossy codecs and float recorders exceed 1, but not by 18 dB
_INTEGER_SCALES = (2**7, 2**15, 2**23, 2**31)
_MAX_SPIKE_FRACTION = 0.01


def _find_inverted_blocks(reference: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """Map two arrays of [blocks, samples] to a mask of the blocks in which they would cancel."""
    product = 2 * np.vecdot(reference, channel)
    power = np.vecdot(reference, reference) + np.vecdot(channel, channel)

    def sum_context(values: np.ndarray) -> np.ndarray:
        sums = np.convolve(values, np.ones(_POLARITY_CONTEXT_BLOCKS))
        return sums[_POLARITY_CONTEXT_BLOCKS // 2 :][: len(values)]

    # Noise dominates a quiet block's correlation, so such a block takes its context's polarity.
    is_context_inverted = sum_context(product) < -_MIN_CONTEXT_CORRELATION * sum_context(power)
    return np.where(abs(product) > _MIN_BLOCK_CORRELATION * power, product < 0, is_context_inverted)


def mix_to_mono(channels: np.ndarray, names: Sequence[str], sample_rate: int) -> np.ndarray:
    """Downmix [channels, samples], negating a channel wherever its polarity is inverted.

    `names` are FFmpeg's channel names. Stereo, and channels without a layout, get equal weights.
    """
    channel_count, sample_count = channels.shape
    if channel_count == 1:
        return channels[0]
    block_size = max(round(_POLARITY_BLOCK_SEC * sample_rate), 1)
    padded = np.zeros((channel_count, sample_count + -sample_count % block_size), np.float32)
    padded[:, :sample_count] = channels
    blocks = padded.reshape(channel_count, -1, block_size)
    with np.errstate(over="ignore", invalid="ignore"):
        powers, weights = np.vecdot(padded, padded), np.ones(channel_count, np.float32)
        if channel_count > 2:
            weights[:] = [_CHANNEL_WEIGHTS.get(name, _SURROUND_WEIGHT) for name in names]
            weights[powers < _MIN_ACTIVE_POWER_RATIO * powers.max()] = 0
        # The first loud channel, since the loudest of two similar ones varies between excerpts.
        reference_index = np.argmax(powers * weights >= (powers * weights).max() / 4)
        for index in range(channel_count):
            if index != reference_index:
                blocks[index, _find_inverted_blocks(blocks[reference_index], blocks[index])] *= -1
    return (weights / weights.sum() @ padded)[:sample_count]


def normalize_scale(samples: np.ndarray) -> np.ndarray:
    """Rescale float samples that are on an integer scale, such as ±32768, to ±1."""
    peak = max(samples.max(), -samples.min())
    if peak <= _MAX_FLOAT_PEAK:
        return samples
    if np.count_nonzero(abs(samples) > 1) < _MAX_SPIKE_FRACTION * np.count_nonzero(samples):
        return samples.clip(-1, 1)
    # The factor of 2 allows for the resampler's overshoot.
    return samples / next((scale for scale in _INTEGER_SCALES if peak <= 2 * scale), 1)


def is_silent(samples: np.ndarray) -> bool:
    """Whether each channel of [channels, samples] or [samples] is constant, apart from dither."""
    return bool((samples.max(-1) - samples.min(-1) <= _SILENCE_RANGE).all())
