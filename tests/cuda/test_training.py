"""The training loop and the validator on CUDA, with real checkpoints and without Ray."""

import pytest
import torch

import ray_asr
from ray_asr.evaluation.validator import Validator
from ray_asr.runs.logs import read_steps
from ray_asr.training.trainer import Trainer
from tests.support.local_runs import (
    Killed,
    ScriptedRuntime,
    are_tensors_equal,
    corrupt_weights,
    kill_trainer,
    load_final_weights,
    make_job,
)

VARIANTS = {"frozen": {}, "unfrozen": {"unfreeze_encoder": True}, "lora": {"lora_rank": 4}}


@pytest.fixture(scope="module")
def model_directory(make_random_whisper):
    """The head dimension is 64, as in every Whisper, so CUDA selects the same attention kernels."""
    return make_random_whisper(d_model=128)


def run_trainer(job, device, script=None):
    runtime = ScriptedRuntime(job, script)
    runtime.trainer = Trainer(job, runtime, job.run.find_latest_checkpoint(), device)
    runtime.trainer.train()
    return runtime.trainer


def validate_latest(validator, job):
    return validator.validate(job.run.find_latest_checkpoint().directory)


@pytest.mark.parametrize("variant", VARIANTS)
def test_resumed_run_has_bit_identical_weights(
    device, precision, model_directory, tmp_path, variant
):
    settings = VARIANTS[variant] | {"precision": precision, "batch_seconds": 90}
    uninterrupted = make_job(model_directory, tmp_path / "uninterrupted", **settings)
    run_trainer(uninterrupted, device)
    killed = make_job(model_directory, tmp_path / "resumed", **settings)
    with pytest.raises(Killed):
        run_trainer(killed, device, {10: kill_trainer})
    resumed = make_job(model_directory, tmp_path / "resumed", **settings)
    assert run_trainer(resumed, device).runtime.cursors == [8, 9, 10, 11, 12]
    assert are_tensors_equal(load_final_weights(resumed.run), load_final_weights(uninterrupted.run))


@pytest.mark.usefixtures("compiler")
def test_resumed_compiled_run_has_bit_identical_weights(device, model_directory, tmp_path):
    settings = {"precision": "bf16", "compile": "always", "batch_seconds": 90, "encoder_layers": 1}
    uninterrupted = make_job(model_directory, tmp_path / "uninterrupted", **settings)
    assert run_trainer(uninterrupted, device).runtime.get_events("compiling")
    killed = make_job(model_directory, tmp_path / "resumed", **settings)
    with pytest.raises(Killed):
        run_trainer(killed, device, {10: kill_trainer})
    torch.compiler.reset()
    resumed = make_job(model_directory, tmp_path / "resumed", **settings)
    run_trainer(resumed, device)
    assert are_tensors_equal(load_final_weights(resumed.run), load_final_weights(uninterrupted.run))


def test_rollback_restores_the_snapshot(device, precision, model_directory, tmp_path):
    guard = {"spike_warmup": 4, "spike_z": 20, "spike_z_rollback": 30, "spike_cooldown": 2}
    job, states = make_job(model_directory, tmp_path, precision=precision, **guard), []

    def record_state(trainer, batch):
        tensors = trainer.optimizers.parameters | trainer.optimizers.get_state()
        states.append({name: tensor.detach().clone() for name, tensor in tensors.items()})

    script = {6: record_state, 8: corrupt_weights, 10: record_state}
    (event,) = run_trainer(job, device, script).runtime.get_events("rollback")
    assert event.message == "Rolled back to step 6."
    assert are_tensors_equal(*states)
    assert [row.step for row in read_steps(job.run)] == list(range(1, 13))


def test_checkpoint_holds_the_device_state_and_resumes_on_cpu(device, model_directory, tmp_path):
    job = make_job(model_directory, tmp_path, max_steps=4)
    optimizers = run_trainer(job, device).optimizers
    parts = {"weights": optimizers.parameters, "optimizer": optimizers.get_state()}
    for part, tensors in parts.items():
        expected = {name: tensor.cpu() for name, tensor in tensors.items()}
        assert are_tensors_equal(job.run.find_latest_checkpoint().load_tensors(part), expected)
    job = make_job(model_directory, tmp_path, max_steps=6)
    assert run_trainer(job, torch.device("cpu")).state.step == 6


@pytest.mark.parametrize("variant", VARIANTS)
def test_validator_matches_cpu(device, tmp_path, variant):
    settings = {"max_steps": 4, "lr_muon": 3e-4, "lr_adamw": 3e-5, "val_samples": 10}
    job = make_job("whisper-tiny", tmp_path, **settings, **VARIANTS[variant])
    validator = Validator(device)
    initial = validate_latest(validator, job)
    run_trainer(job, device)
    actual = validate_latest(validator, job)  # reuses the model and the encoder states
    expected = validate_latest(Validator(torch.device("cpu")), job)
    assert actual.val_loss < initial.val_loss
    assert actual.val_loss == pytest.approx(expected.val_loss, rel=1e-3)
    assert actual.cer == pytest.approx(expected.cer, abs=0.01)


@pytest.mark.slow
def test_fine_tuning_lowers_persian_wer(device, precision, speech, tmp_path):
    corpus = speech / "common-voice" / "fa"
    settings = {"data": corpus, "precision": precision, "batch_seconds": 60, "max_steps": 60}
    settings |= {"lr_muon": None, "lr_adamw": None, "warmup_steps": None}
    settings |= {"rolling_every": 60, "val_every": 60, "snapshot_every": 10, "val_samples": 24}
    job, validator = make_job("whisper-tiny", tmp_path / "run", **settings), Validator(device)
    initial = validate_latest(validator, job)
    run_trainer(job, device)
    assert validate_latest(validator, job).val_loss < initial.val_loss
    checkpoint = job.run.find_latest_checkpoint().directory.path
    ray_asr.export(checkpoint, format="hf-fp16", output_dir=tmp_path)
    result = ray_asr.evaluate(tmp_path / "hf-fp16", baseline="tiny", data=corpus, device="cuda")
    print(f"test WER {result.baseline.wer:.3f} to {result.wer:.3f} on {result.clips} clips")
    assert result.difference["wer"].high < 0
