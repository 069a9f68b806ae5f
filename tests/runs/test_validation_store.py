import json
import shutil
import tempfile
from contextlib import suppress
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.evaluation.validator import Validator
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.directory import RunDirectory, format_checkpoint_name, parse_step
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.validation_store import ValidationResult, ValidationStore, write_result
from ray_asr.training.run_manager import RunManager
from tests.support.local_runs import Killed, are_tensors_equal, make_job, run_trainer

BACKEND = "ray_asr.inference.backends.pytorch"


def write_pending(run, step, version=0):
    directory = run.checkpoints / format_checkpoint_name("pending", step)
    return Checkpoint.write(
        directory, {"weights": {"w": torch.tensor([step, version])}}, {"step": step}
    )


def write_wer(run, checkpoint, wer):
    rates = dict.fromkeys(["wer", "cer", "wer_raw", "cer_raw", "loop_rate"], wer)
    result = ValidationResult(
        checkpoint.step, checkpoint.weights_digest, 0, 1.0, clips=1, seconds=1, **rates
    )
    write_result(run, result, [])


def train_with_wers(job, wers):
    """Train, then record `wers` as the results of the pending checkpoints."""
    run_trainer(job)
    manager = RunManager(job, [])
    for checkpoint, wer in zip(manager.validations.list_pending(), wers, strict=True):
        write_wer(job.run, checkpoint, wer)
    manager.apply_results()
    return manager


def apply_results_until_killed(run, keep, write_count):
    """Raise Killed after `write_count` storage writes, if `apply_results` makes more than that."""
    remaining_writes = iter(range(write_count))

    def make_killable(method):
        def call_or_kill(*args, **kwargs):
            if next(remaining_writes, None) is None:
                raise Killed
            return method(*args, **kwargs)

        return call_or_kill

    names = ("write", "remove", "copy_directory")
    methods = {name: make_killable(getattr(StoragePath, name)) for name in names}
    with mock.patch.multiple(StoragePath, **methods), suppress(Killed):
        ValidationStore(run, "wer").apply_results(keep)


# (step, weights version, writes before the kill)
VALIDATIONS = st.lists(
    st.tuples(st.integers(0, 9), st.integers(0, 1), st.integers(0, 8)), min_size=1, max_size=10
)


@settings(max_examples=25)
@given(VALIDATIONS, st.lists(st.integers(1, 9), min_size=20, max_size=20), st.integers(1, 3))
def test_best_checkpoints_are_correct_in_any_order_with_repeats_rewinds_and_kills(
    validations, errors, keep
):
    with tempfile.TemporaryDirectory() as directory, mock.patch("os.fsync"):
        run, wers = RunDirectory(StoragePath.parse(directory)), {}
        for step, version, write_count in validations:
            wers[step, version] = errors[2 * step + version] / 10
            write_wer(run, write_pending(run, step, version), wers[step, version])
            apply_results_until_killed(run, keep, write_count)
            best = ValidationStore(run, "wer").apply_results(keep)
            expected = sorted((wer, step) for (step, _), wer in wers.items())[:keep]
            meta = json.loads((run.checkpoints / "best_meta.json").read_bytes())
            assert [(entry["wer"], entry["step"]) for entry in meta] == expected
            best_keys = [tuple(c.load_tensors("weights")["w"].tolist()) for c in best]
            assert [(wers[key], key[0]) for key in best_keys] == expected
            assert len(run.list_checkpoints("best")) == len(expected)
            assert not run.list_checkpoints("pending")


@settings(max_examples=25)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=12), st.integers(1, 4))
def test_rolling_retention_keeps_the_newest_and_none_from_before_a_rollback(steps, keep):
    with tempfile.TemporaryDirectory() as directory, mock.patch("os.fsync"):
        run, expected = RunDirectory(StoragePath.parse(directory)), []
        for step in steps:
            (run.checkpoints / format_checkpoint_name("rolling", step) / "checkpoint.json").write(
                ""
            )
            run.prune_rolling(step, keep)
            expected = [*(kept for kept in expected if kept < step), step][-keep:]
            assert [parse_step(path) for path in run.list_checkpoints("rolling")] == expected


def test_trim_backlog_keeps_protected_steps_and_the_newest(tmp_path):
    run = RunDirectory(StoragePath.parse(tmp_path))
    validations = ValidationStore(run, "wer")
    for step in range(7):
        write_pending(run, step)
        validations.trim_backlog(3, protected={0})
    assert [checkpoint.step for checkpoint in validations.list_pending()] == [0, 5, 6]
    assert ValidationStore(run, "wer").skipped == [1, 2, 3, 4]


