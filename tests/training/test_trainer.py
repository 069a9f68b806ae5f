"""The spike guard and resume, tested through the training loop and real checkpoints."""

import csv
import errno
import math
import shutil
from pathlib import Path

import pytest

from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.model import kernels
from ray_asr.runs import checkpoint
from ray_asr.runs.logs import read_events, read_steps
from ray_asr.training import numerics
from tests.support.local_runs import (
    Killed,
    are_tensors_equal,
    corrupt_weights,
    inject_nan,
    inject_spike,
    kill_trainer,
    load_final_weights,
    make_job,
    request_stop,
    run_trainer,
)

GUARD_SETTINGS = {"spike_warmup": 4, "spike_z": 20, "spike_z_rollback": 30, "spike_cooldown": 2}


def read_logged_steps(job):
    return [row.step for row in read_steps(job.run)]


@pytest.fixture(scope="module")
def baseline(random_whisper, tmp_path_factory):
    job = make_job(random_whisper, tmp_path_factory.mktemp("baseline"))
    run_trainer(job)
    return job


def test_run_lowers_the_loss_and_logs_the_original_trainers_columns(baseline):
    with Path((baseline.run / "train_log.csv").path).open() as file:
        rows = list(csv.DictReader(file))
    assert " ".join(rows[0]) == (
        "step epoch loss lr_muon lr_adamw grad_norm clip_ratio frames batch_size tok_per_sec "
        "batches_per_sec mem_alloc_gb mem_reserved_gb elapsed_sec nan_failures lr_scale gn_z gn_mu "
        "gn_sigma spike_tier zclip_cap rollbacks lr_temp_scale audio_sec"
    )
    assert [int(row["step"]) for row in rows] == list(range(1, 13))
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"])
    assert all(4 < float(row["audio_sec"]) < 12 for row in rows)


def test_frozen_weights_are_stored_once_and_features_are_not_stored(baseline):
    run = baseline.run
    names = [directory.name for directory in run.list_checkpoints("rolling")]
    assert names == ["rolling_step-0000004", "rolling_step-0000008", "rolling_step-0000012"]
    assert all(name.startswith("model.decoder.") for name in load_final_weights(run))
    frozen = run.find_latest_checkpoint().open_shared().load_tensors("frozen")
    assert all(".encoder." in name for name in frozen)
    other_files = [f for f in Path(run.root.path).rglob("*") if "checkpoints" not in f.parts]
    assert sum(file.stat().st_size for file in other_files) < 50_000


def test_killed_run_resumes_to_the_same_weights_without_loading_earlier_batches(
    baseline, random_whisper, tmp_path
):
    with pytest.raises(Killed):
        run_trainer(make_job(random_whisper, tmp_path), {10: kill_trainer})
    with (tmp_path / "train_log.csv").open("a") as log:
        log.write("11,0,10.2")
    job = make_job(random_whisper, tmp_path)
    assert run_trainer(job).runtime.cursors == [8, 9, 10, 11, 12]
    assert are_tensors_equal(load_final_weights(job.run), load_final_weights(baseline.run))
    logged, expected = ([(r.step, r.loss) for r in read_steps(j.run)] for j in (job, baseline))
    assert logged == expected


@pytest.mark.skipif(not kernels.HAS_ONEDNN, reason="oneDNN needs AVX2")
@pytest.mark.parametrize("uses_onednn", [True, False])
def test_resumed_run_keeps_its_matmul_backend(random_whisper, tmp_path, monkeypatch, uses_onednn):
    for max_steps, is_faster in [(1, uses_onednn), (2, not uses_onednn)]:
        monkeypatch.setattr(numerics, "is_onednn_faster", lambda result=is_faster: result)
        kernels.set_onednn_enabled(is_faster)
        job = make_job(random_whisper, tmp_path, max_steps=max_steps, batch_seconds=3)
        run_trainer(job)
        assert job.run.find_latest_checkpoint().state.train_state.uses_onednn is uses_onednn
        assert kernels._onednn_enabled is uses_onednn


def test_a_gpu_skips_a_checkpoint_while_one_is_written_unless_it_is_validated(
    random_whisper, tmp_path
):
    def simulate_slow_disk(trainer, batch):
        trainer.overlaps_snapshots, trainer.runtime.is_saving = True, lambda: True

    job = make_job(
        random_whisper,
        tmp_path,
        batch_seconds=3,
        rolling_every=1,
        rolling_keep=9,
        val_every=3,
        max_steps=4,
    )
    run_trainer(job, {0: simulate_slow_disk})
    assert {path.name[-1] for path in job.run.list_checkpoints("rolling")} - {"0"} == {"3", "4"}


def test_snapshot_that_starts_before_the_gradient_is_kept_only_if_verified(
    random_whisper, tmp_path
):
    def enable_overlap(trainer, batch):
        trainer.overlaps_snapshots = True  # as on a GPU

    jobs, settings = [], GUARD_SETTINGS | {"max_steps": 7, "batch_seconds": 3}
    for name, script in [("sequential", {}), ("overlapped", {0: enable_overlap})]:
        jobs.append(make_job(random_whisper, tmp_path / name, **settings))
        runtime = run_trainer(jobs[-1], script | {6: corrupt_weights}).runtime
        assert runtime.get_events("rollback")[0].message == "Rolled back to step 4."
    assert are_tensors_equal(*(load_final_weights(job.run) for job in jobs))


