from dataclasses import replace

import pytest

from ray_asr.common.errors import UserError
from ray_asr.text.languages import WHISPER_LANGUAGES, to_whisper_code
from tests.support.corpora import make_audio_directory, make_common_voice, read_manifest


@pytest.mark.parametrize(
    ("locale", "code"),
    [
        ("zh-CN", "zh"),
        ("sv-SE", "sv"),
        ("nb-NO", "no"),
        ("es_419", "es"),
        ("Spanish", "es"),
        ("tw", "tw"),
    ],
)
def test_locales_map_to_whisper_codes(locale, code):
    assert to_whisper_code(locale) == code


def test_language_list_matches_the_vocabulary(vocabulary):
    assert {*vocabulary.languages, "yue"} == WHISPER_LANGUAGES


@pytest.mark.parametrize("locale", ["tw", "yue"])
def test_unsupported_language_requires_the_language_flag(tmp_path, vocabulary, locale, capsys):
    make_common_voice(tmp_path, locale=locale)
    with pytest.raises(UserError, match=f"no token for the language '{locale}'.*--language"):
        read_manifest(tmp_path, vocabulary)
    manifest = read_manifest(tmp_path, vocabulary, language="zh")
    assert manifest.language == "zh"
    assert f"Clips in {locale} use the language token of zh" in capsys.readouterr().err


def test_language_flag_applies_only_to_corpora_without_a_supported_language(tmp_path, vocabulary):
    sources = [
        make_common_voice(tmp_path / "a", [{}] * 9, "sv-SE"),
        make_audio_directory(tmp_path / "b"),
    ]
    with pytest.raises(UserError, match="specifies no language"):
        read_manifest(sources, vocabulary)
    manifest = read_manifest(sources, vocabulary, language="es")
    assert manifest.clips["language"].to_pylist() == ["sv"] * 13 + ["es"] * 4
    assert manifest.language == "sv"


def test_english_only_model_rejects_other_languages(tmp_path, vocabulary):
    english_only = replace(vocabulary, languages={}, tasks={})
    assert read_manifest(make_audio_directory(tmp_path / "a"), english_only).language == "en"
    with pytest.raises(UserError, match="supports only English"):
        read_manifest(make_common_voice(tmp_path / "b"), english_only)
