"""Mapping corpus locales to the language codes that a Whisper model supports."""

import re
import unicodedata
from collections.abc import Collection

from ray_asr.common.errors import UserError

UNKNOWN = ""
WHISPER_LANGUAGES = frozenset(
    """af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw
    he hi hr ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne
    nl nn no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur
    uz vi yi yo yue zh""".split()  # noqa: SIM905
)
UNSPACED_LANGUAGES = frozenset({"zh", "yue", "ja", "th", "lo", "my", "km"})
_CODE_ALIASES = {"nb": "no", "jv": "jw", "fil": "tl", "iw": "he", "cmn": "zh"}
_LOCALE_PATTERN = re.compile(r"[a-z]{2,3}([-_]([A-Z]{2}|\d{3}))?")


def to_whisper_code(locale: str) -> str:
    """`zh` for `zh-CN` or `Chinese`. A language that Whisper lacks keeps its own code."""
    base = re.split(r"[\W_]", unicodedata.normalize("NFKC", locale).strip().lower())[0]
    if len(base) <= 3 and base != "lao":
        return _CODE_ALIASES.get(base, base)
    # The import takes a second, so do it only for a language that is given by name.
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    return TO_LANGUAGE_CODE.get(base, base)


def parse_saved_language(saved: str | None) -> str | None:
    """The code of a generation config's `language`: a code, a token or a name."""
    return saved and to_whisper_code(saved.strip("<|>"))


def get_output_language(language: str, task: str) -> str:
    """The language of the text for speech in `language`. Whisper translates only to English."""
    return "en" if task == "translate" else language


def parse_locale(name: str) -> str:
    """A directory's `name` if it is the locale of a Whisper language, otherwise UNKNOWN."""
    is_locale = _LOCALE_PATTERN.fullmatch(name) and to_whisper_code(name) in WHISPER_LANGUAGES
    return name if is_locale else UNKNOWN


def resolve_languages(
    locales: Collection[str], override: str | None, supported: Collection[str]
) -> dict[str, str]:
    """Whisper's code for each locale, given `--language` and the model's `supported` languages.

    `override` (`--language`) applies to the unsupported locales, or to all if none is unsupported.
    """
    codes = {locale: to_whisper_code(locale) for locale in locales}
    if override is None:
        default = next(iter(supported)) if len(supported) == 1 else UNKNOWN
        return {locale: code or default for locale, code in codes.items()}
    unsupported = [locale for locale, code in codes.items() if code not in supported]
    return codes | dict.fromkeys(unsupported or codes, to_whisper_code(override))


def check_languages_supported(codes: Collection[str], supported: Collection[str]) -> None:
    for code in sorted(set(codes) - set(supported)):
        if code == UNKNOWN:
            raise UserError("The corpus specifies no language. Pass one, as in --language es.")
        if len(supported) == 1:
            raise UserError(
                f"The model supports only English, but the corpus's language is '{code}'. "
                "Pass a multilingual model, one whose name does not end in .en."
            )
        hint = "--language zh, or use whisper-large-v3" if code == "yue" else "--language sw"
        raise UserError(
            f"The model has no token for the language '{code}'. Use the token of a related "
            f"language, as in {hint}. Supported languages: {' '.join(sorted(supported))}."
        )
