"""Random non-speech audio: noise, tones and clicks, with random spectra and envelopes."""

import numpy as np
from numpy.random import Generator

from ray_asr.audio.decoding import SAMPLE_RATE

_SILENCE_PROBABILITY = 0.05
_PEAK_DB = (-45, -1)


def _make_random_curve(length: int, max_knots: int, rng: Generator) -> np.ndarray:
    """Linear interpolation between a random number of standard normal values."""
    knot_count = int(rng.integers(2, max_knots + 1))
    knots = rng.standard_normal(knot_count)
    return np.interp(np.linspace(0, knot_count - 1, length), np.arange(knot_count), knots)


def _make_tone(length: int, rng: Generator) -> np.ndarray:
    """A sawtooth wave whose pitch drifts."""
    drift = rng.uniform(0, 0.3) * _make_random_curve(length, 7, rng)
    pitch_hz = np.exp(rng.uniform(np.log(20), np.log(1000)) + drift)
    return np.cumsum(pitch_hz / SAMPLE_RATE) % 1 - 0.5


def _make_clicks(length: int, rng: Generator) -> np.ndarray:
    """Decaying bursts of noise, at regular or random times."""
    click_count, positions = int(np.exp(rng.uniform(0.7, 4))), np.arange(length)
    regular = np.linspace(0, length, click_count, endpoint=False)
    onsets = regular if rng.random() < 0.5 else np.sort(rng.uniform(0, length, click_count))
    elapsed = (positions - onsets[np.searchsorted(onsets, positions, "right") - 1]) % length
    decay_samples = np.exp(rng.uniform(np.log(0.001), np.log(0.1))) * SAMPLE_RATE
    return rng.standard_normal(length) * np.exp(-elapsed / decay_samples)


def _make_source(length: int, rng: Generator) -> np.ndarray:
    kind = rng.choice([_make_tone, _make_clicks, None, None])  # type: ignore[arg-type]
    signal = kind(length, rng) if kind else rng.standard_normal(length)
    spectrum = np.fft.rfft(signal)
    slope = np.arange(20, len(spectrum) + 20) ** -rng.uniform(0, 1)
    spectrum *= slope * np.exp(_make_random_curve(len(spectrum), 23, rng))
    envelope = np.exp(rng.uniform(0, 1) * _make_random_curve(length, 23, rng))
    signal = np.fft.irfft(spectrum, length) * envelope
    return signal / np.abs(signal).max()


def make_synthetic_noise(length: int, rng: Generator) -> np.ndarray:
    """`length` samples of two sources at different levels, or of silence."""
    if rng.random() < _SILENCE_PROBABILITY:
        return np.zeros(length, np.float32)
    mixture = _make_source(length, rng) + 10 ** -rng.uniform(0, 2) * _make_source(length, rng)
    peak = 10 ** (rng.uniform(*_PEAK_DB) / 20)
    return (peak * mixture / np.abs(mixture).max()).astype(np.float32)
