import shutil

import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.inference.jobs import InferenceJob
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import ModelSource
from tests.support.checkpoint_runs import make_run


@pytest.fixture
def run(random_whisper, tmp_path):
    (tmp_path / "run/validations").mkdir(parents=True)
    return make_run(tmp_path / "run", random_whisper)


@pytest.mark.parametrize(
    ("path", "kind", "step"),
    [
        ("", "run", 30),
        ("best_model", "directory", 30),
        ("checkpoints/best_step-0000010", "checkpoint", 10),
    ],
)
def test_each_model_of_a_run_resolves_to_its_kind_run_and_step(run, path, kind, step):
    source = ModelSource.resolve(run / path)
    assert (source.kind, source.find_run().root.path, source.find_step()) == (kind, str(run), step)
    assert source.vocabulary == source.load().vocabulary
    assert source.config["d_model"] == 16


def test_a_run_whose_checkpoints_were_deleted_is_still_a_model(run):
    shutil.rmtree(run / "checkpoints")
    source = ModelSource.resolve(run)
    assert source.vocabulary == source.load().vocabulary


def test_a_truncated_file_of_an_export_is_a_user_error(run):
    ExportMetadata("hf-fp32").write(export := run / "best_model")
    (export / "generation_config.json").write_text('{"')
    with pytest.raises(UserError, match=r"generation_config\.json.*Export or copy the model again"):
        _ = ModelSource.resolve(export).vocabulary


def test_a_baseline_without_weights_fails_before_any_decoding(random_whisper, run, monkeypatch):
    (run / "best_model/model.safetensors").unlink()
    monkeypatch.setattr(InferenceJob, "run_locally", lambda *_: pytest.fail("decoded"))
    with pytest.raises(UserError, match=r"model\.safetensors"):
        ray_asr.evaluate(random_whisper, baseline=run, data=DEMO_CORPUS, max_clips=1)
