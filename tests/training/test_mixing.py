"""Runs on several corpora: weights, --val-data, pooled and group scores, and resuming."""

import csv
import shutil
from dataclasses import asdict

import pyarrow as pa
import pytest

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.config.sweep import SweepSettings
from ray_asr.config.train import TrainSettings
from ray_asr.data.evaluation_split import load_split
from ray_asr.data.mixing import compute_corpus_shares
from ray_asr.data.packing import make_batch
from ray_asr.data.rows import count_values
from ray_asr.data.validation_sample import sample_uniformly
from ray_asr.metrics.scores import aggregate_scores, score_clips
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.clip_list_recovery import read_ranked_val_data
from ray_asr.runs.validation_clips import read_validation_clips, write_validation_clips
from ray_asr.runs.validation_store import (
    ClipResult,
    ValidationResult,
    ValidationStore,
    write_result,
)
from ray_asr.sweeps.setup import resolve_sweep_paths
from tests.support.corpora import get_file_names, write_table
from tests.support.local_runs import make_job


def write_corpus(directory, language, train_count, dev_count):
    """Every text has three words."""
    for split, indices in [("train", range(train_count)), ("dev", range(20, 20 + dev_count))]:
        columns = {"lang": [language] * len(indices)} if language else {}
        write_table(directory / f"{split}.csv", indices, f"{directory.name} {split}", **columns)
    return directory


@pytest.fixture
def data(tmp_path):
    return [
        write_corpus(tmp_path / "news", "es", 10, 9),
        write_corpus(tmp_path / "talks", "de", 2, 2),
    ]


@pytest.fixture
def prepare(random_whisper, data, tmp_path):
    defaults = {"data": data, "val_samples": 4}
    return lambda **settings: make_job(random_whisper, tmp_path / "run", **defaults | settings)


def validate(job, step, wrong_corpora):
    """Record a validation in which every word of `wrong_corpora` is deleted."""
    rows = read_validation_clips(job.run).to_pylist()
    texts = ["" if row["corpus"] in wrong_corpora else row["text"] for row in rows]
    scores = score_clips([row["text"] for row in rows], texts, [row["language"] for row in rows])
    result = ValidationResult(
        step, f"{step:08}", 0, 1, seconds=1, **asdict(aggregate_scores(scores))
    )
    paths = [row["path"] for row in rows]
    return write_result(job.run, result, list(map(ClipResult, paths, texts, scores, strict=True)))


def get_batches(job):
    sampler = job.make_sampler()
    return [get_file_names(sampler.get_table(cursor)) for cursor in range(6)]


def test_weights_set_the_batches_and_the_pooled_scores_and_survive_a_move(
    prepare, data, tmp_path, capsys
):
    job = prepare(data_weight=[1, 3], batch_seconds=6)
    assert compute_corpus_shares(job.clips) == pytest.approx({"news": 0.25, "talks": 0.75})
    assert "by WER on news (25.0%), talks (75.0%)" in capsys.readouterr().err
    assert job.provenance.language_names == "de, es"
    assert [validate(job, 0, [name]).wer for name in ["news", "talks"]] == [0.25, 0.75]
    repeated = job.make_sampler().get_batch(0) * 2
    paths = [path for w in make_batch(repeated, job.packing, 0).windows for path in w.paths]
    assert sorted(paths) == sorted(clip.path for clip in repeated)

    moved = [shutil.move(data[1], tmp_path / "renamed"), data[0]]
    assert get_batches(prepare(data=moved, data_weight=[3, 1], batch_seconds=6)) == get_batches(job)
    resumed = prepare(data=moved, data_weight=[1, 4])
    assert compute_corpus_shares(resumed.clips) == pytest.approx({"news": 0.8, "talks": 0.2})
    assert "the weights that the run began with" in capsys.readouterr().err
    assert validate(resumed, 1, ["news"]).wer == 0.25


def test_oversampling_does_not_bias_the_pooled_scores_and_val_data_is_only_monitored(
    prepare, data, tmp_path
):
    job = prepare()
    assert count_values(read_validation_clips(job.run)["corpus"]) == {"news": 2, "talks": 2}
    assert validate(job, 0, ["talks"]).wer == pytest.approx(2 / 11)

    unlabeled = write_corpus(tmp_path / "calls", None, 1, 3)
    job = prepare(val_data={"ja": unlabeled, "news": data[0]})
    result = validate(job, 8, ["ja"])
    assert (result.wer, result.clips, job.provenance.validation.metric) == (0, 4, "wer")
    ValidationStore(job.run, "wer").apply_results(1)
    before, after = csv.DictReader((job.run / "val_log.csv").read_text().splitlines())
    columns = ["corpus_talks_wer", "language_de_wer", "language_ja_cer", "corpus_news-val_wer"]
    assert [before[name] for name in columns] == ["1.0", "1.0", "", ""]
    assert [after[name] for name in columns] == ["0.0", "0.0", "1.0", "0.0"]
    write_validation_clips(job.run, read_validation_clips(job.run), 1)
    assert read_validation_clips(job.run)["weight"][0].as_py() > 0


