import json
import shutil

import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.inference.translation import warn_if_untrained_to_translate
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import ModelSource
from tests.support.local_runs import make_job

WARNING = "turbo was not trained to translate"


def update_json(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.fixture
def turbo(random_whisper, tmp_path):
    """Turbo's layer counts and alignment heads, with weights that do not load."""
    directory = shutil.copytree(random_whisper, tmp_path / "model")
    update_json(directory / "config.json", encoder_layers=32, decoder_layers=4, num_mel_bins=128)
    heads = [[2, 4], [2, 11], [3, 3], [3, 6], [3, 11], [3, 14]]
    update_json(directory / "generation_config.json", alignment_heads=heads)
    (directory / "model.safetensors").write_text("invalid")
    return directory


def test_train_and_transcribe_warn_before_they_load_the_weights(turbo, tmp_path, capsys):
    with pytest.raises(UserError, match="weights do not load"):
        make_job(turbo, tmp_path / "run", task="translate")
    assert WARNING in capsys.readouterr().err
    with pytest.raises(UserError, match="weights do not load"):
        ray_asr.transcribe(turbo, DEMO_CORPUS / "clips/demo_es_041.mp3", task="translate")
    assert WARNING in capsys.readouterr().err


def test_an_export_without_a_transformers_config_is_recognized(turbo, capsys):
    (turbo / "config.json").unlink()
    ExportMetadata("ggml-f16").write(turbo)
    warn_if_untrained_to_translate(ModelSource.resolve(turbo), "translate")
    assert WARNING in capsys.readouterr().err


def test_other_tasks_other_models_and_a_tuned_turbo_get_no_warning(turbo, random_whisper, capsys):
    warn_if_untrained_to_translate(ModelSource.resolve(turbo), "transcribe")
    warn_if_untrained_to_translate(ModelSource.resolve(random_whisper), "translate")
    update_json(turbo / "generation_config.json", task="translate")
    warn_if_untrained_to_translate(ModelSource.resolve(turbo), "translate")
    assert not capsys.readouterr().err
