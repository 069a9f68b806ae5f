"""--keep-empty-text."""

import numpy as np
import pytest

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data.manifest import build_manifest
from ray_asr.data.statistics import compute_statistics
from tests.support import corpora
from tests.support.corpora import get_drop_reasons, read_manifest, write_clip, write_file


def get_non_speech(manifest):
    rows = (row for row in manifest.clips.to_pylist() if not row["text"])
    return {row["path"].rpartition("/")[2]: (row["split"], row["language"]) for row in rows}


def test_only_blank_train_rows_without_a_transcript_are_kept_and_pass_the_text_filters(tmp_path):
    blank, chile = {"sentence": ""}, {"accents": "Chile"}
    train = [blank, blank, {"sentence": "..."}, blank | {"path": "train_4.mp3"}, chile, chile]
    corpora.make_common_voice_table(tmp_path, "train", train)
    corpora.make_common_voice_table(tmp_path, "dev", [blank, chile])
    write_file(
        tmp_path / "clips/train_1.mp3",
        corpora.encode_audio(np.zeros((1, 16000), "f"), 16000, "mp3"),
    )
    filters = {"min_chars_per_sec": 2, "max_per_sentence": 1, "accent": "chile"}
    assert not get_non_speech(read_manifest(tmp_path))
    manifest = read_manifest(tmp_path, keep_empty_text=True, **filters)
    assert get_non_speech(manifest) == dict.fromkeys(
        ["train_0.mp3", "train_1.mp3"], ("train", "es")
    )
    reasons = get_drop_reasons(read_manifest(tmp_path, keep_empty_text=True))
    assert reasons == dict.fromkeys(["train_2.mp3", "train_4.mp3", "dev_0.mp3"], "empty text")
    assert "Frase train 4." in corpora.get_texts(manifest)
    assert compute_statistics(manifest, None).non_speech == 2


def test_non_speech_is_never_held_out_and_changes_no_split_or_language(tmp_path):
    speakers = [f"s{number}" for number in range(1, 11)]
    speech = corpora.make_unsplit_corpus(tmp_path / "speech", speakers, clip_count=1)
    lines = [f"{write_clip(tmp_path / f'noise/{name}.wav').name},,{name}" for name in speakers]
    noise = write_file(tmp_path / "noise/metadata.csv", "\n".join(["path,text,speaker", *lines]))
    settings = {"keep_empty_text": True, "language": "gl"}
    manifest = build_manifest(DataSettings(data=[speech, noise], **settings))
    assert get_non_speech(manifest) == {f"{name}.wav": ("train", "gl") for name in speakers}
    assert manifest.clips.slice(0, 10) == read_manifest(speech, language="gl").clips
    with pytest.raises(UserError, match="Every training clip has an empty text"):
        build_manifest(DataSettings(train_tsv=noise, test_tsv=speech / "metadata.csv", **settings))
