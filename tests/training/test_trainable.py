import pytest
import torch

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.packing import make_batch
from ray_asr.evaluation.validator import Validator
from ray_asr.exports.averaging import average_checkpoints
from ray_asr.runs.checkpoint_models import save_as_model
from ray_asr.runs.model_source import load_whisper
from tests.support.local_runs import (
    Killed,
    are_tensors_equal,
    corrupt_weights,
    kill_trainer,
    load_final_weights,
    make_job,
    run_trainer,
)

VARIANTS = {
    "frozen": {"unfreeze_encoder": True, "freeze": ["embed_tokens", "encoder.conv?"]},
    "reinit": {"reinit": "encoder.layers.0", "gradient_checkpointing": True},
    "scratch": {"from_scratch": True, "augment": ["speed", "noise", "specaugment"]},
    "lora": {"lora_rank": 2, "unfreeze_encoder": True, "prompt_share": 0.5},
}
SHORT_RUN = {"max_steps": 8, "batch_seconds": 3, "val_samples": 1, "spike_warmup": 3}


def load_parameters(model):
    return dict(load_whisper(str(model)).model.named_parameters())


def load_latest_parameters(job):
    return load_parameters(job.run.find_latest_checkpoint().directory)


def find_changed_names(before, after):
    return {name.removeprefix("model.") for name in before if not before[name].equal(after[name])}


def test_freeze_patterns_freeze_only_the_matching_parameters(make_random_whisper, tmp_path):
    model = make_random_whisper(decoder_layers=12)
    patterns = ["decoder.layers.1", "proj_out", "fc[12]", "layers.[9-10]"]
    job = make_job(model, tmp_path, max_steps=2, freeze=patterns)
    run_trainer(job)
    updated = find_changed_names(load_parameters(model), load_latest_parameters(job))
    assert "decoder.layers.11.self_attn.q_proj.weight" in updated
    assert not {name.split(".")[2] for name in updated if ".layers." in name} & {"1", "9", "10"}
    assert not [name for name in updated if name.startswith("encoder") or ".fc" in name]
    assert "decoder.embed_tokens.weight" not in updated


def test_reinit_reinitializes_only_the_matching_parameters(whisper_tiny, tmp_path):
    job = make_job(whisper_tiny, tmp_path, reinit="encoder.layers.3.fc1", seed=1)
    initial = load_latest_parameters(job)
    layer = {"encoder.layers.3.fc1.weight", "encoder.layers.3.fc1.bias"}
    assert find_changed_names(load_parameters(whisper_tiny), initial) == layer
    std = initial["model.encoder.layers.3.fc1.weight"].std().item()
    assert std == pytest.approx(0.02, rel=0.05)
    trained = {name.removeprefix("model.") for name in load_final_weights(job.run)}
    assert {name for name in trained if name.startswith("encoder")} == layer


def test_from_scratch_reinitializes_every_matrix_but_the_sinusoids(random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path, from_scratch=True, seed=1)
    before, initial = load_parameters(random_whisper), load_latest_parameters(job)
    unchanged = [name for name, p in before.items() if p.ndim > 1 and p.equal(initial[name])]
    assert unchanged == list(job.run.find_latest_checkpoint().open_shared().load_tensors("frozen"))
    assert unchanged == ["model.encoder.embed_positions.weight"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": "decoder.layers.7"}, "--freeze decoder.layers.7 matches no weight"),
        ({"freeze": "decoder"}, "leaves nothing to train"),
        ({"freeze": "layers", "lora_rank": 2}, "leaves nothing to train"),
        ({"lora_rank": 2, "from_scratch": True}, "would stay random"),
    ],
)
def test_untrainable_settings_are_refused(random_whisper, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        make_job(random_whisper, tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_changed_lora_rank_is_refused_on_resume(random_whisper, tmp_path):
    make_job(random_whisper, tmp_path, lora_rank=2)
    with pytest.raises(UserError, match="--lora-rank changed from 2 to 4"):
        make_job(random_whisper, tmp_path, lora_rank=4)


def corrupt_trainable_weights(trainer, batch):
    if not trainer.job.settings.lora_rank:
        return corrupt_weights(trainer, batch)
    for name, parameter in trainer.optimizers.parameters.items():
        parameter.data *= 300 if "lora_A" in name else 1
    return None


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_rolls_back_resumes_validates_and_saves(random_whisper, tmp_path, variant):
    settings, script = SHORT_RUN | VARIANTS[variant], {5: corrupt_trainable_weights}
    baseline = make_job(random_whisper, tmp_path / "baseline", **settings)
    assert len(run_trainer(baseline, script).runtime.get_events("rollback")) == 1

    job = make_job(random_whisper, tmp_path / "run", **settings)
    with pytest.raises(Killed):
        run_trainer(job, script | {6: kill_trainer})
    job = make_job(random_whisper, tmp_path / "run", **settings)
    run_trainer(job, script)
    assert are_tensors_equal(load_final_weights(job.run), load_final_weights(baseline.run))

    # Every variant trains part of the encoder, so encoder states cached at step 0 would be stale.
    first, last = job.run.list_checkpoints("pending")
    reused = Validator(torch.device("cpu"))
    losses = [reused.validate(directory).val_loss for directory in (first, last)]
    assert losses[0] != losses[1] == Validator(torch.device("cpu")).validate(last).val_loss

    save_as_model(job.run.find_latest_checkpoint(), StoragePath.parse(tmp_path / "model"))
    assert are_tensors_equal(load_parameters(tmp_path / "model"), load_parameters(last))


def test_merged_weights_match_the_lora_logits(random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path, lora_rank=2, max_steps=1, warmup_steps=0, lr_muon=0.5)
    adapted, checkpoint = run_trainer(job).model, job.run.find_latest_checkpoint()
    assert all(".lora_" in name for name in checkpoint.load_tensors("weights"))
    inputs = {
        "input_features": torch.randn(1, 80, 3000, generator=torch.manual_seed(0)),
        "decoder_input_ids": torch.tensor([[50258, 50262, 50359, 50363, 1034]]),
    }
    with torch.no_grad():
        expected = adapted(**inputs).logits
        assert (expected - load_whisper(random_whisper).model(**inputs).logits).abs().max() > 0.01
        merged = load_whisper(str(checkpoint.directory))
        for whisper in (merged, average_checkpoints([checkpoint] * 2)):
            torch.testing.assert_close(whisper.model(**inputs).logits, expected, atol=1e-5, rtol=0)


def test_gradient_checkpointing_saves_fewer_tensors_for_the_same_gradient(random_whisper, tmp_path):
    def run_backward(name, **settings):
        """Return the count of tensors saved for backward, and the StepResult."""
        settings |= {"max_steps": 1, "unfreeze_encoder": True}
        job = make_job(random_whisper, tmp_path / name, **settings)
        computer, sizes = run_trainer(job).gradient_computer, []
        windows = make_batch(job.make_sampler().get_batch(0), job.packing, 0).windows
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            result = computer.compute(windows, 10)
        return len(sizes), result

    plain = run_backward("plain")
    checkpointed = run_backward("checkpointed", gradient_checkpointing=True)
    assert checkpointed[0] < plain[0] / 2
    assert checkpointed[1].norm == pytest.approx(plain[1].norm, rel=1e-5)