@pytest.mark.parametrize(
    "interruption", [{7: request_stop}, {9: kill_trainer}, {10: request_stop}, {13: kill_trainer}]
)
def test_interruption_near_a_rollback_changes_nothing(random_whisper, tmp_path, interruption):
    settings = GUARD_SETTINGS | {"spike_lr_ramp": 2, "max_steps": 9}
    settings |= {"snapshot_every": 6, "rolling_every": 6, "val_every": 6}
    faults = {8: inject_spike, 9: inject_spike}
    baseline = make_job(random_whisper, tmp_path / "baseline", **settings)
    run_trainer(baseline, faults)
    interrupted = make_job(random_whisper, tmp_path / "resumed", **settings)
    try:
        run_trainer(interrupted, faults | interruption)
    except Killed:
        assert kill_trainer in interruption.values()
    resumed = make_job(random_whisper, tmp_path / "resumed", **settings)
    run_trainer(resumed, faults)
    assert are_tensors_equal(load_final_weights(resumed.run), load_final_weights(baseline.run))
    assert read_logged_steps(resumed) == list(range(1, 10))
    assert read_events(resumed.run) == read_events(baseline.run)
    assert [row.lr_temp_scale for row in read_steps(resumed.run)][5:8] == [1, 0.5, 0.5]


@pytest.mark.parametrize("fault", [inject_nan, inject_spike])
def test_one_bad_batch_is_dropped_and_logged_without_a_rollback(random_whisper, tmp_path, fault):
    job = make_job(random_whisper, tmp_path, **GUARD_SETTINGS)
    trainer = run_trainer(job, {8: fault})
    (event,) = read_events(job.run)
    assert event.kind == "dropped_batch"
    assert sorted(event.clips) == sorted(clip.path for clip in job.make_sampler().get_batch(8))
    assert (trainer.state.guard.rollbacks, trainer.state.guard.lr_scale) == (0, 1)
    assert read_logged_steps(job) == list(range(1, 13))


def inject_nan_weight(trainer, batch):
    trainer.model.model.decoder.layer_norm.bias.data[0] = math.nan


@pytest.mark.parametrize("fault", [corrupt_weights, inject_nan_weight])
def test_weights_corrupted_at_a_checkpoint_step_are_rolled_back_and_never_saved(
    random_whisper, tmp_path, fault
):
    job = make_job(random_whisper, tmp_path, **GUARD_SETTINGS)
    runtime = run_trainer(job, {8: fault}).runtime
    assert [event.message for event in runtime.get_events("rollback")] == ["Rolled back to step 6."]
    assert read_logged_steps(job) == list(range(1, 13))
    for saved in job.run.open_complete(job.run.list_newest_first()):
        assert all(tensor.abs().max() < 2 for tensor in saved.load_tensors("weights").values())


def test_abort_saves_the_verified_weights_and_the_run_can_resume(random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path, **GUARD_SETTINGS)
    with pytest.raises(RayAsrError, match=r"3 consecutive gradients contained inf or NaN.*step 6"):
        run_trainer(job, dict.fromkeys([7, 8, 9], inject_nan))
    assert job.run.find_latest_checkpoint().step == 6
    job = make_job(random_whisper, tmp_path, **GUARD_SETTINGS)
    assert run_trainer(job).runtime.cursors[0] == 10
    assert read_logged_steps(job) == list(range(1, 13))


def test_full_disk_leaves_earlier_checkpoints_intact(
    baseline, random_whisper, tmp_path, monkeypatch
):
    def fill_disk(trainer, batch):
        def save_truncated(tensors, file):
            file.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(checkpoint, "save_tensors", save_truncated)

    job = make_job(random_whisper, tmp_path, rolling_keep=1)
    with pytest.raises(OSError, match="No space"):
        run_trainer(job, {6: fill_disk})
    monkeypatch.undo()
    assert job.run.find_latest_checkpoint().step == 4
    assert not list(tmp_path.rglob(".partial*"))
    run_trainer(make_job(random_whisper, tmp_path, rolling_keep=1))
    assert are_tensors_equal(load_final_weights(job.run), load_final_weights(baseline.run))


def test_encoder_trains_with_128_mels_and_padded_windows(make_random_whisper, tmp_path):
    model = make_random_whisper(num_mel_bins=128)
    settings = {"max_steps": 2, "windows": "padded", "optimizer": "adamw", "batch_seconds": 3}
    job = make_job(model, tmp_path, unfreeze_encoder=True, grad_accum_steps=2, **settings)
    before = load_final_weights(job.run)["model.encoder.conv1.weight"].clone()
    run_trainer(job)
    assert not load_final_weights(job.run)["model.encoder.conv1.weight"].equal(before)
    assert all(row.frames == 1500 * row.batch_size for row in read_steps(job.run))


def test_unreadable_clips_are_logged_and_too_many_stop_the_run(random_whisper, tmp_path):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    job = make_job(random_whisper, tmp_path / "run", data=corpus, max_bad_share=0.02)
    sampler = job.make_sampler()
    corrupt_paths = [clip.path for cursor in (1, 5, 6) for clip in sampler.get_batch(cursor)]
    for path in corrupt_paths:
        Path(path).write_bytes(b"")
    with pytest.raises(UserError, match="could not be read"):
        run_trainer(job)
    logged_paths = [event.clips[0] for event in read_events(job.run)]
    assert len(logged_paths) > 4
    assert set(logged_paths) <= set(corrupt_paths)
    assert read_logged_steps(job) == [1, 2, 3, 4]
