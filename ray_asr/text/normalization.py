"""Text normalization for scoring: removes differences that are not recognition errors."""

import json
import re
import unicodedata
from collections.abc import Callable
from functools import cache

from ray_asr.common.errors import UserError, suggest_match

# Homoglyphs and keyboard variants, by language. They are replaced before case folding.
_DOTTED_I = {"İ": "i", "I": "ı"}
_EQUIVALENT_LETTERS = {
    "tr": _DOTTED_I,
    "az": _DOTTED_I,
    "fa": {"ي": "ی", "ى": "ی", "ك": "ک", "ه\u0654": "ه", "\u06c0": "ه"},  # the ezafe is optional
    "ro": {"ş": "ș", "Ş": "ș", "ţ": "ț", "Ţ": "ț"},
    # NFKC decomposes these vowels, which would count one wrong letter as two.
    "th": {"\u0e4d\u0e32": "\u0e33"},
    "lo": {"\u0ecd\u0eb2": "\u0eb3"},
}
# The vowel, cantillation and recitation marks that everyday text omits. Hamza and madda (U+0653 to
# U+0655) are parts of letters, and so are the Hebrew points in Yiddish.
_OPTIONAL_MARKS = re.compile(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew
    "\u0610-\u061a\u064b-\u0652\u0656-\u0658\u0670\u06d6-\u06e8\u06ea-\u06ed\u08f0-\u08f3"  # Arabic
    "\u0711\u0730-\u074a]"  # Syriac
)
_APOSTROPHES = "'’‘ʼ`"
_TATWEEL = "\u0640"
_ZERO_WIDTH_SPACE = "\u200b"
_OUTER_APOSTROPHE = re.compile(r"(?<![^\s'])'|'(?![^\s'])")


@cache
def _normalize_character(character: str) -> str:
    if character in _APOSTROPHES:
        return "'"
    category = unicodedata.category(character)
    if category[0] in "PSZ" or category == "Cc" or character == _ZERO_WIDTH_SPACE:
        return " "
    return "" if category == "Cf" or character == _TATWEEL else character


def _normalize_default(text: str, language: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("´", "'"))
    if language != "yi":
        text = _OPTIONAL_MARKS.sub("", text)
    for spelling, letter in _EQUIVALENT_LETTERS.get(language, {}).items():
        text = text.replace(spelling, letter)
    text = "".join(map(_normalize_character, text.lower()))
    return unicodedata.normalize("NFC", _OUTER_APOSTROPHE.sub(" ", text))


@cache
def _load_whisper_normalizer(name: str) -> Callable[[str], str]:
    from transformers.models.whisper import english_normalizer

    if name == "whisper-basic":
        return english_normalizer.BasicTextNormalizer()
    from ray_asr.common.hub import fetch_model

    # The table of British spellings is the same in every Whisper release.
    spellings = fetch_model("whisper-tiny", weights=False) / "normalizer.json"
    return english_normalizer.EnglishTextNormalizer(json.loads(spellings.read_bytes()))


def normalize_text(text: str, language: str, normalizer: str = "default") -> str:
    """Apply `normalizer` to `text`, and collapse whitespace to single spaces."""
    if normalizer == "default":
        text = _normalize_default(text, language)
    elif normalizer in ("whisper-basic", "whisper-english"):
        text = _load_whisper_normalizer(normalizer)(text)
    elif normalizer != "none":
        names = ["default", "none", "whisper-basic", "whisper-english"]
        raise UserError(f"Unknown normalizer {normalizer}.{suggest_match(normalizer, names)}")
    return " ".join(text.split())
