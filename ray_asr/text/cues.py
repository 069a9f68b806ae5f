"""The spoken text of SRT and WebVTT subtitles, without markup, labels and repeated lines."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

_TIME = r"((?:\d+:)?\d+:\d+(?:[.,]\d+|:\d{3})?)"
_TIMING = re.compile(rf"{_TIME}\s*[-–—]+ ?>\s*{_TIME}(?:\s|$)")
_INVALID_TIMING = re.compile(r"\d:\d.*-->|-->.*\d:\d")
_METADATA_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)(\s|$)")
_LINE_BREAK = re.compile(r"\\[Nn]|<br\s*/?>")
_TAG = r"<(?:/?[\w.:-]+|(?:v|lang)[ .][^<>]*|\w+ [^<>]*=[^<>]*)\s*/?>"
_MARKUP = re.compile(_TAG + r"|<rt>[^<]*</rt>|\{\\[^{}]*\}|[\u2060\u200e\u200f\u202a-\u202e]")
_BRACKETS = re.compile(r"\[[^\[\]]*\]|【[^【】]*】|(?m:^\*[^*]+\*$)|[♪♫♬]")
_PARENTHESES = re.compile(r"[(（]([^()（）]*)[)）]")
_MAX_DESCRIPTION_WORDS = 3
_TURN_MARK = re.compile(r"^\s*(?:>>+|[-–—](?!\d))\s*", re.MULTILINE)
_LABEL = re.compile(r"^\s*([^\W\d][\w.'’#-]*(?: [\w.'’#-]+){0,2})\s*(?::(?:\s+|$)|：(?!\d))")
_MIN_ROLLING_FRACTION = 0.3
_MIN_OVERLAPPING_FRACTION = 0.7


@dataclass(frozen=True)
class Cue:
    start_sec: float
    end_sec: float
    text: str  # empty if the cue has no speech


def _parse_time(text: str) -> float:
    parts = reversed(re.sub(r",|:(?=\d{3}$)", ".", text).split(":"))
    return round(sum(float(part) * 60**index for index, part in enumerate(parts)), 3)


def _split_cues(lines: Sequence[str]) -> Iterator[Cue]:
    """`lines` are stripped. A cue can have blank lines, and can lack the one that ends it."""
    timings = {index: match for index, line in enumerate(lines) if (match := _TIMING.match(line))}
    for index, next_index in pairwise([*timings, len(lines)]):
        body = list(lines[index + 1 : next_index])
        if next_index in timings and body and (body[-1].isdigit() or body[-2:-1] == [""]):
            body.pop()  # the next cue's number or identifier
        first, *others = "\n".join(body).split("\n\n")
        blocks = [first, *(block for block in others if not _METADATA_BLOCK.match(block.strip()))]
        text = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", "\n".join(blocks))))
        content = "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))
        if invalid := [line for line in body if _INVALID_TIMING.search(line)]:
            raise ValueError(invalid[0])
        yield Cue(*map(_parse_time, timings[index].groups()), content)  # type: ignore[call-arg,arg-type]


def _remove_rolling_lines(cues: list[Cue]) -> list[Cue]:
    """YouTube's captions scroll: a cue starts with the last line of the previous one."""
    results, rolling_count = cues[:1], 0
    for previous, cue in pairwise(cues):
        shown, lines = previous.text.splitlines(), cue.text.splitlines()
        counts = [n for n in range(1, len(lines) + 1) if shown[-n:] == lines[:n]]
        count = min(counts, default=0) if cue.start_sec - previous.end_sec < 0.1 else 0
        rolling_count += count > 0 and max(len(shown), len(lines)) > 1
        if lines[count:]:
            results.append(replace(cue, text="\n".join(lines[count:])))
    return results if rolling_count > _MIN_ROLLING_FRACTION * len(cues) else cues


def _trim_display_times(cues: list[Cue]) -> list[Cue]:
    """Where nearly every cue overlaps the next, its end is when it scrolls off the screen."""
    overlaps = [cue.start_sec < after.start_sec < cue.end_sec for cue, after in pairwise(cues)]
    if len(overlaps) < 3 or sum(overlaps) < _MIN_OVERLAPPING_FRACTION * len(overlaps):
        return cues
    pairs = zip(pairwise(cues), overlaps, strict=True)
    return [
        *(replace(a, end_sec=b.start_sec) if overlap else a for (a, b), overlap in pairs),
        cues[-1],
    ]


def _remove_description(match: re.Match[str]) -> str:
    """Parentheses hold a sound, as in (laughs), unless they hold a longer remark in a sentence."""
    is_alone = match[0] == match.string.strip()
    is_sound = is_alone or match[1].isupper() or len(match[1].split()) <= _MAX_DESCRIPTION_WORDS
    return " " if is_sound else match[0]


def remove_annotations(texts: Sequence[str]) -> list[str]:
    """Remove the sound descriptions and speaker labels from the texts of one recording."""
    texts = [_PARENTHESES.sub(_remove_description, _BRACKETS.sub(" ", text)) for text in texts]
    lines = [_TURN_MARK.sub("", _MARKUP.sub("", text)).splitlines() for text in texts]
    counts = Counter(match[1] for part in lines for line in part if (match := _LABEL.match(line)))

    def remove_label(match: re.Match[str]) -> str:
        name = match[1]
        # In a script without case, only frequency tells a name from a phrase such as "he said".
        min_count = 2 if name.lower() != name.upper() else max(3, len(texts) / 20)
        is_recurring = counts[name] >= min_count and name == name.title()
        is_name = is_recurring or (name.isupper() and name != "OK")
        return "" if is_name or name.lower().startswith("speaker") else match[0]

    spoken = (" ".join(_LABEL.sub(remove_label, line) for line in part) for part in lines)
    return [" ".join(text.split()).lstrip(": ") for text in spoken]


def parse_cues(lines: Sequence[str]) -> list[Cue]:
    """In order of start time. Cues with the same times are merged.

    Raises ValueError with the first line that has an arrow, but no valid times.
    """
    cues = sorted(_split_cues(lines), key=lambda cue: cue.start_sec)
    cues = _trim_display_times(_remove_rolling_lines(cues))
    texts: dict[tuple[float, float], list[str]] = {}
    for cue, text in zip(cues, remove_annotations([cue.text for cue in cues]), strict=True):
        texts.setdefault((cue.start_sec, cue.end_sec), []).append(text)
    return [Cue(*times, " ".join(dict.fromkeys(parts)).strip()) for times, parts in texts.items()]
