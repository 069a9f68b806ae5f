"""Which tables of a directory are read, and which are left out."""

import re
import tarfile

import pytest

import ray_asr
from ray_asr.common.errors import UserError
from tests.support.corpora import (
    get_drop_reasons,
    get_ignored_names,
    get_split_sizes,
    get_texts,
    read_manifest,
    read_source,
    write_clip,
    write_file,
    write_table,
)


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("metadata.csv", "metadata.backup.csv"),
        ("metadata.csv", "manifest_v2.csv"),
        ("metadata.csv", "train_old.csv"),
        ("labels.csv", "train_old.csv"),
        ("train.csv", "train - Copy.csv"),
        ("train.csv", "train_2025.csv"),
        ("clips.csv", "clips (1).csv"),
    ],
)
def test_a_copy_of_a_table_is_left_out_and_named(tmp_path, name, copy):
    write_table(tmp_path / name, range(3))
    write_table(tmp_path / copy, range(3), text="stale")
    corpus = read_source(tmp_path)
    assert corpus.rows["text"].to_pylist() == ["text 0", "text 1", "text 2"]
    assert get_ignored_names(corpus) == [copy]


@pytest.mark.parametrize(
    "names",
    [
        ["train_v1.csv", "train_v2.csv"],
        ["metadata.csv", "metadata.tsv"],
        ["labels.csv", "transcripts.csv"],
    ],
)
def test_two_versions_of_a_table_are_refused_unless_they_agree(tmp_path, names):
    for name in names:
        write_table(tmp_path / name, range(3))
    assert len(read_source(tmp_path).rows) == 3
    write_table(tmp_path / names[1], range(3), text="edited")
    with pytest.raises(UserError, match=f"{re.escape(', '.join(names))}. .* --data"):
        read_source(tmp_path)


def test_a_partial_train_table_beside_a_complete_table_is_refused(tmp_path):
    write_table(tmp_path / "metadata.csv", range(4))
    write_table(tmp_path / "train_small.csv", range(2))
    with pytest.raises(UserError, match=r"metadata\.csv, train_small\.csv"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    "names", [("train_1", "train_2"), ("train", "train_2"), ("train_old_men", "train_young_men")]
)
def test_the_parts_of_a_split_are_all_read(tmp_path, names):
    write_table(tmp_path / f"{names[0]}.csv", range(2))
    write_table(tmp_path / f"{names[1]}.csv", range(2, 5))
    assert read_source(tmp_path).rows["split"].to_pylist() == ["train"] * 5


@pytest.mark.parametrize(
    ("dev", "test"),
    [
        ("devset", "testset"),
        ("validate", "TestData"),
        ("myVal", "es-test"),
        ("dev", "eval"),
        ("test_dev93", "test_eval92"),
    ],
)
def test_split_names_are_recognized_and_other_tables_are_named(tmp_path, dev, test):
    for name, indices in [("train", range(3)), (dev, [3, 4]), (test, [5]), ("notes", [6])]:
        write_table(tmp_path / f"{name}.csv", indices)
    write_table(tmp_path / "extra" / "metadata.csv", [7])
    write_file(tmp_path / "test_scores.csv", "epoch,wer\n1,0.5\n")
    assert get_split_sizes(read_manifest(tmp_path)) == [3, 2, 1]
    expected = ["metadata.csv", "notes.csv", "test_scores.csv"]
    assert get_ignored_names(read_source(tmp_path)) == expected


@pytest.mark.parametrize("name", ["metadata.csv", "labels.csv"])
def test_a_test_table_beside_the_complete_table_is_held_out(tmp_path, name):
    write_table(tmp_path / name, range(8))
    write_table(tmp_path / "test.csv", [0, 1])
    manifest = read_manifest(tmp_path)
    assert manifest.get_split("test")["text"].to_pylist() == ["text 0", "text 1"]
    assert len(manifest.clips) == 8


@pytest.mark.parametrize("column", ["split", "set", "Subset", "fold"])
def test_a_split_column_beats_the_file_name(tmp_path, column):
    splits = ["train"] * 6 + ["validation"] * 2 + ["test"] * 4
    table = write_table(tmp_path / "training_data.csv", range(12), **{column: splits})
    assert get_split_sizes(read_manifest(tmp_path)) == [6, 2, 4]
    assert get_split_sizes(read_manifest([], train_tsv=table, test_tsv=table)) == [6, 2, 0]


@pytest.mark.parametrize("cells", [["train"] * 5, ["test"] * 5, ["train"] * 4 + ["dev"]])
def test_a_stale_split_column_does_not_override_tables_named_after_splits(tmp_path, cells):
    for name, indices in [("train", [0, 1]), ("dev", [2]), ("test", [3, 4])]:
        write_table(tmp_path / f"{name}.csv", indices, split=[cells[n] for n in indices])
    assert get_split_sizes(read_manifest(tmp_path)) == [2, 1, 2]


