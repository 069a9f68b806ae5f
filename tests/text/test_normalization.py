import pytest

from ray_asr.common.errors import UserError
from ray_asr.text.normalization import normalize_text


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("es", "¿Qué  año—dijo—«ÉL»?", "qué año dijo él"),
        ("es", "an\u0303o", "año"),
        ("en", "‘Don’t,’ (she said)", "don't she said"),
        ("hi", "किताबें पढ़ो।", "किताबें पढ़ो"),
        ("th", "น้ำ", "น้ำ"),
        ("ja", "「ＡＩ」です。", "ai です"),
        ("tr", "IŞIK İçin", "ışık için"),
        ("fa", "مي\u200cكند؟", "میکند"),
    ],
)
def test_default_removes_case_and_punctuation_but_keeps_diacritics(language, text, expected):
    assert normalize_text(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("ar", "ذَهَبَ الوَلَدُ", "ذهب الولد"),
        ("ar", "هٰذَا جِدًّا", "هذا جدا"),
        ("ar", "ا\u064e\u0654كَلَ آمِن", "أكل آمن"),
        ("fa", "خانهٔ مُعلّم", "خانه معلم"),
        ("ur", "اُردُو", "اردو"),
        ("he", "בְּרֵאשִׁ֖ית \ufb2aָלוֹם", "בראשית שלום"),
        ("yi", "פֿאַר", "פֿאַר"),
        ("ta", "வீடு", "வீடு"),
        ("dv", "ދިވެހި", "ދިވެހި"),
    ],
)
def test_default_removes_only_optional_vowel_marks(language, text, expected):
    assert normalize_text(text, language) == expected


def test_normalizers_are_selected_by_name():
    assert normalize_text("Mr. Smith's colour is twenty-one.", "en", "whisper-english") == (
        "mister smith is color is 21"
    )
    assert normalize_text("काम [ruido]", "hi", "whisper-basic") == "क म"
    assert normalize_text(" Sí,  ya ", "es", "none") == "Sí, ya"
    with pytest.raises(UserError, match="Did you mean whisper-basic"):
        normalize_text("a", "en", "basic")
