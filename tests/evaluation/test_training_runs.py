"""A run's own training and validation clips are never scored as a test result."""

import json
import os
import shutil

import pytest

from ray_asr.cli import main
from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data.evaluation_split import load_split
from ray_asr.evaluation.training_runs import load_clip_lists
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import ModelSource
from tests.support.corpora import (
    get_file_names,
    make_common_voice,
    make_unsplit_corpus,
    write_clip,
    write_file,
)
from tests.support.local_runs import make_job

SPEAKERS = ["s1", "s2", "s3", "s4", "s5"]  # s1 is dev, and s2 is test
TEST_NAMES = ["s2_0.wav", "s2_1.wav", "s2_2.wav"]
OWN_COUNTS, NO_COUNTS = {"train": 9, "dev": 3}, {"train": 0, "dev": 0}


@pytest.fixture(scope="module")
def job(random_whisper, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    corpus = make_unsplit_corpus(directory / "corpus", SPEAKERS)
    return make_job(random_whisper, directory / "run", data=corpus)


@pytest.fixture
def corpus(job, tmp_path):
    return shutil.copytree(job.settings.data[0], tmp_path / "copy")


def select_clips(model, split, **values):
    settings = DataSettings(**values)
    clip_lists = load_clip_lists([ModelSource.resolve(str(model))], settings)
    loaded = load_split(settings, split, None, clip_lists)
    return get_file_names(loaded.clips), loaded.excluded_counts


@pytest.mark.parametrize("model", [".", "best_model", "checkpoints/rolling_step-0000000", "a/b/hf"])
def test_each_model_of_a_run_is_scored_on_its_test_clips_in_a_copy(job, corpus, tmp_path, model):
    run = shutil.copytree(job.run.root.path, tmp_path / "run")
    (run / "a/b/hf").mkdir(parents=True)
    ExportMetadata("hf-fp16").write(run / "a/b/hf")
    assert select_clips(run / model, "test", data=corpus) == (TEST_NAMES, OWN_COUNTS)


def test_a_test_table_is_scored_whole_except_for_the_runs_clips(job, corpus):
    make_unsplit_corpus(corpus, ["new"], 1)
    selected = select_clips(job.run.root.path, "test", test_tsv=corpus / "metadata.csv")
    assert selected == ([*TEST_NAMES, "new_0.wav"], OWN_COUNTS)


def test_an_export_outside_its_run_names_the_run(job, corpus, tmp_path):
    (export := tmp_path / "exports" / "hf").mkdir(parents=True)
    ExportMetadata("hf", run=os.path.relpath(job.run.root.path, export)).write(export)
    assert select_clips(export, "all", data=corpus) == (TEST_NAMES, OWN_COUNTS)


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_superset_that_lists_the_runs_clips_as_test_loses_them(job, corpus, is_converted):
    for file in corpus.glob("*.wav") if is_converted else []:
        write_clip(file, 1 + int(file.stem[-1]) / 4)  # other bytes, with the same duration
    make_unsplit_corpus(corpus, ["new"], 1)
    table = (corpus / "metadata.csv").rename(corpus / "test.csv")
    table.write_text(table.read_text().replace("Frase 0 de s3", "Corregida"))
    for split in ["test", "all"]:
        expected = [*TEST_NAMES, "new_0.wav"], OWN_COUNTS
        assert select_clips(job.run.root, split, data=corpus) == expected


def test_renamed_copies_and_excerpts_of_the_runs_files_are_left_out(job, corpus, tmp_path):
    rows = []
    for index, name in enumerate(["s1_0", "s2_0", "s3_0"]):
        (corpus / f"{name}.wav").move(tmp_path / f"{index}.wav")
        rows.append({"path": f"{index}.wav", "text": "Otra", "offset": 0.5, "duration": 0.5})
    table = write_file(tmp_path / "test.jsonl", "\n".join(map(json.dumps, rows)))
    expected = ["1.wav#t=0.5,1"], {"train": 1, "dev": 1}
    assert select_clips(job.run.root, "test", data=table) == expected


@pytest.mark.parametrize("same_texts", [True, False])
def test_other_audio_with_the_same_file_names_is_scored(job, corpus, same_texts):
    for file in corpus.glob("*.wav"):
        write_clip(file, 2.0 if same_texts else 1.0)
    table = corpus / "metadata.csv"
    table.write_text(table.read_text().replace("Frase", "Frase" if same_texts else "Otra"))
    names, counts = select_clips(job.run.root, "all", data=corpus)
    assert (len(names), counts) == (15, NO_COUNTS)


def test_validating_on_the_test_table_leaves_no_test_result(random_whisper, tmp_path):
    corpus = make_common_voice(tmp_path / "es")
    paths = {"data": corpus, "test_tsv": corpus / "test.tsv"}
    run = make_job(random_whisper, tmp_path / "run", **paths).run.root
    for values in [paths, {"data": corpus}]:
        with pytest.raises(UserError, match=r"own 2 validation clips.*--split dev"):
            select_clips(run, "test", **values)
    assert select_clips(run, "dev", **paths)[0] == ["test_0.mp3", "test_1.mp3"]


def test_the_clips_of_the_run_that_a_run_started_from_are_left_out(job, corpus, tmp_path):
    checkpoint = str(job.run.find_latest_checkpoint().directory)
    run = make_job(checkpoint, tmp_path / "run", data=make_common_voice(tmp_path / "es")).run
    assert select_clips(run.root, "all", data=corpus) == (TEST_NAMES, OWN_COUNTS)


def test_the_command_counts_a_baselines_clips_and_labels_other_splits(
    job, corpus, random_whisper, capsys
):
    checkpoint = str(job.run.find_latest_checkpoint().directory)
    options = ["--data", str(corpus), "--max-clips", "1"]
    command = ["evaluate", str(random_whisper), "--baseline", checkpoint, "--split", "all"]
    assert main([*command, *options, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["excluded_clips"], result["seen_clips"]) == (OWN_COUNTS, NO_COUNTS)
    assert main(["evaluate", checkpoint, "--split", "dev", *options]) == 0
    assert "Not a test result: it scores the run's own 1 validation clip" in capsys.readouterr().out
