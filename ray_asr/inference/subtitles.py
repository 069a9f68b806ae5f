"""Timed segments as SubRip (SRT) and WebVTT subtitles."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pysubs2 import SSAEvent, SSAFile

from ray_asr.inference.segments import Segment, Word, join_words

_WORD_JOINER = "\u2060"
# The usual limits of broadcast subtitles: two lines of 42 columns, for up to 7 s.
_LINE_COLUMNS, _MAX_CUE_SEC, _MIN_CUE_SEC = 42, 7.0, 1.0
_MAX_PAUSE_SEC = 1.5
_CLAUSE_ENDS = tuple(".,?!:;…。、，？！؟،।")


def _count_columns(text: str) -> int:
    letters = (letter for letter in text if unicodedata.category(letter) != "Mn")
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters)


def _find_break(words: Sequence[Word], clause_bonus: float) -> int:
    """The index of the first word of the second half. Prefers the end of a clause."""
    ends = list(accumulate(_count_columns(word.word) for word in words))

    def compute_cost(index: int) -> float:
        is_clause_end = words[index - 1].word.endswith(_CLAUSE_ENDS)
        return abs(ends[index - 1] / ends[-1] - 0.5) - clause_bonus * is_clause_end

    return min(range(1, len(words)), key=compute_cost)


def _split_cue(words: Sequence[Word]) -> Iterator[Segment]:
    lines = [join_words(words)]
    if len(words) > 1:
        if _count_columns(lines[0]) > _LINE_COLUMNS:
            index = _find_break(words, clause_bonus=0)
            lines = [join_words(words[:index]), join_words(words[index:])]
        pauses = {i: words[i].start_sec - words[i - 1].end_sec for i in range(1, len(words))}
        has_pause = max(pauses.values()) > _MAX_PAUSE_SEC
        is_long = words[-1].end_sec - words[0].start_sec > _MAX_CUE_SEC
        if has_pause or is_long or max(map(_count_columns, lines)) > _LINE_COLUMNS:
            index = max(pauses, key=pauses.__getitem__) if has_pause else _find_break(words, 0.3)
            yield from _split_cue(words[:index])
            yield from _split_cue(words[index:])
            return
    end_sec = min(words[-1].end_sec, words[0].start_sec + _MAX_CUE_SEC)
    yield Segment(words[0].start_sec, end_sec, "\n".join(lines))


def make_cues(segments: Sequence[Segment]) -> list[Segment]:
    """Split segments between their words, and extend a brief cue into the pause after it."""
    cues = [cue for s in segments for cue in (_split_cue(s.words) if s.words else [s]) if cue.text]
    limits = [cue.start_sec for cue in cues[1:]] + [cue.end_sec for cue in cues[-1:]]
    return [
        Segment(cue.start_sec, max(cue.end_sec, min(cue.start_sec + _MIN_CUE_SEC, limit)), cue.text)
        for cue, limit in zip(cues, limits, strict=True)
    ]


def _escape_text(text: str, format: str) -> str:
    # A blank line would end the cue.
    text = "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))
    if format == "vtt":
        return html.escape(text, quote=False)
    # SubRip has no escapes, so break up tags and arrows with an invisible character.
    return re.sub(r"<|\{(?=\\)|--(?=>)", rf"\g<0>{_WORD_JOINER}", text)


def format_subtitles(segments: Sequence[Segment], format: str) -> str:
    """`format` is srt or vtt. A segment's text is never interpreted as markup or as a cue."""
    subtitles = SSAFile()
    for segment in segments:
        # pysubs2 always expands \h, \n and \N, and drops a cue with {\p1}. Mask each backslash
        # with a tab, which escaped text can't contain, and remove the tabs from the output.
        text = _escape_text(segment.text, format).replace("\\", "\\\t")
        start_ms, end_ms = round(segment.start_sec * 1000), round(segment.end_sec * 1000)
        subtitles.append(SSAEvent(start=start_ms, end=end_ms, text=text))
    # Without `keep_ssa_tags`, pysubs2 deletes any text in braces.
    content = subtitles.to_string(format, keep_ssa_tags=True).replace("\t", "")
    # Cue numbers are optional in WebVTT, so omit them.
    return re.sub(r"(?m)^\d+\n(?=.* --> )", "", content) if format == "vtt" else content
