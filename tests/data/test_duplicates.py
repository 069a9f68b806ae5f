import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data import digests
from ray_asr.data.keys import encode_values, find_overlaps
from ray_asr.data.manifest import build_manifest
from ray_asr.data.rows import make_rows
from tests.support import corpora
from tests.support.corpora import (
    get_drop_reasons,
    get_split_sizes,
    make_common_voice,
    read_manifest,
    write_clip,
    write_file,
)

LEAK = "also in dev or test"
spans = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(0, 20), st.integers(1, 6)), min_size=1
)


def write_excerpts(file, excerpts):
    rows = (
        {"audio_filepath": "talk.wav", "offset": start, "duration": duration, "text": f"t {start}"}
        for start, duration in excerpts
    )
    write_file(file, "\n".join(map(json.dumps, rows)))


@given(spans, spans)
def test_overlaps_agree_with_a_pairwise_comparison(first, second):
    files, starts, durations = map(list, zip(*first, *second, strict=True))
    ends = [start + duration for start, duration in zip(starts, durations, strict=True)]
    rows = make_rows({"path": files, "start_sec": starts, "end_sec": ends})
    codes, count = encode_values(pa.array(files))[0], len(first)
    expected = [
        any(file == f and start < s + d and s < start + duration for f, s, d in second)
        for file, start, duration in first
    ]
    assert list(find_overlaps(rows[:count], codes[:count], rows[count:], codes[count:])) == expected


def test_every_row_of_a_span_with_two_texts_is_dropped_as_a_conflict(tmp_path):
    make_common_voice(tmp_path, [{}, {"path": "../clips/train_0.mp3"}, {"path": "test_0.mp3"}, {}])
    manifest = read_manifest(tmp_path)
    assert manifest.dropped["reason"].to_pylist() == ["conflicting texts"] * 4
    assert get_split_sizes(manifest) == [1, 2, 1]
    with pytest.raises(UserError, match=r"4 conflicting texts.*one text"):
        build_manifest(DataSettings(data=tmp_path))


@pytest.mark.parametrize("kind", ["spelling", "directory symlink", "file symlink", "copy"])
def test_a_held_out_file_under_another_path_is_dropped_from_train(tmp_path, kind):
    clips = make_common_voice(tmp_path) / "clips"
    paths = {"spelling": "../clips//test_0.mp3", "directory symlink": "link/test_0.mp3"}
    (clips / "link").symlink_to(clips)
    if kind == "file symlink":
        (clips / "other.mp3").symlink_to("test_0.mp3")
    else:
        (clips / "test_0.mp3").copy(clips / "other.mp3")
    with (tmp_path / "train.tsv").open("a") as table:
        table.write(f"s\t{paths.get(kind, 'other.mp3')}\tFrase test 0.\t2\t0\t\t\t\tes\n")
    for splits in [("train", "dev", "test"), ("train", "dev")]:
        manifest = build_manifest(DataSettings(data=tmp_path), splits=splits)
        assert manifest.dropped.select(["split", "reason"]).to_pylist() == [
            {"split": "train", "reason": LEAK}
        ]


def test_a_copy_with_another_text_is_found_on_s3(tmp_path, s3_bucket):
    clips = make_common_voice(tmp_path) / "clips"
    (clips / "dev_1.mp3").copy(clips / "train_2.mp3")
    uri = corpora.upload_directory(tmp_path, f"{s3_bucket}/es")
    assert get_drop_reasons(read_manifest(uri)) == {"train_2.mp3": LEAK}


def test_a_large_corpus_compares_the_files_whose_text_is_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "MAX_LOCAL_FILES", 2)
    clips = make_common_voice(tmp_path, [{"sentence": "Frase test 0."}] * 2) / "clips"
    (clips / "test_0.mp3").copy(clips / "train_1.mp3")
    assert get_drop_reasons(read_manifest(tmp_path)) == {"train_1.mp3": LEAK}


def test_files_that_differ_only_between_the_hashed_blocks_are_not_leaks(tmp_path):
    make_common_voice(tmp_path, [{}, {"path": "long.wav", "seconds": 9}])
    corpora.make_common_voice_table(tmp_path, "test", [{"path": "other.wav"}])
    files = [tmp_path / "clips" / name for name in ["long.wav", "other.wav"]]
    content = bytearray(files[0].read_bytes())
    content[5000] ^= 1
    write_file(files[1], content)
    assert len(digests.compute_digests([str(file) for file in files]).unique()) == 1
    assert not get_drop_reasons(read_manifest(tmp_path))


def test_train_spans_that_overlap_a_held_out_span_are_dropped(tmp_path):
    write_clip(tmp_path / "talk.wav", 12)
    write_excerpts(tmp_path / "train.jsonl", [(0, 2), (2, 2), (3, 2), (7, 4)])
    write_excerpts(tmp_path / "dev.jsonl", [(4, 2)])
    write_excerpts(tmp_path / "test.jsonl", [(8, 1)])
    expected = {"talk.wav#t=3,5": LEAK, "talk.wav#t=7,11": LEAK}
    assert get_drop_reasons(read_manifest(tmp_path)) == expected


def test_test_clips_that_are_validated_on_are_no_longer_test_clips(tmp_path):
    manifest = read_manifest(make_common_voice(tmp_path), test_tsv=tmp_path / "test.tsv")
    assert get_split_sizes(manifest) == [4, 2, 0]
    assert set(get_drop_reasons(manifest).values()) == {"also in dev"}


def test_one_table_as_train_and_dev_is_an_overfitting_test(tmp_path, capsys):
    table = make_common_voice(tmp_path) / "train.tsv"
    assert get_split_sizes(read_manifest([], train_tsv=table, test_tsv=table)) == [4, 4, 0]
    assert "overfitting" in capsys.readouterr().err
