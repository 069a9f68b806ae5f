import pytest

from ray_asr.text.style import NO_STYLE, Style, find_missing_style, lower_all_caps

BOTH = Style.CASE | Style.PUNCTUATION


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["it's a well-known fact", "[noise] yes"], BOTH),
        (["HE HOPED SO", "IT WAS LATE"], BOTH),
        (["Good morning", "It was late"], Style.PUNCTUATION),
        (["good morning.", "was it late?"], Style.CASE),
        (["Good morning.", "Thank you.", "ok then"], NO_STYLE),
        (["سلام دوست من", "خوب هستم"], Style.PUNCTUATION),
        (["今日は晴れです。"], NO_STYLE),
        ([], NO_STYLE),
    ],
)
def test_a_style_is_missing_if_nearly_all_texts_lack_it(texts, expected):
    assert find_missing_style(texts) == expected


def test_only_all_caps_sentences_are_lowercased():
    assert lower_all_caps("IŞIK İYİ", "tr") == "ışık iyi"
    assert [lower_all_caps(text, "en") for text in ("IT IS", "BBC", "It is")] == [
        "it is",
        "BBC",
        "It is",
    ]