def test_rank_by_selects_the_corpora_and_the_metric(prepare, data, tmp_path):
    other = write_corpus(tmp_path / "other", "ja", 1, 2)
    settings = {"val_data": f"calls={other}", "rank_by": ["calls=3", "news"]}
    job = prepare(data=data[0], language="gl", **settings)
    assert set(read_validation_clips(job.run)["language"].to_pylist()) == {"gl", "ja"}
    assert (job.provenance.validation.metric, validate(job, 0, ["calls"]).cer) == ("cer", 0.75)
    test_split = load_split(DataSettings(data=other), "all", None, read_ranked_val_data(job.run))
    assert test_split.excluded_counts == {"train": 0, "dev": 2}
    write_corpus(other, "ja", 1, 3)
    with pytest.raises(UserError, match="--val-data calls changed"):
        prepare(data=data[0], language="gl", **settings)


def test_val_data_shares_no_audio_with_training(prepare, data, tmp_path):
    copy = shutil.copytree(data[0], tmp_path / "copy")
    held_out = copy / "a.csv"
    held_out.write_text("path,text,lang\n0.wav,uno,es\n")
    job = prepare(val_data={"a": held_out})
    assert str(data[0] / "0.wav") not in job.clips["path"].to_pylist()
    assert "also in --val-data" in (job.run / "dropped.csv").read_text()
    resumed = prepare(val_data={"b": copy / "train.csv"})
    assert resumed.clips == job.clips
    assert get_file_names(read_validation_clips(job.run))[4:] == ["0.wav"]


def test_a_run_without_corpus_names_resumes_with_its_sample(prepare):
    run = prepare().run
    checkpoint = run.find_latest_checkpoint()
    state = checkpoint.stored_state
    del state["origin"]["validation"]
    tensors = {"weights": checkpoint.load_tensors("weights")}
    for directory in run.list_newest_first():
        directory.remove()
    Checkpoint.write(checkpoint.directory, tensors, state)
    rows = pa.ipc.open_file((run / "clips.arrow").read_bytes()).read_all().drop_columns("corpus")
    with pa.ipc.new_file((run / "clips.arrow").path, rows.schema) as writer:
        writer.write_table(rows)
    job = prepare()
    dev_names = [f"{number}.wav" for number in [*range(20, 29), 20, 21]]
    clips = read_validation_clips(run)
    assert get_file_names(clips) == [dev_names[index] for index in sample_uniformly(11, 4)]
    assert set(clips["weight"].to_pylist()) == {1}
    assert count_values(job.clips["corpus"]) == {"news": 10, "talks": 2}


def test_a_non_speech_corpus_is_weighted_but_not_validated_and_resumes(prepare, data, capsys):
    noise = write_table(data[0].parent / "noise/noise.csv", [0, 1])
    noise.write_text("path,text\n0.wav,\n1.wav,\n")
    settings = {"data": [data[0], noise], "data_weight": [9, 1], "keep_empty_text": True}
    job = prepare(**settings)
    assert job.clips["text"].to_pylist()[-2:] == ["", ""] and job.provenance.has_one_language
    assert job.provenance.validation.shares == {"news": 1}
    assert prepare(**settings).clips == job.clips
    output = capsys.readouterr().err
    assert "2 of the training clips are non-speech" in output and "Warning" not in output


def test_bad_settings_are_rejected_with_their_fix(prepare, data, tmp_path):
    unlabeled = write_table(tmp_path / "unlabeled/clips.csv", [0])
    for settings, message in [
        ({"data_weight": [1]}, "one weight for each --data"),
        ({"data_weight": [0, 0]}, "at least one above 0"),
        ({"data": [data[0], data[1] / "dev.csv"], "data_weight": [1, 1]}, "no training clips"),
        ({"val_data": str(data[0])}, "expected NAME=PATH"),
        ({"val_data": ["a=b", "a=c"]}, "NAME is repeated"),
        ({"val_data": {"calls": tmp_path / "absent"}}, "--val-data calls=.*does not exist"),
        ({"val_data": {"calls": unlabeled}}, "language code as its NAME"),
        ({"data": data[0], "val_data": {"a": data[0] / "train.csv"}}, "every training clip"),
        ({"rank_by": "calls"}, "Pass one of: news, talks"),
        ({"rank_by": "news=x"}, "positive WEIGHT"),
    ]:
        with pytest.raises(UserError, match=message):
            prepare(**settings)
    with pytest.raises(UserError, match="Pass --rank-by"):
        resolve_sweep_paths(SweepSettings(search={"data_weight": {"grid": [[1, 1], [1, 2]]}}))


def test_val_data_paths_become_absolute_and_lose_their_credentials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = TrainSettings(val_data=["a=x=1", "b=s3://key:secret@mixing-test/x"]).resolve_paths()
    assert settings.val_sources == {"a": str(tmp_path / "x=1"), "b": "s3://mixing-test/x"}
