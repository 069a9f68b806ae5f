"""A run of commit 618f31e on a corpus without splits keeps the splits of that commit's rule."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.config.train import TrainSettings
from ray_asr.data.evaluation_split import load_split
from ray_asr.evaluation.training_runs import load_clip_lists
from ray_asr.inference.model import InferenceModel
from ray_asr.quantization.sets import select_sets
from ray_asr.quantization.study import compute_clips_digest
from ray_asr.quantization.workflow import prepare_study
from ray_asr.runs.model_source import ModelSource
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths
from tests.support.local_runs import read_corpus

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
# What that commit's `inspect --manifest` lists for `segments`.
DEV_TEXTS = ["Habrá neblina en Pucón el jueves.", "Se anuncian marejadas en Talcahuano esta noche."]
TEST_TEXTS = ["La lancha de Chiloé llega repleta.", "Habrá nubosidad en Rancagua el jueves."]


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE) as archive:
        names = ("lora", "model", "segments")
        archive.extractall(directory, (m for m in archive if m.name.lstrip("./").startswith(names)))
    return directory


@pytest.fixture
def stored(extracted, tmp_path):
    return extracted.copy(tmp_path / "stored")


def edit_rows(stored, edit):
    file = stored / "segments/manifest.jsonl"
    rows = edit([json.loads(line) for line in file.read_text("utf-8").splitlines()])
    file.write_text("\n".join(map(json.dumps, rows)))


def resume_run(stored):
    paths = {"output_dir": stored / "lora", "model": stored / "model", "data": stored / "segments"}
    settings = TrainSettings(config=stored / "lora/config.yaml", **paths)
    return prepare_job(resolve_run_paths(settings), read_corpus)


def get_test_texts(stored):
    settings = DataSettings(data=stored / "segments")
    clip_lists = load_clip_lists([ModelSource.resolve(stored / "lora")], settings)
    return load_split(settings, "test", None, clip_lists).clips["text"].to_pylist()


def test_the_run_is_scored_on_the_clips_that_it_held_out(stored):
    assert get_test_texts(stored) == TEST_TEXTS


def test_a_study_of_another_model_keeps_the_test_clips_that_it_began_with(stored):
    settings = QuantizeSettings(
        model=stored / "model", data=stored / "segments", output_dir=stored / "study"
    )
    file = stored / "study/study.json"
    prepare_study(settings, ["fp32"])
    old_sets = select_sets(settings, InferenceModel(settings.model), False, use_legacy_splits=True)
    digest = {"the clean clips": compute_clips_digest(old_sets.clean)}
    file.write_text(json.dumps(json.loads(file.read_text()) | digest))
    shutil.rmtree(stored / "study/noisy")
    assert prepare_study(settings, ["fp32"])[0].workload.sets["clean"]["text"] == TEST_TEXTS


def test_the_run_keeps_its_splits_with_a_newly_recognized_column_and_a_dropped_clip(stored, capsys):
    def edit(rows):
        rows[0]["offset"] = 9999
        return [row | {"spk_id": f"s{index // 2}"} for index, row in enumerate(rows)]

    edit_rows(stored, edit)
    job, output = resume_run(stored), capsys.readouterr().err
    assert "train clips changed from 16 to 15" in output and "talk-0.mp3#t=9999" in output
    assert not set(job.clips["text"].to_pylist()) & {*DEV_TEXTS, *TEST_TEXTS}
    assert read_validation_clips(job.run)["text"].to_pylist() == DEV_TEXTS
    # The run now has a clip list, so its corpus may change.
    edit_rows(stored, lambda rows: rows[::-1])
    assert resume_run(stored).clips == job.clips
    assert get_test_texts(stored) == TEST_TEXTS[::-1]


def test_other_rows_are_refused_because_the_old_test_clips_are_then_unknown(stored):
    edit_rows(stored, lambda rows: rows[3:])
    with pytest.raises(UserError, match="train clips changed from 16"):
        resume_run(stored)
    with pytest.raises(UserError, match="training clips can't be identified"):
        get_test_texts(stored)
