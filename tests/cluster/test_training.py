"""Training runs on one embedded Ray."""

import csv
import json
import re
import shutil
import threading
import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import soundfile
import torch
from moto.s3.responses import S3Response

import ray_asr
from ray_asr.audio.decoding import load_audio
from ray_asr.cli import main
from ray_asr.cluster import stream
from ray_asr.cluster.placement import check_visible_on_nodes, get_live_nodes, resolve_placement
from ray_asr.cluster.runtime import connect, preload_workers
from ray_asr.cluster.supervisor import Supervisor
from ray_asr.cluster.validator import start_validator
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.common.storage import StoragePath
from ray_asr.data.packing import make_batch
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import read_events, read_steps
from ray_asr.runs.model_source import load_whisper
from ray_asr.training.run_manager import RunManager
from tests.support.clusters import wait_until
from tests.support.local_runs import QUICK_SETTINGS, load_final_weights, make_job, run_trainer
from tests.support.processes import format_flags

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def embedded_ray(s3_server):
    preload_workers(None)
    with pytest.MonkeyPatch.context() as patch, connect():
        patch.setenv("WANDB_MODE", "offline")
        yield


def test_two_trainers_match_one_drop_the_same_batch_and_resume_with_one_on_s3(
    random_whisper, tmp_path, s3_bucket, monkeypatch
):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    settings = {"data": corpus, "batch_seconds": 16, "max_steps": 8}
    # Finite samples whose power overflows, so the features of one rank's window become NaN.
    sampler = make_job(random_whisper, tmp_path / "sampler", **settings).make_sampler()
    nan_path = sampler.get_batch(2)[-2].path
    length = len(load_audio(nan_path))
    soundfile.write(nan_path, np.resize([1e30, -1e30], length), 16000, "FLOAT", format="WAV")
    single = make_job(random_whisper, tmp_path / "single", **settings)
    with np.errstate(all="ignore"):
        run_trainer(single)

    uri = f"{s3_bucket}/run".replace("://", "://WRITER:hunter/2@")
    remote = RunDirectory(StoragePath.parse(uri))
    signers, respond = set(), S3Response.key_response

    def record_signer(self, request, *args):
        signers.add(re.search(r"Credential=(\w+)", request.headers["Authorization"])[1])
        return respond(self, request, *args)

    monkeypatch.setattr(S3Response, "key_response", record_signer)
    settings = QUICK_SETTINGS | settings | {"model": random_whisper, "output_dir": uri}
    assert ray_asr.train(**settings, trainers=2).status == "finished"

    (event,) = read_events(remote)
    assert (event.kind, event.cursor, nan_path in event.clips) == ("dropped_batch", 2, True)
    losses = [[row.loss for row in read_steps(run)] for run in (remote, single.run)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    torch.testing.assert_close(
        load_final_weights(remote), load_final_weights(single.run), atol=2e-5, rtol=0
    )

    assert ray_asr.train(**settings | {"max_steps": 10}).step == 10
    assert [row.step for row in read_steps(remote)] == list(range(1, 11))
    assert load_whisper(str(remote / "best_model")).language == "es"
    assert sorted(checkpoint.step for checkpoint in remote.open_best_checkpoints()) == [0, 8, 10]
    assert signers == {"WRITER"}
    assert "hunter" not in (remote / "config.yaml").read_text()


def test_trainers_stay_synchronized_when_one_rank_has_no_readable_clips(random_whisper, tmp_path):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    job = make_job(random_whisper, tmp_path / "run", data=corpus, max_steps=4, trainers=2)
    # Corrupt these after the manifest is built: rank 1's shard of a batch, and the next batch.
    shard = make_batch(job.make_sampler().get_batch(1), job.packing, 1, rank=1, trainers=2).windows
    corrupt_paths = [path for window in shard for path in window.paths]
    corrupt_paths += [clip.path for clip in job.make_sampler().get_batch(2)]
    for path in corrupt_paths:
        Path(path).write_bytes(b"")

    placement = resolve_placement(job.settings, get_live_nodes(), one_machine=True)
    with start_validator(placement) as validator:
        summary = Supervisor(RunManager(job, []), placement, validator, threading.Event()).run()

    assert (summary.status, summary.step) == ("finished", 4)
    assert sorted(event.clips[0] for event in read_events(job.run)) == sorted(corrupt_paths)


def test_the_stream_is_throttled_while_its_buffer_is_full(random_whisper, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_MAX_BUFFER_BYTES", 2**20)
    monkeypatch.setattr(stream, "_BLOCK_SEC", 16)
    job, events = make_job(random_whisper, tmp_path), []
    on_step = stream._ThrottleCallback.on_execution_step

    def record_step(*arguments):
        events.append("S")
        on_step(*arguments)

    def record_sleep(seconds):
        events.append("z")
        time.sleep(seconds)

    monkeypatch.setattr(stream._ThrottleCallback, "on_execution_step", record_step)
    monkeypatch.setattr(stream, "time", SimpleNamespace(sleep=record_sleep))
    with closing(stream.stream_batches(job.make_sampler(), job.packing, 0, 60)) as batches:
        assert next(batches).cursor == 0
        # While no batch is consumed, the scheduler must sleep after each step rather than spin.
        events.clear()
        wait_until(lambda: events.count("S") >= 10, "ten scheduler steps")
        assert "SS" not in "".join(events)
        assert [batch.cursor for batch in islice(batches, 20)] == list(range(1, 21))


def test_a_path_that_a_node_cannot_access_is_rejected(tmp_path):
    check_visible_on_nodes([StoragePath.parse(tmp_path)])
    with pytest.raises(ray_asr.UserError, match=r"The node 127\.0\.0\.1 can't access .*absent"):
        check_visible_on_nodes(
            [StoragePath.parse(tmp_path), StoragePath.parse(tmp_path / "absent")]
        )


def test_a_blocked_validator_neither_stalls_training_nor_fills_the_disk(random_whisper, tmp_path):
    settings = {"max_steps": 20, "val_every": 2, "val_backlog": 2, "lr_muon": 0, "lr_adamw": 0}
    job = make_job(random_whisper, tmp_path, **settings)

    @ray.remote(num_cpus=0)
    def block_until_trained_and_pruned(checkpoint):
        """Block the first validation until only its checkpoint and the last one are pending."""
        expected = {"pending_step-0000000", "pending_step-0000020"}
        deadline = time.monotonic() + 600
        while checkpoint.endswith("0000000"):
            if {path.name for path in tmp_path.glob("checkpoints/pending_step-*")} == expected:
                break
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return checkpoint

    placement = resolve_placement(job.settings, get_live_nodes(), one_machine=True)
    with start_validator(placement) as validator:

        def validate(checkpoint, excluded_nodes):
            if "best_step-0000020" in checkpoint:  # every attempt at this regression check fails
                (tmp_path / "config.yaml").write_text("[")
            blocked = block_until_trained_and_pruned.remote(checkpoint)
            return validator.validate.remote(blocked, excluded_nodes)

        proxy = SimpleNamespace(validate=SimpleNamespace(remote=validate))
        summary = Supervisor(RunManager(job, []), placement, proxy, threading.Event()).run()

    with (tmp_path / "val_log.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == [0, 20]
    assert summary.skipped_validations == list(range(2, 20, 2))
    assert summary.verdict().startswith("Training did not help")
    check = summary.regression_check
    assert (summary.status, check.before_step, check.after_step) == ("finished", 0, None)
    groups = ray.util.placement_group_table().values()
    states = {group["state"] for group in groups if group["name"].startswith("validator")}
    assert states == {"REMOVED"}


def test_a_dry_run_estimates_without_output_and_max_hours_stops_the_real_run(
    random_whisper, tmp_path, capsys
):
    settings = QUICK_SETTINGS | {"model": random_whisper, "output_dir": tmp_path / "run"}
    settings |= {"lora_rank": 2, "max_steps": 10**5, "val_every": 10**4, "rolling_every": 10**4}
    estimate = ray_asr.train(**settings, dry_run=True)
    assert not list(tmp_path.iterdir())
    assert (estimate.steps, estimate.validations) == (10**5, 11)
    assert min(estimate.step_sec, estimate.validation_sec) > 0
    assert min(estimate.trainer_bytes, estimate.validator_bytes) > 1e8
    assert "100,000 steps of" in str(estimate)

    assert main(["train", *format_flags(**settings, max_hours=1e-9), "--verbose"]) == 0
    captured = capsys.readouterr()
    assert "Stopped early" in captured.out and "Training reached --max-hours" in captured.out
    assert "step 1/100000  loss" in captured.err and "norm" in captured.err
    run = RunDirectory(StoragePath.parse(tmp_path / "run"))
    files = run.find_latest_checkpoint().directory.list_children()
    actual_bytes = sum(file.get_size() for file in files)
    assert estimate.checkpoint_bytes <= actual_bytes * 1.01 < 2.1 * estimate.checkpoint_bytes


def test_the_original_trainers_command_line_runs_and_stops_early_on_a_plateau(
    random_whisper, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    file = Path("exp/es/checkpoints/rolling_step-0000700.pt")
    file.parent.mkdir(parents=True)
    torch.save({"step": 700, "model_state": load_whisper(random_whisper).model.state_dict()}, file)
    command_line = (
        f"--model {random_whisper} --data {DEMO_CORPUS} --wandb --batch-seconds 6 "
        "--max-duration 10 --grad-accum-steps 2 --lr-muon 0 --lr-adamw 0 --warmup-steps 1000 "
        "--max-steps 20000 --max-rollbacks 500 --num-workers 16 --snapshot-every 10 "
        f"--rolling-every 50 --val-every 10 --resume {file} --val-samples 2 "
        "--early-stop-patience 2"
    )
    assert main(command_line.split()) == 0
    (run,) = Path("runs").iterdir()
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["status"], summary["first_step"]) == ("early_stopped", 700)
    assert 720 <= summary["step"] < 20000
    assert "consecutive validations did not improve on the best" in summary["message"]
    assert (run / "val_log.csv").read_text().split()[-1].startswith(f"{summary['step']},")
    assert (run / "final_model/model.safetensors").exists()
