"""Detecting repetition loops in a hypothesis."""

import re

from ray_asr.text.languages import UNSPACED_LANGUAGES
from ray_asr.text.normalization import normalize_text

# A phrase three or more times in a row. Phrases have no digits, because 1 000 000 000 is no loop.
_WORD_REPEAT_PATTERN = re.compile(r"(?<!\S)((?:[^\s\d]+ ){1,30}?)\1{2,}")
# Without word boundaries, a phrase is an ideograph, or two or more characters.
_LETTER_REPEAT_PATTERN = re.compile(r"([\u3400-\u9fff]|\D{2,120}?)\1{2,}")
# Any characters four or more times in a row, also inside a word.
_LONG_REPEAT_PATTERN = re.compile(r"(.{1,120}?)\1{3,}")
_MIN_LONG_REPEAT_CHARS = 20


def _count_repeats(text: str, by_word: bool) -> dict[str, int]:
    """Each repeated phrase, without spaces, with its highest number of consecutive occurrences."""
    pattern = _WORD_REPEAT_PATTERN if by_word else _LETTER_REPEAT_PATTERN
    matches = pattern.finditer(f"{text} " if by_word else text.replace(" ", ""))
    repeats = sorted((len(match[0]) // len(match[1]), match[1]) for match in matches)
    return {phrase.replace(" ", ""): count for count, phrase in repeats}


def _has_repeated_phrase(reference: str, hypothesis: str, language: str) -> bool:
    if not (repeats := _count_repeats(hypothesis, by_word=language not in UNSPACED_LANGUAGES)):
        return False
    expected = _count_repeats(reference, by_word=False) | _count_repeats(reference, by_word=True)
    # A repeat of the reference that the hypothesis lacks may be there in another spelling.
    unmatched = max((expected[phrase] for phrase in expected.keys() - repeats), default=0)
    return any(count > 2 * expected.get(phrase, unmatched) for phrase, count in repeats.items())


def _measure_longest_repeat(text: str) -> int:
    matches = _LONG_REPEAT_PATTERN.finditer("".join(text.split()))
    return max((len(match[0]) for match in matches), default=0)


def has_repetition_loop(reference: str, hypothesis: str, language: str) -> bool:
    """Whether `hypothesis` repeats a phrase over twice as often as `reference` justifies."""
    expected, actual = (normalize_text(text, language) for text in (reference, hypothesis))
    if _has_repeated_phrase(expected, actual, language):
        return True
    # Fall back to the raw text, because a loop can consist of punctuation only.
    length = _measure_longest_repeat(actual or hypothesis)
    is_long = length >= _MIN_LONG_REPEAT_CHARS
    return is_long and length > 2 * _measure_longest_repeat(expected or reference)
