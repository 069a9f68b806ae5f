import pytest
import torch

from benchmarks.models import make_config
from ray_asr.common.errors import UserError
from ray_asr.config.train import TrainSettings
from ray_asr.training.setup.defaults import resolve_method
from ray_asr.training.setup.hardware import DeviceMemory
from ray_asr.training.setup.hyperparameters import RunLength
from ray_asr.training.setup.probe import ErrorRates
from tests.support.local_runs import load_final_weights, make_job, run_trainer

LONG_RUN = RunLength(60, 360, 360, 3, 7200)


def choose_method(size="tiny", error_rate=0.4, length=LONG_RUN, gpu_gb=24, **settings):
    from transformers import WhisperForConditionalGeneration

    with torch.device("meta"):
        model = WhisperForConditionalGeneration(make_config(size))
    rates, memory = ErrorRates(error_rate, error_rate), DeviceMemory(gpu_gb * 10**9, is_gpu=True)
    chosen = resolve_method(
        TrainSettings(**settings), model, length, lambda: rates, lambda _: memory
    )
    return chosen.requested_encoder_layers, chosen.augment


def test_only_a_weak_language_with_enough_audio_trains_the_encoder():
    assert choose_method() == (2, ["specaugment", "speed"])
    assert choose_method(error_rate=0.15) == (0, [])
    assert choose_method(length=RunLength(60, 30, 30, 6, 300)) == (0, [])
    assert choose_method(length=RunLength(480, 5000, 5000, 0.6, 4e6)) == (2, [])


def test_compilation_is_refused_on_a_cpu(random_whisper, tmp_path):
    with pytest.raises(UserError, match="--compile always needs bf16 on an Ampere"):
        run_trainer(make_job(random_whisper, tmp_path, compile="always"))


def test_encoder_layers_are_limited_by_memory():
    counts = [choose_method("medium", gpu_gb=size)[0] for size in (12, 18, 80)]
    assert counts[0] == 0 < counts[1] < counts[2] == 12


def test_passed_settings_override_the_choice():
    assert choose_method(freeze_encoder=True) == (0, [])
    assert choose_method(unfreeze_encoder=False) == (0, [])  # a config.yaml of 0.1.0
    assert choose_method(unfreeze_encoder=True) == ("all", [])
    assert choose_method(augment=[]) == (2, [])


def test_a_resumed_run_keeps_its_encoder_layers(make_random_whisper, tmp_path):
    model = make_random_whisper(encoder_layers=2)
    run_trainer(make_job(model, tmp_path, encoder_layers=1, augment="speed", max_steps=1))
    job = make_job(model, tmp_path, max_steps=2)
    assert (job.settings.encoder_layers, job.settings.augment) == (1, ["speed"])
    names = {name.rsplit(".", 1)[0] for name in load_final_weights(job.run) if ".encoder." in name}
    assert all(".layers.1." in name or name.endswith("encoder.layer_norm") for name in names)
    assert names
    with pytest.raises(UserError, match="--freeze-encoder changed"):
        make_job(model, tmp_path, freeze_encoder=True)
    with pytest.raises(UserError, match="the encoder has 2 layers"):
        make_job(model, tmp_path / "other", encoder_layers=3)
