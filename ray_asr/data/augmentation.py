"""Speed perturbation, additive noise and SpecAugment."""

from dataclasses import dataclass, replace

import numpy as np
import soxr
from numpy.random import Generator

from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.audio.features import WINDOW_SEC
from ray_asr.data.clips import Clip

_SPEEDS = (0.9, 1.1)
_SNR_DB = (10, 30)
_MEL_FRAMES_PER_SEC = 100
_FREQUENCY_MASKS, _MAX_FREQUENCY_MASK_FRACTION = 2, 0.2
_SEC_PER_TIME_MASK, _MAX_TIME_MASK_FRAMES = 2.0, 20


def add_noise(audio: np.ndarray, snr_db: float, rng: Generator) -> np.ndarray:
    """Add white noise `snr_db` below the mean power of `audio`, and rescale to avoid clipping."""
    noise_std = np.sqrt(np.mean(np.square(audio))) * 10 ** (-snr_db / 20)
    noisy = audio + noise_std * rng.standard_normal(len(audio), np.float32)
    return noisy / max(1, np.abs(noisy).max())


def change_speed(audio: np.ndarray, speed: float) -> np.ndarray:
    """Resample by `speed`, which also shifts the pitch, unless the result would exceed a window."""
    if speed == 1 or len(audio) / speed >= WINDOW_SAMPLES:
        return audio
    return soxr.resample(audio, speed * SAMPLE_RATE, SAMPLE_RATE)


@dataclass(frozen=True)
class Augmentation:
    """Applies each of `kinds` with `probability`. A disabled kind draws no random number."""

    kinds: tuple[str, ...] = ()
    probability: float = 0.5

    def _should_apply(self, kind: str, rng: Generator) -> bool:
        return kind in self.kinds and rng.random() < self.probability

    def sample_speed(self, clip: Clip, rng: Generator) -> Clip:
        """Sample a speed factor. This precedes packing, which needs the resulting duration."""
        if not self._should_apply("speed", rng):
            return clip
        speed = float(rng.choice(_SPEEDS))
        return replace(clip, speed=speed, duration_sec=min(clip.duration_sec / speed, WINDOW_SEC))

    def apply_noise(self, audio: np.ndarray, rng: Generator) -> np.ndarray:
        if not self._should_apply("noise", rng):
            return audio
        return add_noise(audio, rng.uniform(*_SNR_DB), rng)

    def apply_spec_augment(self, mel: np.ndarray, audio_sec: float, rng: Generator) -> None:
        """Mask frequencies and times of `mel` [mels, frames] in place, excluding its padding."""
        if not self._should_apply("specaugment", rng):
            return
        unpadded = mel[:, : max(int(audio_sec * _MEL_FRAMES_PER_SEC), 1)]
        time_mask_count = round(audio_sec / _SEC_PER_TIME_MASK)
        masks = [(unpadded, int(_MAX_FREQUENCY_MASK_FRACTION * len(mel)))] * _FREQUENCY_MASKS
        masks += [(unpadded.T, _MAX_TIME_MASK_FRAMES)] * time_mask_count
        mask_value = unpadded.mean()
        for rows, max_width in masks:
            width = rng.integers(max_width + 1)
            start = rng.integers(len(rows) - width + 1)
            rows[start : start + width] = mask_value
