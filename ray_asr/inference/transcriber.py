"""The interface that every inference backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from ray_asr.data.clips import Clip, load_clips
from ray_asr.text.vocabulary import MAX_TOKENS, Vocabulary

CPU_BATCH_SIZE = 32


@dataclass(frozen=True)
class DecodeOptions:
    """The defaults decode one padded window greedily, as every Whisper runtime can."""

    beam_size: int = 1
    temperature: float = 0.0
    prompt: str = ""
    timestamps: bool = False
    word_timestamps: bool = False
    trims_windows: bool = False  # replace the padding with the padding KV cache, if supported
    vad: bool = True  # for whole recordings: decode only their speech
    stops_loops: bool = False  # end a repetition loop early, if supported


@dataclass(frozen=True)
class TokenTimes:
    """For a window's text tokens, in seconds from the start of the window."""

    starts: Sequence[float]
    ends: Sequence[float]
    probabilities: Sequence[float]


@dataclass(frozen=True)
class Hypothesis:
    text: str
    hit_token_limit: bool
    tokens: Sequence[int] = ()  # text and timestamps
    log_probabilities: Sequence[float] = ()  # of `tokens`
    no_speech_probability: float = 0.0
    token_times: TokenTimes | None = None  # with `word_timestamps`


@dataclass(frozen=True)
class WindowRequest:
    encoded: Any  # from the same backend's `encode_audios`
    language: str
    token_limit: int


class Transcriber(ABC):
    """A loaded model. Audio is mono at 16 kHz, and languages are Whisper's codes."""

    runtime: str  # a human-readable description of the library, precision and device
    task: str
    vocabulary: Vocabulary

    @abstractmethod
    def get_batch_size(self, beam_size: int = 1) -> int:
        """The number of windows to encode and decode together."""

    @abstractmethod
    def encode_audios(self, audios: Sequence[np.ndarray], trim: bool = False) -> list[Any]:
        """Each audio is at most 30 s long."""

    @abstractmethod
    def detect_languages(self, encoded: Sequence[Any]) -> list[str]: ...

    @abstractmethod
    def decode_windows(
        self, requests: Sequence[WindowRequest], options: DecodeOptions
    ) -> list[Hypothesis]: ...

    def build_prefix(self, language: str, options: DecodeOptions) -> list[int]:
        vocabulary = self.vocabulary
        prefix = vocabulary.build_prefix(language, self.task, options.timestamps)
        if not options.prompt:
            return prefix
        prompt = vocabulary.encode([options.prompt.strip()])[0][1 - MAX_TOKENS // 2 :]
        return [vocabulary.prompt_token, *prompt, *prefix]

    def decode_clip(self, audio: np.ndarray, language: str, token_limit: int) -> Hypothesis:
        request = WindowRequest(self.encode_audios([audio])[0], language, token_limit)
        return self.decode_windows([request], DecodeOptions())[0]

    def decode_clips(
        self, token_limits: Mapping[Clip, int], options: DecodeOptions
    ) -> tuple[dict[Clip, Hypothesis], dict[str, str]]:
        """Returns hypotheses by clip, and the reasons of read errors by path."""
        audios, unreadable = load_clips(list(token_limits))
        hypotheses = []
        for clips in batched(audios, self.get_batch_size(options.beam_size), strict=False):
            encoded = self.encode_audios([audios[clip] for clip in clips], options.trims_windows)
            requests = [
                WindowRequest(window, clip.language, token_limits[clip])
                for window, clip in zip(encoded, clips, strict=True)
            ]
            hypotheses += self.decode_windows(requests, options)
        return dict(zip(audios, hypotheses, strict=True)), unreadable


def format_cpu_name(threads: int) -> str:
    return f"CPU ({threads} thread{'s' * (threads > 1)})"
