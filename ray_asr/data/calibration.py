"""Calibration windows for the padding KV cache: the first 2 s of a clip, padded to 30 s."""

from contextlib import suppress
from importlib.resources import files

import numpy as np
import pyarrow as pa

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.errors import AudioError
from ray_asr.audio.features import WindowFeatures, compute_padded_features
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import find_speech_bounds_sec

_WINDOW_COUNT, _MAX_CANDIDATES = 4, 32
_BUNDLED_FILES = ("en.ogg", "es.ogg")
_LEAD_SEC = 0.5
_AUDIO_SAMPLES = 2 * SAMPLE_RATE  # shorter than the shortest trimmed window


def _make_window(audio: np.ndarray, filters: np.ndarray) -> WindowFeatures:
    start = int(max(find_speech_bounds_sec(audio)[0] - _LEAD_SEC, 0) * SAMPLE_RATE)
    return compute_padded_features(audio[start : start + _AUDIO_SAMPLES], filters)


def load_calibration_windows(
    clips: pa.Table, filters: np.ndarray, max_windows: int = _WINDOW_COUNT
) -> list[WindowFeatures]:
    """Independent of seed and cursor. Unreadable clips are skipped: training reports them."""
    indices = np.random.default_rng(0).permutation(len(clips))[:_MAX_CANDIDATES]
    audios = []
    for clip in make_clips(clips.take(indices)):
        with suppress(AudioError):
            audios.append(clip.load_audio())
        if len(audios) == max_windows:
            break
    return [
        _make_window(audio, filters) for audio in audios or [np.zeros(_AUDIO_SAMPLES, np.float32)]
    ]


def load_bundled_calibration_windows(filters: np.ndarray) -> list[WindowFeatures]:
    """For inference, where a file's text must not depend on the other files."""
    directory = files("ray_asr.data") / "multilingual_speech"
    return [_make_window(load_audio(str(directory / name)), filters) for name in _BUNDLED_FILES]
