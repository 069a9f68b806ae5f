"""The audio on which a run is held to its starting model: its own, synthetic speech and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soxr

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.features import FRAMES_PER_SEC, MARGIN_FRAMES, MIN_FRAMES
from ray_asr.data.augmentation import add_noise
from ray_asr.data.clips import Clip, load_clips, make_clips
from ray_asr.data.keys import encode_values
from ray_asr.data.synthetic_noise import make_synthetic_noise

_SAMPLE_COUNT = (MIN_FRAMES - MARGIN_FRAMES) * SAMPLE_RATE // FRAMES_PER_SEC  # the shortest window
_EXCERPTS_PER_CLIP = 5
_MAX_LOG_SPEED = 0.2
_SNR_DB = 15, 50
MULTILINGUAL_SPEECH = Path(__file__).with_name("multilingual_speech")


@dataclass(frozen=True)
class Excerpt:
    audio: np.ndarray
    language: str = ""  # empty unless `audio` is unaltered speech


def _crop_audio(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    start = rng.integers(max(len(audio) - _SAMPLE_COUNT, 0) + 1)
    return audio[start : start + _SAMPLE_COUNT].copy()


def _perturb_audio(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resampling shifts pitch and formants, so that a few voices stand for many."""
    speed = np.exp(rng.uniform(-_MAX_LOG_SPEED, _MAX_LOG_SPEED))
    excerpt = _crop_audio(soxr.resample(audio, speed * SAMPLE_RATE, SAMPLE_RATE), rng)
    return add_noise(excerpt, rng.uniform(*_SNR_DB), rng) * rng.uniform(0.1, 1)


def _sample_clips(clips: pa.Table, count: int, rng: np.random.Generator) -> list[Clip]:
    """Clips with speech. Every language is equally likely."""
    indices = np.flatnonzero(pc.binary_length(clips["text"]).to_numpy())
    codes = encode_values(clips["language"])[0][indices]
    weights = 1 / np.bincount(codes)[codes]
    return make_clips(clips.take(rng.choice(indices, count, p=weights / weights.sum())))


def sample_excerpts(
    clips: pa.Table, count: int, seed: int, languages: Sequence[str]
) -> list[Excerpt]:
    """About `count` excerpts, which alternate in kind. Synthetic ones cycle through `languages`.

    Reversed speech stands in for other languages: the model spreads its guesses over many of them.
    """
    rng = np.random.default_rng([seed, 3])
    candidates = _sample_clips(clips, count // _EXCERPTS_PER_CLIP, rng)
    audios, excerpts = load_clips(list(dict.fromkeys(candidates)))[0], []
    files = [MULTILINGUAL_SPEECH / f"{code}.ogg" for code in languages]
    synthetic, load_file = cycle(filter(Path.exists, files)), cache(load_audio)
    for clip in candidates:
        if clip in audios:  # training reports the unreadable clips
            excerpts.append(Excerpt(_crop_audio(audios[clip], rng), clip.language))
            excerpts.append(Excerpt(_perturb_audio(audios[clip][::-1], rng)))
        for file in islice(synthetic, 2):
            excerpts.append(Excerpt(_perturb_audio(load_file(str(file)), rng)))
        excerpts.append(Excerpt(make_synthetic_noise(_SAMPLE_COUNT, rng)))
    return excerpts
