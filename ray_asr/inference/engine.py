"""Long-form decoding on any backend: windows of speech, batched across recordings."""

import zlib
from array import array
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from statistics import fmean
from typing import Any

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.segmentation import FRAME_SEC, SpeechWindow
from ray_asr.audio.streaming import StreamedRecording
from ray_asr.inference.segments import Segment, join_segments, make_segments
from ray_asr.inference.transcriber import DecodeOptions, Hypothesis, Transcriber, WindowRequest
from ray_asr.text.languages import get_output_language

# Whisper's fallback: a window whose text compresses too well is sampled at the next temperature.
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_COMPRESSION_RATIO = 2.4
_NO_SPEECH_PROBABILITY, _MIN_LOG_PROBABILITY = 0.6, -0.7
# There is no reference to derive a token limit from, so allow for the most token-dense scripts.
_MAX_TOKENS_PER_SEC = 60
_MIN_SPLIT_SEC = 8
_MIN_REMAINDER_SPEECH_SEC = 1.0
_MAX_SORTED_SEC = 15
_SORTED_BATCHES = 2  # the number of batches whose windows are sorted by length together


@dataclass(eq=False)
class DecodedRecording:
    audio: StreamedRecording
    language: str | None  # None if it has no speech to detect it from
    text: str = ""
    segments: list[Segment] = field(default_factory=list)
    speech_frames: array[int] = field(default_factory=lambda: array("i"))  # of the VAD, in order
    is_language_final: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_language_final = self.language is not None

    def measure_speech_sec(self, start_sec: float, end_sec: float) -> float:
        start, end = (bisect(self.speech_frames, t / FRAME_SEC) for t in (start_sec, end_sec))
        return max(end - start, 0) * FRAME_SEC

    @property
    def duration_sec(self) -> float:
        return round(self.audio.sample_count / SAMPLE_RATE, 2)


type _Item = tuple[DecodedRecording, SpeechWindow]


def _is_repetitive(text: str) -> bool:
    """Letters count as one byte each, or scripts with three bytes per letter would exceed it."""
    content = bytes(ord(character) % 256 for character in text)
    return len(content) > _MAX_COMPRESSION_RATIO * len(zlib.compress(content))


def _is_non_speech(hypothesis: Hypothesis, window: SpeechWindow, vad: bool) -> bool:
    """Where the VAD is unsure, either indicator suffices. Without the VAD, both are needed."""
    is_improbable = fmean(hypothesis.log_probabilities or [0]) < _MIN_LOG_PROBABILITY
    indicators = is_improbable, hypothesis.no_speech_probability > _NO_SPEECH_PROBABILITY
    return not window.has_certain_speech and (any(indicators) if vad else all(indicators))