def test_best_model_is_the_base_model_when_training_does_not_help(random_whisper, tmp_path):
    manager = train_with_wers(make_job(random_whisper, tmp_path), [0.1, 0.3, 0.2])
    summary = manager.finish("finished")
    assert (summary.best_step, summary.base_wer, summary.best_wer) == (0, 0.1, 0.1)
    assert summary.verdict().startswith("Training did not help")
    base, best, final = (
        load_whisper(directory).model.state_dict()
        for directory in (random_whisper, tmp_path / "best_model", tmp_path / "final_model")
    )
    assert are_tensors_equal(best, base)
    assert not are_tensors_equal(final, base)


def test_cached_encoder_outputs_give_the_same_scores_as_a_new_validator(random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path)
    run_trainer(job)
    first, *_, last = job.run.list_checkpoints("pending")
    validator = Validator(torch.device("cpu"))
    base = validator.validate(first)
    with mock.patch(f"{BACKEND}.encode_windows", side_effect=AssertionError):
        cached = validator.validate(last)
    uncached = Validator(torch.device("cpu")).validate(last)
    assert (cached.val_loss, cached.wer, cached.clips) == (uncached.val_loss, uncached.wer, 3)
    assert cached.val_loss < base.val_loss


def test_runs_with_the_same_base_model_reuse_its_validation(random_whisper, tmp_path):
    def make_base(name, **settings):
        job = make_job(random_whisper, tmp_path / name, **settings)
        return job.run.list_checkpoints("pending")[0]

    validator = Validator(torch.device("cpu"))
    first = validator.validate(make_base("first"))
    with mock.patch(f"{BACKEND}.decode_tokens", side_effect=AssertionError):
        assert validator.validate(make_base("second", seed=1)).val_loss == first.val_loss
    assert validator.validate(make_base("other clips", val_samples=2)).clips == 2
    seeded = [validator.validate(make_base(f"{n}", reinit="decoder", seed=n)) for n in (1, 2)]
    assert seeded[0].val_loss != seeded[1].val_loss


@pytest.fixture
def manager(random_whisper, tmp_path):
    """The RunManager of a finished run whose best step is the middle one of three."""
    job = make_job(random_whisper, tmp_path, early_stop_patience=1)
    return train_with_wers(job, [0.5, 0.1, 0.2])


@pytest.mark.parametrize("lost", ["checkpoints", "best checkpoint", "best weights"])
def test_best_model_survives_the_loss_of_its_checkpoint(manager, random_whisper, tmp_path, lost):
    weights = tmp_path / "best_model/model.safetensors"
    expected, (best,) = weights.read_bytes(), tmp_path.glob("checkpoints/best_step-0000008*")
    if lost == "checkpoints":
        shutil.rmtree(tmp_path / "checkpoints")
        with pytest.raises(UserError, match="no complete checkpoint to resume from"):
            make_job(random_whisper, tmp_path)
    else:
        if lost == "best checkpoint":
            shutil.rmtree(best)
        else:
            (best / "weights.safetensors").write_text("")
        assert RunManager(make_job(random_whisper, tmp_path), []).summary.best_step == 8
        assert [c.step for c in manager.job.run.open_best_checkpoints()] == [12, 0]
    assert weights.read_bytes() == expected


def test_early_stopping_ignores_validations_from_before_a_rewind(manager):
    assert manager.check_improvement(12)
    assert not manager.check_improvement(8)


def test_a_tie_goes_to_the_raw_rate_and_then_to_the_earlier_step(tmp_path):
    run = RunDirectory(StoragePath.parse(tmp_path))
    for step, wer_raw, loss in [(0, 0.4, 2), (1, 0.3, 3), (2, 0.3, 1)]:
        write_result(run, ValidationResult(step, "", 0, loss, 0.2, 0, wer_raw, 0, 0, 1, 1), [])
    assert [result.step for result in ValidationStore(run, "wer").ranked] == [1, 2, 0]
    # An earlier release's run has kept the checkpoints with the lower loss.
    file = run.validations.list_children("step-")[0]
    file.write(file.read_text().replace(', "tie_break": "raw"', ""))
    assert [result.step for result in ValidationStore(run, "wer").ranked] == [2, 0, 1]
