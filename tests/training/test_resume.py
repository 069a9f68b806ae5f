"""What a run resumes from, and which changes and checkpoints it refuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.runs import lock
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.logs import read_steps
from ray_asr.runs.model_source import load_whisper
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths
from tests.support.local_runs import (
    Killed,
    are_tensors_equal,
    kill_trainer,
    load_final_weights,
    make_job,
    read_corpus,
    run_trainer,
)


@pytest.fixture(scope="module")
def finished(random_whisper, tmp_path_factory):
    job = make_job(random_whisper, tmp_path_factory.mktemp("finished"))
    run_trainer(job)
    return job


@pytest.fixture
def moved(finished, tmp_path):
    return shutil.copytree(finished.run.root.path, tmp_path / "moved")


def flip_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_larger_max_steps_extends_a_run_after_its_directories_move(random_whisper, moved, tmp_path):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    model = shutil.copytree(random_whisper, tmp_path / "model")
    job = make_job(model, moved, data=corpus, max_steps=14)
    assert run_trainer(job).runtime.cursors == [12, 13, 14]
    assert [row.step for row in read_steps(job.run)] == list(range(1, 15))


@pytest.mark.parametrize("given", ["config", "output_dir"])
def test_run_directory_or_its_config_is_enough_to_resume(finished, moved, given):
    values = {"config": moved / "config.yaml"} if given == "config" else {}
    job = prepare_job(resolve_run_paths(TrainSettings(output_dir=moved, **values)), read_corpus)
    assert job.settings.model_dump() == finished.settings.model_dump() | {"output_dir": str(moved)}


def test_changed_dataset_model_or_optimizer_is_refused_with_the_difference(
    random_whisper, make_random_whisper, moved, tmp_path
):
    with pytest.raises(UserError, match=r"--max-duration .* train clips changed from \d+ to"):
        make_job(random_whisper, moved, max_duration=2.8)
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    table = (corpus / "train.tsv").read_text("utf-8")
    (corpus / "train.tsv").write_text(table.replace(" en ", " por ", 1), "utf-8")
    with pytest.raises(UserError, match="the train texts differ"):
        make_job(random_whisper, moved, data=corpus)
    with pytest.raises(UserError, match="has other weights"):
        make_job(make_random_whisper(init_std=0.03), moved)
    with pytest.raises(UserError, match="--optimizer changed from turbo_muon to adamw"):
        make_job(random_whisper, moved, optimizer="adamw")


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda directory: flip_bit(directory / "optimizer.safetensors"),
        lambda directory: flip_bit(directory / "checkpoint.json"),
        lambda directory: (directory / "checkpoint.json").write_text(""),
        lambda directory: (directory / "weights.safetensors").unlink(),
    ],
)
def test_corrupt_checkpoint_falls_back_to_the_previous_one(
    finished, random_whisper, moved, corrupt, capsys
):
    for directory in (moved / "checkpoints").glob("*_step-0000012"):
        corrupt(directory)
    job = make_job(random_whisper, moved)
    assert "rolling_step-0000012 is corrupt" in capsys.readouterr().err
    assert run_trainer(job).runtime.cursors[0] == 8
    assert are_tensors_equal(load_final_weights(job.run), load_final_weights(finished.run))
    assert (moved / "set_aside/damaged/rolling_step-0000012").is_dir()


def test_corrupt_frozen_weights_are_rebuilt(finished, random_whisper, moved):
    flip_bit(moved / "checkpoints/shared/frozen.safetensors")
    shared = make_job(random_whisper, moved).run.find_latest_checkpoint().open_shared()
    expected = finished.run.find_latest_checkpoint().open_shared().load_tensors("frozen")
    assert are_tensors_equal(shared.load_tensors("frozen"), expected)


def test_checkpoint_of_a_newer_format_is_refused_and_not_quarantined(random_whisper, moved):
    index = moved / "checkpoints/rolling_step-0000012/checkpoint.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 2}))
    with pytest.raises(UserError, match="newer ray-asr"):
        make_job(random_whisper, moved)
    assert index.exists()


def test_checkpoint_with_an_unknown_stored_setting_is_refused_not_skipped(random_whisper, moved):
    latest = Checkpoint.open(StoragePath.parse(moved / "checkpoints/rolling_step-0000012"))
    settings = dict(latest.stored_state["settings"])
    settings["optimizer_name"] = settings.pop("optimizer")
    parts = {part: latest.load_tensors(part) for part in ("weights", "optimizer")}
    Checkpoint.write(latest.directory, parts, latest.stored_state | {"settings": settings})
    with pytest.raises(UserError, match="optimizer_name"):
        make_job(random_whisper, moved)
    Checkpoint.open(latest.directory).verify()
    assert not (moved / "set_aside").exists()


@pytest.mark.parametrize("in_place", [True, False])
def test_resume_flag_rewinds_to_an_earlier_checkpoint_only_once(
    finished, random_whisper, moved, tmp_path, in_place
):
    directory = moved if in_place else tmp_path / "fork"
    earlier = moved / "checkpoints/rolling_step-0000004"
    with pytest.raises(Killed):
        run_trainer(make_job(random_whisper, directory, resume=earlier), {9: kill_trainer})
    job = make_job(random_whisper, directory, resume=earlier)
    assert run_trainer(job).runtime.cursors[0] == 8
    assert are_tensors_equal(load_final_weights(job.run), load_final_weights(finished.run))
    if in_place:
        load_whisper(moved / "set_aside/rewound/rolling_step-0000012")


def test_new_run_overwrites_nothing(random_whisper, tmp_path):
    (tmp_path / "best_model").mkdir()
    with pytest.raises(UserError, match="would overwrite its best_model"):
        make_job(random_whisper, tmp_path)


def test_insufficient_disk_space_is_refused_before_anything_is_written(
    random_whisper, tmp_path, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 10**7}))
    with pytest.raises(UserError, match=r"needs up to 0\.0\d GB more.*0\.01 GB free"):
        make_job(random_whisper, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("remote", [False, True])
def test_lock_refuses_a_second_process_until_the_first_exits(tmp_path, remote, request):
    path = f"{request.getfixturevalue('s3_bucket')}/run" if remote else tmp_path
    directory = StoragePath.parse(path)
    code = (
        "from ray_asr.runs.lock import hold_lock, StoragePath\n"
        "import ray_asr.runs.lock; ray_asr.runs.lock._RENEW_SEC = 0.3\n"
        f"with hold_lock(StoragePath.parse({str(directory)!r})): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as first:
        first.stdout.readline()
        assert lock.is_locked(directory)
        with (
            pytest.raises(UserError, match="Another process is training"),
            lock.hold_lock(directory),
        ):
            pass
        first.kill()
    with lock.hold_lock(directory):
        assert lock.is_locked(directory)
    assert not lock.is_locked(directory)


def test_original_trainer_checkpoint_resumes_and_its_files_are_kept(
    random_whisper, tmp_path, capsys
):
    weights = {k: v * 0.5 for k, v in load_whisper(random_whisper).model.state_dict().items()}
    file = tmp_path / "checkpoints/rolling_step-0000003.pt"
    file.parent.mkdir()
    arguments = {"model": str(random_whisper), "output_dir": Path("exp"), "whisper_language": "es"}
    saved = {"step": 3, "model_state": weights, "args": arguments, "rollbacks": 7, "lr_halvings": 2}
    torch.save(saved | {"rng_state": np.random.RandomState(0).get_state()}, file)
    (tmp_path / "train_log.csv").write_text("six days")

    job = make_job(None, tmp_path, resume=file, rolling_keep=1)
    name = "model.decoder.layers.0.fc1.weight"
    assert load_final_weights(job.run)[name].equal(weights[name])
    assert load_whisper(file).model.state_dict()[name].equal(weights[name])
    assert "statistics are reset" in capsys.readouterr().err
    run_trainer(job)

    first = read_steps(job.run)[0]
    assert (first.step, first.rollbacks, first.lr_scale) == (4, 7, 0.25)
    assert file.exists()
    assert (tmp_path / "set_aside/original/train_log.csv").read_text() == "six days"
    assert make_job(None, tmp_path, resume=file).run.find_latest_checkpoint().step == 12


def test_pickled_code_in_a_checkpoint_is_never_executed(tmp_path):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"step": 1, "model_state": {}, "args": CodePayload()}, tmp_path / "payload.pt")
    with pytest.raises(UserError, match="could run code"):
        load_whisper(tmp_path / "payload.pt")
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_opens_even_if_inherited_and_new_settings_conflict(random_whisper, tmp_path):
    run_trainer(make_job(random_whisper, tmp_path, max_steps=1, spike_z=1, spike_z_rollback=2))
    settings = resolve_run_paths(TrainSettings(output_dir=tmp_path, spike_z=3, max_steps=2))
    run_trainer(job := prepare_job(settings, read_corpus))
    stored = job.run.find_latest_checkpoint().state.settings
    assert (stored.spike_z, stored.spike_z_rollback, stored.max_steps) == (3, 2, 2)
