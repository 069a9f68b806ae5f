"""A window's tokens as timed segments and words."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ray_asr.audio.segmentation import SpeechWindow
from ray_asr.inference.transcriber import Hypothesis, TokenTimes
from ray_asr.text.languages import UNSPACED_LANGUAGES
from ray_asr.text.vocabulary import Vocabulary

_MAX_TOKEN_SEC = 0.7  # alignment assigns a pause to the token that follows it


@dataclass(frozen=True)
class Word:
    word: str  # with its leading space, if any, and its punctuation
    start_sec: float
    end_sec: float
    probability: float


@dataclass(frozen=True)
class Segment:
    start_sec: float
    end_sec: float
    text: str
    words: list[Word] | None = None
    confidence: float = field(default=1.0, compare=False)  # the geometric mean token probability


def join_words(words: Sequence[Word]) -> str:
    return " ".join("".join(word.word for word in words).split())


def join_segments(segments: Sequence[Segment], output_language: str) -> str:
    separator = "" if output_language in ("zh", "yue", "ja") else " "
    return separator.join(segment.text for segment in segments)


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character)[0] == "P" for character in text)


def _split_words(
    vocabulary: Vocabulary, tokens: Sequence[int], language: str
) -> list[tuple[str, int]]:
    """Each word with its token count. A script without spaces is split at each whole token."""
    words: list[tuple[str, int]] = []
    for text, count in vocabulary.decode_pieces(tokens):
        is_unspaced = language in UNSPACED_LANGUAGES and not text.isascii()
        is_mark = unicodedata.category(text[:1] or " ")[0] == "M"
        if (
            words
            and not text[:1].isspace()
            and (not is_unspaced or is_mark or _is_punctuation(text))
        ):
            previous_text, previous_count = words.pop()
            text, count = previous_text + text, previous_count + count
        words.append((text, count))
    return words


def make_words(
    vocabulary: Vocabulary,
    tokens: Sequence[int],
    times: TokenTimes,
    window: SpeechWindow,
    language: str,
    offset: int = 0,
) -> list[Word]:
    """`tokens` are text tokens, and the first is at `offset` in `times`."""
    words, start_offset = [], offset
    for text, count in _split_words(vocabulary, tokens, language):
        first, last, offset = offset, offset + count - 1, offset + count
        # Closing punctuation is aligned with the pause after the word.
        spoken = last - (
            count > 1 and _is_punctuation(vocabulary.decode([tokens[last - start_offset]]))
        )
        start_sec = max(times.starts[first], times.ends[first] - _MAX_TOKEN_SEC)
        interval = window.get_recording_interval(start_sec, times.ends[spoken])
        words.append(Word(text, *interval, round(fmean(times.probabilities[first:offset]), 4)))
    return words


def _find_segments(
    vocabulary: Vocabulary, tokens: Sequence[int]
) -> Iterator[tuple[float, float, list[int]]]:
    """Each segment's start, end and token indices. The end is infinite if it is missing."""
    start_sec, indices = 0.0, []
    for index, token in enumerate(tokens):
        if token < vocabulary.end_token:
            indices.append(index)
        elif (time_sec := vocabulary.decode_timestamp(token)) >= 0:
            if indices:
                yield start_sec, time_sec, indices
            start_sec, indices = time_sec, []
    if indices:
        yield start_sec, math.inf, indices


def make_segments(
    vocabulary: Vocabulary, hypothesis: Hypothesis, window: SpeechWindow, output_language: str
) -> list[Segment]:
    """On the recording's clock. With word times, a segment starts and ends with its words."""
    segments, offset = [], 0
    for start_sec, end_sec, indices in _find_segments(vocabulary, hypothesis.tokens):
        tokens, words = [hypothesis.tokens[index] for index in indices], None
        interval = window.get_recording_interval(start_sec, end_sec)
        if times := hypothesis.token_times:
            words = make_words(vocabulary, tokens, times, window, output_language, offset)
            interval, offset = (words[0].start_sec, words[-1].end_sec), offset + len(tokens)
        # Whisper can hallucinate segments in the padding after the end of the audio.
        if (
            text := " ".join(vocabulary.decode(tokens).split())
        ) and start_sec < window.duration_sec:
            confidence = math.exp(fmean(hypothesis.log_probabilities[index] for index in indices))
            segments.append(Segment(*interval, text, words, confidence))
    return segments