def test_a_column_is_a_split_column_only_if_it_lists_splits(tmp_path):
    topics, splits = ["blood test", "billing", "intake"], ["train", "dev", "eval"]
    write_table(tmp_path / "metadata.csv", range(3), set=topics, partition=splits)
    assert read_source(tmp_path).rows["split"].to_pylist() == ["train", "dev", "test"]


def test_the_directories_of_the_audio_give_a_tables_splits(tmp_path):
    rows = [f"data/{name}/a.wav,text" for name in ["train", "validation", "test"]]
    write_file(tmp_path / "metadata.csv", "\n".join(["path,text", *rows]))
    assert read_source(tmp_path).rows["split"].to_pylist() == ["train", "dev", "test"]


def test_directories_that_are_passed_separately_keep_their_splits(tmp_path):
    tables = [
        write_table(tmp_path / name / "metadata.csv", indices)
        for name, indices in [("train", [0, 1, 2]), ("dev", [3, 4]), ("test", [5])]
    ]
    assert get_split_sizes(read_manifest(tables)) == [3, 2, 1]
    assert get_split_sizes(read_manifest([table.parent for table in tables])) == [3, 2, 1]


def test_a_copy_of_a_split_directory_is_left_out(tmp_path):
    for name, indices in [("train", [0, 1]), ("train - Copy", [0, 1]), ("dev", [2])]:
        write_table(tmp_path / name / "metadata.csv", indices)
    corpus = read_source(tmp_path)
    assert (len(corpus.rows), list(corpus.ignored)) == (3, [f"{tmp_path}/train - Copy/"])


@pytest.mark.parametrize("run", [".", "run"])
@pytest.mark.parametrize("tables", [["clips.csv"], ["train/metadata.csv", "dev/metadata.csv"]])
def test_the_products_own_output_is_not_read(tmp_path, run, tables):
    for index, name in enumerate(tables):
        write_table(tmp_path / name, range(4 * index, 4 * index + 4))
    expected = read_source(tmp_path).rows
    for name in ["train_log.csv", "val_log.csv"]:
        write_file(tmp_path / run / name, "step,loss\n1,2.5\n")
    dropped = write_file(
        tmp_path / run / "dropped.csv", "split,path,text,reason\ntrain,0.wav,x,y\n"
    )
    for name in ["validations/clips.parquet", "kept.parquet"]:
        ray_asr.inspect(data=tmp_path, manifest=tmp_path / run / name)
    assert read_source(tmp_path).rows == expected
    with pytest.raises(UserError, match="clips that ray-asr dropped"):
        read_source(dropped)


def test_a_path_as_written_wins_over_the_clips_directory(tmp_path):
    expected = [write_clip(tmp_path / "0.wav"), write_clip(tmp_path / "clips" / "1.wav")]
    write_clip(tmp_path / "clips" / "0.wav")
    write_file(tmp_path / "metadata.csv", "path,text\n0.wav,a\n1.wav,b\n")
    assert read_source(tmp_path).rows["path"].to_pylist() == list(map(str, expected))


def test_a_missing_file_is_not_replaced_by_one_outside_the_corpus(tmp_path):
    write_table(tmp_path / "corpus" / "metadata.csv", range(3))
    (tmp_path / "corpus" / "1.wav").rename(tmp_path / "1.wav")
    assert get_drop_reasons(read_manifest(tmp_path / "corpus")) == {"1.wav": "missing audio"}


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("is_archive", [False, True])
def test_names_match_in_any_case_and_normalization(tmp_path, is_archive, is_absolute):
    stored = ["wavs/plain.wav", "wavs/an\u0303o.wav", "wavs/caf\xe9.wav", "Se\xf1or/b.wav"]
    listed = ["wavs/plain.wav", "wavs/a\xf1o.wav", "wavs/cafe\u0301.wav", "sen\u0303or/B.WAV"]
    source = tmp_path / "corpus"
    for index, name in enumerate(stored):
        write_clip(source / name, 1 + index)
    prefix = "/elsewhere/" if is_archive else f"{source}/"
    rows = [f"{prefix * is_absolute}{name},text {n}" for n, name in enumerate(listed)]
    write_file(source / "metadata.csv", "\n".join(["path,text", *rows]))
    if is_archive:
        with tarfile.open(tmp_path / "corpus.tar.gz", "w:gz") as archive:
            archive.add(source, "corpus")
        source = tmp_path / "corpus.tar.gz"
    assert read_manifest(source).clips["duration"].to_pylist() == [1, 2, 3, 4]


def test_two_names_that_differ_only_in_case_are_not_guessed(tmp_path):
    write_clip(tmp_path / "ab.wav"), write_clip(tmp_path / "AB.wav")
    write_file(tmp_path / "metadata.csv", "path,text\nAb.wav,first\nAB.wav,second\n")
    manifest = read_manifest(tmp_path)
    assert get_texts(manifest) == ["second"]
    assert manifest.dropped["path"].to_pylist() == [str(tmp_path / "Ab.wav")]
