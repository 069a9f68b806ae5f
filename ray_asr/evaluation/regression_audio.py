"""The regression check's audio, which is the same for every checkpoint of a run."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import xxhash

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.errors import AudioError
from ray_asr.data.clips import Clip
from ray_asr.data.timeline import cut_segments

_CLIPS_PER_LANGUAGE = 6
_RECORDING_SEC = 40  # so that the second window has speech
_PAUSE = np.zeros(SAMPLE_RATE, np.float32)
_NON_SPEECH_SEC = 5
_LANGUAGE_CLIPS = Path(__file__).with_name("language_clips")


@dataclass(frozen=True)
class Utterance:
    audio: np.ndarray
    text: str
    language: str

    @property
    def duration_sec(self) -> float:
        return len(self.audio) / SAMPLE_RATE


def _iter_utterances(clips: Sequence[Clip], language: str) -> Iterator[Utterance]:
    """The readable clips of `language`, in a pseudorandom order that other clips do not affect."""
    candidates = [clip for clip in clips if clip.language == language and clip.text]
    candidates = [
        part
        for clip in candidates
        for part in (
            cut_segments(clip, i, i + 1) for i in range(len(clip.segments)) if clip.is_timeline
        )
    ] + [clip for clip in candidates if not clip.is_timeline]
    for clip in sorted(candidates, key=lambda clip: xxhash.xxh3_64_digest(clip.text.encode())):
        with suppress(AudioError):
            yield Utterance(clip.load_audio(), clip.text, language)


def sample_utterances(clips: Sequence[Clip], language: str) -> list[Utterance]:
    return list(islice(_iter_utterances(clips, language), _CLIPS_PER_LANGUAGE))


def build_recording(clips: Sequence[Clip], language: str) -> Utterance:
    """Concatenate clips of `language` to `_RECORDING_SEC` or more, repeating them if necessary."""
    audio, texts = _PAUSE[:0], []
    for utterance in cycle(_iter_utterances(clips, language)):
        audio = np.concatenate([audio, utterance.audio, _PAUSE])
        texts.append(utterance.text)
        if len(audio) >= _RECORDING_SEC * SAMPLE_RATE:
            break
    return Utterance(audio, " ".join(texts), language)


def load_other_languages(excluded_languages: Collection[str]) -> list[Utterance]:
    """One synthetic sentence for each bundled language."""
    files = [file for file in _LANGUAGE_CLIPS.glob("*.mp3") if file.stem not in excluded_languages]
    return [Utterance(load_audio(str(file)), "", file.stem) for file in sorted(files)]


def generate_non_speech() -> list[Utterance]:
    times = np.arange(_NON_SPEECH_SEC * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).standard_normal(len(times))
    signals = [
        0 * times,
        0.01 * noise,
        0.3 * noise * np.exp(-60 * (times % 0.45)),  # decaying bursts
        0.1 * np.sin(2 * np.pi * 700 * times + 400 * np.sin(np.pi * times)),  # an FM tone
    ]
    return [Utterance(signal.astype(np.float32), "", "") for signal in signals]