class Engine:
    def __init__(self, transcriber: Transcriber, options: DecodeOptions) -> None:
        self._transcriber = transcriber
        self._options = replace(options, stops_loops=True)
        self._batch_size = transcriber.get_batch_size(options.beam_size)

    def _decode_with_fallback(self, requests: Sequence[WindowRequest]) -> list[Hypothesis]:
        hypotheses = self._transcriber.decode_windows(requests, self._options)
        for temperature in _TEMPERATURES:
            if not (indices := [i for i, x in enumerate(hypotheses) if _is_repetitive(x.text)]):
                break
            options = replace(self._options, temperature=temperature)
            retried = self._transcriber.decode_windows([requests[i] for i in indices], options)
            for index, hypothesis in zip(indices, retried, strict=True):
                hypotheses[index] = hypothesis
        return hypotheses

    def _find_remainder(self, window: SpeechWindow, hypothesis: Hypothesis) -> SpeechWindow | None:
        """The speech after the last timestamp, if Whisper stopped before the window's end."""
        tokens = hypothesis.tokens
        end_sec = self._transcriber.vocabulary.decode_timestamp(tokens[-1]) if tokens else 0
        remainder = window[round(max(end_sec, 0) / FRAME_SEC) :]
        speech_sec = remainder.probabilities.round().sum() * FRAME_SEC
        return remainder if end_sec > 1 and speech_sec > _MIN_REMAINDER_SPEECH_SEC else None

    def _detect_languages(self, batch: Sequence[_Item], encoded: Sequence[Any]) -> None:
        """From each recording's first window of certain speech. Any other window's is tentative."""
        order = sorted(range(len(batch)), key=lambda i: (batch[i][1].has_certain_speech, -i))
        indices = {batch[i][0]: i for i in order if not batch[i][0].is_language_final}
        if indices:
            languages = self._transcriber.detect_languages([encoded[i] for i in indices.values()])
            for (recording, index), language in zip(indices.items(), languages, strict=True):
                recording.language = language
                recording.is_language_final = batch[index][1].has_certain_speech

    def _decode_batch(self, batch: Sequence[_Item]) -> Iterator[_Item]:
        """Add each window's segments to its recording. Yields the windows to decode next."""
        transcriber, vocabulary = self._transcriber, self._transcriber.vocabulary
        audios = [window.audio for _, window in batch]
        encoded = transcriber.encode_audios(audios, self._options.trims_windows)
        self._detect_languages(batch, encoded)
        requests = [
            WindowRequest(x, str(r.language), 16 + round(_MAX_TOKENS_PER_SEC * w.duration_sec))
            for x, (r, w) in zip(encoded, batch, strict=True)
        ]
        hypotheses = self._decode_with_fallback(requests)
        for (recording, window), hypothesis in zip(batch, hypotheses, strict=True):
            if hypothesis.hit_token_limit and window.duration_sec > _MIN_SPLIT_SEC:
                cut = window.find_pause(len(window) // 3, len(window) * 2 // 3)
                yield from ((recording, half) for half in (window[:cut], window[cut:]))
            elif not _is_non_speech(hypothesis, window, self._options.vad):
                language = get_output_language(str(recording.language), transcriber.task)
                recording.segments += make_segments(vocabulary, hypothesis, window, language)
                if remainder := self._find_remainder(window, hypothesis):
                    yield recording, remainder

    def _decode_items(self, items: list[_Item]) -> None:
        while items:
            # A recording's windows stay together and in order, for language detection.
            lengths = {recording: len(window) for recording, window in reversed(items)}
            items.sort(key=lambda item: lengths[item[0]])
            size = -(-len(items) // -(-len(items) // self._batch_size))  # equal batches
            batches = batched(items, size, strict=False)
            items = [item for batch in batches for item in self._decode_batch(batch)]

    def _is_ready(self, items: Sequence[_Item]) -> bool:
        """Waiting for more windows to sort gains nothing if they are long, and delays results."""
        if len(items) == self._batch_size:
            return fmean(window.duration_sec for _, window in items) > _MAX_SORTED_SEC
        return len(items) in (0, _SORTED_BATCHES * self._batch_size)

    def _finish_recording(self, recording: DecodedRecording) -> DecodedRecording:
        recording.segments.sort(key=lambda segment: segment.start_sec)
        language = get_output_language(recording.language or "", self._transcriber.task)
        recording.text = join_segments(recording.segments, language)
        return recording

    def decode_recordings(
        self,
        windows: Iterable[tuple[StreamedRecording, SpeechWindow | None]],
        languages: Iterable[str | None],
        advance: Callable[[float], None] = lambda _: None,
    ) -> Iterator[DecodedRecording]:
        """Yield the recordings of a `WindowReader` in order. `advance` gets decoded seconds.

        `languages` has one per recording. None is detected from its first window of speech.
        """
        languages = iter(languages)
        items: list[_Item] = []
        complete: list[DecodedRecording] = []
        current, position_sec, pending_sec = None, 0.0, 0.0
        for audio, window in windows:
            current = current or DecodedRecording(audio, next(languages))
            if window:
                items.append((current, window))
                current.speech_frames.extend(window.frame_indices[window.probabilities > 0.5])
                end_sec = float(window.frame_indices[-1]) * FRAME_SEC
                pending_sec, position_sec = pending_sec + end_sec - position_sec, end_sec
            else:
                complete.append(current)
                pending_sec += current.duration_sec - position_sec
                current, position_sec = None, 0.0
            if self._is_ready(items):
                self._decode_items(items)
                advance(pending_sec)
                yield from map(self._finish_recording, complete)
                items, complete, pending_sec = [], [], 0.0
        self._decode_items(items)
        advance(pending_sec)
        yield from map(self._finish_recording, complete)
