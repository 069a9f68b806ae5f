import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import ray_asr
from ray_asr.cli import main
from ray_asr.commands.demo import DEMO_CORPUS
from tests.support.corpora import make_audio_directory, make_common_voice


@pytest.fixture
def corpus(tmp_path):
    clips = [{"down_votes": 5}, {"client_id": "dev-0", "accents": "Chile"}, {"seconds": 4.5}]
    return str(make_common_voice(tmp_path / "es", clips))


def test_json_accounts_for_every_row_and_the_files_list_them(corpus, tmp_path, capsys):
    files = ["--manifest", str(tmp_path / "m.parquet"), "--dropped", str(tmp_path / "d.csv")]
    assert main(["inspect", "--data", corpus, "--json", *files]) == 0
    statistics = json.loads(capsys.readouterr().out)
    train = statistics["splits"]["train"]
    assert (statistics["language"], statistics["problem"]) == ("es", None)
    assert (train["rows"], train["kept"], train["dropped"]) == (3, 2, {"voted down": 1})
    assert train["hours"] == pytest.approx(5.5 / 3600, rel=0.05)
    assert statistics["overlap"]["train and dev"] == {"speakers": 1, "sentences": 0}
    assert (statistics["durations"]["1-2 s"], statistics["durations"]["4-5 s"]) == (5, 1)
    assert statistics["windows"]["padded"] == pytest.approx(2.75 / 30, rel=0.05)
    assert pq.read_table(tmp_path / "m.parquet").num_rows == 6
    assert "train_0.mp3,Frase train 0.,voted down" in (tmp_path / "d.csv").read_text()


def test_the_tables_show_accents_drops_and_overlap(corpus, capsys):
    assert main(["inspect", "--data", corpus]) == 0
    output = capsys.readouterr().out
    for expected in ["1  Chile", "1  train: voted down", "train and dev: 1 speakers"]:
        assert expected in output
    assert "4-5 s" in output and "packed" in output


def test_the_tables_columns_and_split_rule_are_printed(corpus, capsys):
    Path(corpus, "train - Copy.tsv").write_text("path\tsentence\n")
    assert main(["inspect", "--data", corpus]) == 0
    output = capsys.readouterr().out
    assert "train.tsv: 3 rows of train, audio=path, text=sentence, speaker=client_id" in output
    assert "Left out   train - Copy.tsv: a copy of train.tsv" in output
    assert "Splits     as the corpus lists them" in output


def test_a_corpus_that_training_would_refuse_is_still_shown(tmp_path):
    statistics = ray_asr.inspect(data=make_audio_directory(tmp_path))
    assert statistics.language is None
    assert "--language" in statistics.problem
    for clip in tmp_path.glob("[0-9].*"):
        clip.unlink()
    assert "4 missing audio" in ray_asr.inspect(data=tmp_path).problem


def test_the_demo_corpus_is_small_and_complete_and_its_splits_are_disjoint():
    statistics = ray_asr.inspect(data=DEMO_CORPUS)
    counts = [(split.kept, split.dropped) for split in statistics.splits.values()]
    assert counts == [(290, {}), (40, {}), (20, {})]
    for overlap in statistics.overlap.values():
        assert overlap == {"speakers": 0, "sentences": 0}
    assert sum(file.stat().st_size for file in DEMO_CORPUS.rglob("*")) < 3_000_000


@pytest.mark.parametrize("option", ["manifest", "dropped"])
def test_only_files_that_inspect_wrote_are_replaced(tmp_path, option):
    for _ in range(2):
        ray_asr.inspect(data=DEMO_CORPUS, **{option: tmp_path / "out"})
    (tmp_path / "out").write_text("path,text\n")
    with pytest.raises(ray_asr.UserError, match="did not write it"):
        ray_asr.inspect(data=DEMO_CORPUS, **{option: tmp_path / "out"})
    assert (tmp_path / "out").read_text() == "path,text\n"
