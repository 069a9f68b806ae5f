"""Whisper's log-mel features in NumPy, for padded and trimmed windows."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW_SEC = 30
FRAMES_PER_SEC = 50  # of the encoder, which halves the mel frames
WINDOW_FRAMES = WINDOW_SEC * FRAMES_PER_SEC
_FFT_SAMPLES = 400
_HOP_SAMPLES = 160
_FRAME_SAMPLES = 2 * _HOP_SAMPLES
_HANN = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)

MARGIN_FRAMES = 8  # the minimum padding after the audio
LENGTH_BUCKET_FRAMES = 32  # few distinct lengths, so that windows can be stacked
MIN_FRAMES = 4 * LENGTH_BUCKET_FRAMES


@dataclass(frozen=True)
class WindowFeatures:
    """The first `length` frames of a 30 s window."""

    mel: np.ndarray  # [mels, 2 × length or more]
    length: int

    def __len__(self) -> int:
        return self.length


@cache
def get_mel_filters(n_mels: int) -> np.ndarray:
    """Slaney's filters, [201, n_mels]. Importing transformers for them would take seconds."""
    log_step = np.log(6.4) / 27  # the scale is linear up to mel 15, which is 1 kHz
    mels = np.linspace(0, 15 + np.log(8) / log_step, n_mels + 2)
    edges = np.where(mels < 15, 200 * mels / 3, 1000 * np.exp(log_step * (mels - 15)))
    distances = np.linspace(0, 8000, _FFT_SAMPLES // 2 + 1)[:, None] - edges
    widths = np.diff(edges)
    triangles = np.minimum(distances[:, :-2] / widths[:-1], -distances[:, 2:] / widths[1:])
    return (triangles.clip(0) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


def compute_log_mel(
    audio: np.ndarray, filters: np.ndarray, frame_count: int = WINDOW_FRAMES
) -> np.ndarray:
    """Return [mels, 2 × frame_count] for zero-padded `audio`. The padding skips the FFT."""
    signal_frames = min(2 * frame_count, len(audio) // _HOP_SAMPLES + 3)
    padded = np.zeros(min(2 * frame_count, signal_frames + 3) * _HOP_SAMPLES, np.float32)
    padded[: len(audio)] = audio
    padded = np.pad(padded, _FFT_SAMPLES // 2, "reflect")
    stft_frames = sliding_window_view(padded, _FFT_SAMPLES)[::_HOP_SAMPLES][:signal_frames]
    spectrum = np.fft.rfft(stft_frames * _HANN)
    log_power = np.log10(np.maximum((spectrum.real**2 + spectrum.imag**2) @ filters, 1e-10))
    floor = max(log_power.max() - 8, -10)
    mel = np.full((filters.shape[1], 2 * frame_count), floor, np.float32)
    mel[:, :signal_frames] = np.maximum(log_power, floor).T
    return (mel + 4) / 4


def compute_padded_features(audio: np.ndarray, filters: np.ndarray) -> WindowFeatures:
    """Compute the full 30 s window, as every Whisper runtime does."""
    return WindowFeatures(compute_log_mel(audio, filters), WINDOW_FRAMES)


def compute_trimmed_features(audio: np.ndarray, filters: np.ndarray) -> WindowFeatures:
    """Compute the audio and a short margin. `PaddingKVCache` replaces the remaining frames."""
    min_length = max(-(-len(audio) // _FRAME_SAMPLES) + MARGIN_FRAMES, MIN_FRAMES)
    length = -(-min_length // LENGTH_BUCKET_FRAMES) * LENGTH_BUCKET_FRAMES
    if length >= WINDOW_FRAMES:
        return compute_padded_features(audio, filters)
    # The convolutions' receptive field extends one frame further.
    return WindowFeatures(compute_log_mel(audio, filters, length + 1), length)
