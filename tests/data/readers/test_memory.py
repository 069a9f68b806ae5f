"""In-memory tables as the Python API's `data`."""

from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pytest

import ray_asr
from ray_asr.common.errors import UserError
from ray_asr.data.readers.memory import store_tables
from tests.support import corpora
from tests.support.corpora import get_spans, get_texts, read_manifest, read_source, write_clip

COLUMNS = {"path": ["a.wav", "b.wav", "c.wav"], "text": ["uno", "dos", None]}


@pytest.mark.parametrize(
    "make_table",
    [
        pa.table,
        datasets.Dataset.from_dict,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index("path"),
        lambda columns: pd.DataFrame(columns | {"path": map(Path, columns["path"])}, [7, 8, 9]),
    ],
)
def test_a_tables_paths_start_from_the_working_directory(tmp_path, monkeypatch, make_table):
    paths = [str(write_clip(tmp_path / name, n + 1)) for n, name in enumerate(COLUMNS["path"])]
    monkeypatch.chdir(tmp_path)
    source = store_tables(make_table(COLUMNS))
    assert store_tables([make_table(COLUMNS)]) == [source]
    monkeypatch.chdir("/")
    manifest = read_manifest(source)
    assert (manifest.clips["path"].to_pylist(), get_texts(manifest)) == (paths[:2], ["uno", "dos"])


def test_a_datasets_selection_and_embedded_audio_are_used():
    dataset = datasets.Dataset(corpora.make_embedded_audio("train")).select([2, 0])
    clips = read_manifest(store_tables(dataset)).clips
    assert clips["text"].to_pylist() == ["Phrase train 2", "Phrase train 0"]
    assert (clips["duration"].to_pylist(), clips["gender"][0].as_py()) == ([2, 1], "male")


def test_inspect_takes_a_dataset_dict():
    dataset = datasets.Dataset(corpora.make_embedded_audio("train"))
    splits = datasets.DatasetDict(train=dataset.select([0, 1]), validation=dataset.select([2]))
    statistics = ray_asr.inspect(data=splits)
    assert [split.kept for split in statistics.splits.values()] == [2, 1, 0]


def test_an_audio_column_of_paths_takes_excerpts(tmp_path):
    audio = {"bytes": None, "path": str(write_clip(tmp_path / "talk.wav", 4))}
    table = pa.table({"audio": [audio] * 2, "start": [0, 2], "end": [1.5, 4], "text": ["a", "b"]})
    corpus = read_source(store_tables(table))
    assert get_spans(corpus) == [(0, 1.5), (2, 4)]
    assert set(corpus.rows["recording_id"].to_pylist()) == {audio["path"]}


def test_a_table_that_cannot_be_stored_names_the_cause():
    with pytest.raises(UserError, match="Give each column one type"):
        store_tables(pd.DataFrame({"path": ["a.wav", "b.wav"], "text": ["uno", 2]}))
    with pytest.raises(UserError, match="streaming=False"):
        store_tables(datasets.Dataset.from_dict(COLUMNS).to_iterable_dataset())
