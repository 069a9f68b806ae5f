"""Timing a transcript by the words that the model recognizes in the recording.

A transcript word that matches a recognized word is an anchor. Segments start and end at anchors,
so that the words between them need no times of their own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ray_asr.inference.engine import DecodedRecording
from ray_asr.inference.segments import Segment
from ray_asr.labeling.word_matching import match_words
from ray_asr.text.languages import UNSPACED_LANGUAGES
from ray_asr.text.normalization import normalize_text

_MAX_SEGMENT_SEC, _PREFERRED_SEGMENT_SEC = 26, 8
_MIN_PAUSE_SEC = 0.4
_MIN_ANCHOR_FRACTION = 0.25
# Limits on the unmatched words between two anchors.
_MAX_WORDS_PER_SEC, _WORD_COUNT_TOLERANCE = 4, 5  # for fillers and overlapping speech
_MAX_UNMATCHED_WORDS = 14
_MAX_EXTRA_WORDS = 4
_MAX_EDGE_WORDS = 4


@dataclass(frozen=True)
class _Anchor:
    index: int  # in the transcript
    word_index: int  # in the hypothesis
    start_sec: float
    end_sec: float


def _split_units(text: str, language: str) -> list[tuple[str, int]]:
    """Each word's normalized form and offset. In a script without spaces, each letter's."""
    pattern = r"[A-Za-z0-9']+|\S" if language in UNSPACED_LANGUAGES else r"\S+"
    units = ((normalize_text(m[0], language), m.start()) for m in re.finditer(pattern, text))
    return [(key.replace(" ", ""), offset) for key, offset in units if key]


class TranscriptAligner:
    def __init__(self, text: str, decoded: DecodedRecording) -> None:
        language = decoded.language or ""
        words = [word for segment in decoded.segments for word in segment.words or ()]
        units = _split_units(text, language)
        self._text, self._offsets = text, [0, *(offset for _, offset in units[1:]), len(text)]
        keys = [(key, word) for word in words for key, _ in _split_units(word.word, language)]
        self._words, self._decoded = [word for _, word in keys], decoded
        self._units_per_word = 2 if language in UNSPACED_LANGUAGES else 1
        self.word_count, self.aligned_word_count = len(units), 0
        self._anchors = [
            _Anchor(
                index,
                word_index,
                self._words[word_index].start_sec,
                self._words[word_index].end_sec,
            )
            for word_index, index in match_words(
                [key for key, _ in keys], [key for key, _ in units]
            )
        ]

    def _is_continuous(self, before: _Anchor, after: _Anchor) -> bool:
        """Whether the transcript between two anchors can be what is spoken between them."""
        transcript_count = (after.index - before.index - 1) / self._units_per_word
        hypothesis_count = (after.word_index - before.word_index - 1) / self._units_per_word
        speech_sec = self._decoded.measure_speech_sec(before.end_sec, after.start_sec)
        return (
            transcript_count <= _WORD_COUNT_TOLERANCE + _MAX_WORDS_PER_SEC * speech_sec
            and hypothesis_count <= _MAX_EXTRA_WORDS + 2 * transcript_count
            and min(transcript_count, hypothesis_count) <= _MAX_UNMATCHED_WORDS
        )

    def _add_edge_anchors(self) -> list[_Anchor]:
        """The first and the last word need not match, if few words separate them from an anchor."""
        anchors, words = list(self._anchors), self._words
        ends = (0, 0, anchors[0]), (self.word_count - 1, len(words) - 1, anchors[-1])
        for index, word_index, anchor in ends:
            distances = abs(anchor.index - index), abs(anchor.word_index - word_index)
            is_similar = min(distances) and abs(distances[0] - distances[1]) <= self._units_per_word
            if is_similar and max(distances) <= _MAX_EDGE_WORDS * self._units_per_word:
                word = words[word_index]
                anchors.append(_Anchor(index, word_index, word.start_sec, word.end_sec))
        return sorted(anchors, key=lambda anchor: anchor.index)

    def _split_passage(self, anchors: Sequence[_Anchor]) -> Iterator[Sequence[_Anchor]]:
        """Cut between adjacent anchors, at pauses. Any other cut leaves out the words in it."""
        pending = [anchors]
        while pending:
            part = pending.pop()
            duration_sec = part[-1].end_sec - part[0].start_sec
            scores = [
                (b.index - a.index == 1, b.start_sec - a.end_sec, -abs(2 * i + 2 - len(part)))
                for i, (a, b) in enumerate(pairwise(part))
            ]
            is_adjacent, pause_sec, _ = best = max(scores, default=(False, 0, 0))
            is_long = duration_sec > _PREFERRED_SEGMENT_SEC and len(part) > 8
            is_cut = is_adjacent and (pause_sec >= _MIN_PAUSE_SEC or (is_long and pause_sec > 0))
            if scores and (is_cut or duration_sec > _MAX_SEGMENT_SEC):
                cut = scores.index(best) + 1
                pending += [part[cut:], part[:cut]]
            else:
                yield part

    def find_segments(self) -> Iterator[Segment]:
        """A segment's confidence is the fraction of its words that were recognized."""
        anchors = self._add_edge_anchors() if self._anchors else []
        breaks = [
            i + 1 for i, pair in enumerate(pairwise(anchors)) if not self._is_continuous(*pair)
        ]
        for start, end in pairwise([0, *breaks, len(anchors)] if anchors else []):
            if end - start < min(3, len(anchors)):
                continue
            for part in self._split_passage(anchors[start:end]):
                first, last = part[0], part[-1]
                count = last.index - first.index + 1
                if len(part) >= _MIN_ANCHOR_FRACTION * count:
                    self.aligned_word_count += count
                    text = self._text[self._offsets[first.index] : self._offsets[last.index + 1]]
                    yield Segment(
                        first.start_sec, last.end_sec, text.strip(), None, len(part) / count
                    )
