"""The case and punctuation that a label lacks, and the tokens that would supply them."""

import re
from collections.abc import Sequence
from enum import IntFlag
from functools import lru_cache

import numpy as np

from ray_asr.text.vocabulary import Vocabulary

# Apostrophes and hyphens are spelling, so unpunctuated transcripts have them too.
_PUNCTUATION = frozenset('.,?!:;"“”„«»¿¡…—،؛؟۔。、，？！：；।॥։።፣')
_FINAL_MARKS = ".?!,。؟"
_MIN_MISSING_FRACTION = 0.8
_SENTENCE_PAUSE_SEC = 0.2
_FULL_STOPS = dict.fromkeys(["zh", "yue", "ja"], "。") | dict.fromkeys(["hi", "bn", "ne"], "।")
_FULL_STOPS |= {"ur": "۔", "th": "", "lo": ""}


class Style(IntFlag):
    CASE = 1
    PUNCTUATION = 2


NO_STYLE = Style(0)
STYLE_COUNT = 2 ** len(Style)  # of the combinations


def get_style(text: str) -> Style:
    case = Style.CASE if text != text.lower() else NO_STYLE
    return case | (NO_STYLE if _PUNCTUATION.isdisjoint(text) else Style.PUNCTUATION)


def get_missing_style(text: str) -> Style:
    """A script without case does not lack it."""
    missing = ~get_style(text)
    return missing if text.islower() else missing & ~Style.CASE


def lower_all_caps(text: str, language: str) -> str:
    """Uppercase transcripts have no case either, and take several times the tokens."""
    if not text.isupper() or " " not in text:  # a single word may be an acronym
        return text
    return (text.replace("I", "ı").replace("İ", "i") if language in ("tr", "az") else text).lower()


def add_sentence_style(
    texts: Sequence[str], pauses_sec: Sequence[float], language: str, missing: Style
) -> list[str]:
    """Each run of `texts` up to a pause becomes a sentence. `pauses_sec` follow the texts."""
    styled, starts_sentence = [], True
    for text, pause_sec in zip(texts, pauses_sec, strict=True):
        if Style.CASE in missing:
            text = re.sub(r"\bi\b", "I", text) if language == "en" else text
            text = text[:1].upper() + text[1:] if starts_sentence else text
        starts_sentence = pause_sec >= _SENTENCE_PAUSE_SEC
        if (
            text
            and starts_sentence
            and Style.PUNCTUATION in missing
            and text[-1] not in _PUNCTUATION
        ):
            text += _FULL_STOPS.get(language, ".")
        styled.append(text)
    return styled


def find_missing_style(texts: Sequence[str]) -> Style:
    """The styles that nearly all of `texts` lack. A few lack them in any corpus."""
    missing = [get_missing_style(lower_all_caps(text, "")) for text in texts]
    min_count = max(_MIN_MISSING_FRACTION * len(texts), 1)
    return Style(sum(s for s in Style if sum(s in m for m in missing) >= min_count))


@lru_cache(maxsize=1)
def _get_text_styles(texts: tuple[str, ...]) -> np.ndarray:
    return np.array([get_style(text) for text in texts])


def get_token_styles(vocabulary: Vocabulary, vocab_size: int) -> np.ndarray:
    """The Style of each token. Special tokens have none."""
    styles = _get_text_styles(vocabulary.token_texts)
    return np.pad(styles, (0, vocab_size - len(styles)))


def list_token_variants(vocabulary: Vocabulary, vocab_size: int) -> np.ndarray:
    """[vocab_size, variants]: each token, then those that styled text could have in its position.

    A word can be capitalized, a mark can precede end-of-text or a timestamp, and a period can be
    another mark.
    """
    ids = {text: token for token, text in enumerate(vocabulary.token_texts)}
    marks = [ids[mark] for mark in _FINAL_MARKS if mark in ids]
    variants = np.repeat(np.arange(vocab_size)[:, None], 2 + len(marks), axis=1)
    for text, token in ids.items():
        word = text.lstrip()
        variants[token, 1] = ids.get(text.removesuffix(word) + word.capitalize(), token)
    variants[vocabulary.end_token, 2:] = variants[vocabulary.encode_timestamp(0) :, 2:] = marks
    variants[ids["."], 2:] = marks
    return variants
