"""Files that commit 618f31e stored must open in every later release. See README.md here."""

import csv
import hashlib
import json
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import ray_asr
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.validation_clips import read_validation_clips
from tests.support.local_runs import train_without_ray

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
ORIGINAL_ROOT = "/tmp/format-1"
STUDY_METHODS = ["fp32", "torch-int8", "quanto-int8", "hqq-int4", "bnb-nf4"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory)
    return directory


def read_rows(file):
    with file.open() as stream:
        return list(csv.DictReader(stream))


def read_column(file, name):
    return [float(row[name]) for row in read_rows(file)]


def test_the_archive_is_unchanged():
    expected = "3579c4c5df749e52679c0d932607af309e67f2a2c20071ee3f2f381055f69424"
    assert hashlib.sha256(ARCHIVE.read_bytes()).hexdigest() == expected


def test_status_reads_an_interrupted_and_a_finished_run(stored):
    interrupted, finished = ray_asr.status(stored / "run"), ray_asr.status(stored / "lora")
    assert (interrupted.state, interrupted.saved_step) == ("stopped", 103)
    assert interrupted.waiting_for_validation == [0, 60, 80, 100]
    assert interrupted.summary.rollbacks == 1
    assert (finished.state, finished.last_validation.step) == ("finished", 8)


@pytest.mark.parametrize(
    ("name", "expected"), [("run", "Rolled back to step 80"), ("lora", "phoria")]
)
def test_report_renders_a_run(stored, name, expected):
    (stored / name / "report.html").unlink()
    assert expected in Path(ray_asr.report(stored / name)).read_text()


def test_a_checkpoint_exports_with_its_own_weights(stored, tmp_path):
    checkpoint = stored / "run/checkpoints/rolling_step-0000103"
    ray_asr.export(checkpoint, format="hf-fp32", output_dir=tmp_path)
    expected = load_file(checkpoint.parent / "shared/frozen.safetensors")
    expected |= load_file(checkpoint / "weights.safetensors")
    exported = load_file(tmp_path / "hf-fp32/model.safetensors")
    torch.testing.assert_close(exported, expected, atol=0, rtol=0)


def test_lora_adapters_merge_to_the_stored_model(stored, tmp_path):
    checkpoint = stored / "lora/checkpoints/rolling_step-0000008"
    ray_asr.export(checkpoint, format="hf-fp32", output_dir=tmp_path)
    torch.testing.assert_close(
        load_file(tmp_path / "hf-fp32/model.safetensors"),
        load_file(stored / "lora/final_model/model.safetensors"),
    )
    ray_asr.export(stored / "lora", format="ggml-q8_0", average_best=2, output_dir=tmp_path)
    assert "the mean of steps 4, 8" in (tmp_path / "ggml-q8_0/README.md").read_text()


@pytest.mark.parametrize(
    ("model", "method"),
    [
        *((f"study/models/{method}", method) for method in STUDY_METHODS),
        *((f"exports/{format}", "fp32") for format in ["hf-fp16", "ggml-q8_0", "ct2-int8"]),
    ],
)
def test_a_stored_model_decodes_the_stored_hypothesis(stored, tmp_path, model, method):
    row = json.loads((stored / f"study/rows/{method}_cpu.json").read_text())
    expected = row["timed"]["sets"]["clean"]["heard"][0]["hypothesis"]
    file = tmp_path / "hypotheses.csv"
    runtime = {"device": "cpu", "precision": "fp32"}  # as the hypotheses were decoded
    ray_asr.evaluate(stored / model, data=stored / "corpus/es", hypotheses=file, **runtime)
    # The runtimes end a repetition loop at different lengths.
    assert read_rows(file)[0]["hypothesis"][:60] == expected[:60]


def test_a_lora_run_on_segments_extends_with_its_splits_and_history(stored, tmp_path):
    run = (stored / "lora").copy(tmp_path / "lora")
    paths = {"output_dir": run, "model": stored / "model", "data": stored / "segments"}
    validated = read_validation_clips(RunDirectory.open(run))["text"]
    assert train_without_ray(config=run / "config.yaml", max_steps=10, **paths).step == 10
    for name, row_count in [("train_log.csv", 8), ("val_log.csv", 3)]:
        assert read_rows(run / name)[:row_count] == read_rows(stored / "lora" / name)
    assert read_column(run / "val_log.csv", "step") == [0, 4, 8, 10]
    assert RunDirectory.open(run).find_latest_checkpoint().state.train_state.uses_onednn
    assert read_validation_clips(RunDirectory.open(run))["text"] == validated


@pytest.mark.ray
@pytest.mark.usefixtures("embedded_ray")
class TestResume:
    def test_an_interrupted_run_ends_as_the_uninterrupted_one_did(self, stored, tmp_path):
        run, expected = (stored / "run").copy(tmp_path / "run"), stored / "uninterrupted"
        paths = {"output_dir": run, "model": stored / "model", "data": stored / "corpus/es"}
        summary = ray_asr.train(config=run / "config.yaml", val_backlog=9, **paths)
        assert (summary.status, summary.step, summary.rollbacks) == ("finished", 125, 9)
        # gn_mu also averages rolled-back batches. One of those is at a tie for --packed-share,
        # which Python 3.11's float sum broke differently.
        tolerances = {"step": 0, "loss": 1e-4, "lr_muon": 1e-6, "grad_norm": 1e-3, "gn_mu": 1e-2}
        for column, tolerance in tolerances.items():
            assert read_column(run / "train_log.csv", column) == pytest.approx(
                read_column(expected / "train_log.csv", column), rel=tolerance
            )
        assert read_column(run / "val_log.csv", "val_loss") == pytest.approx(
            read_column(expected / "val_log.csv", "val_loss"), rel=1e-3
        )
        torch.testing.assert_close(
            load_file(run / "checkpoints/rolling_step-0000125/weights.safetensors"),
            load_file(expected / "weights.safetensors"),
            atol=1e-3,
            rtol=0,
        )

    def test_a_sweep_ranks_its_stored_trials_without_training_them_again(self, stored):
        sweep = stored / "sweep"
        # A sweep refuses another --data or --model, so these two paths must follow the files.
        relocated = (sweep / "sweep.json").read_text().replace(ORIGINAL_ROOT, str(stored))
        (sweep / "sweep.json").write_text(relocated)
        settings = json.loads(relocated)["settings"] | {"search": {"spike_z": {"grid": [2, 3]}}}
        logs = {file: file.read_bytes() for file in sweep.glob("trials/*/train_log.csv")}
        rows = read_rows((sweep / "results.csv").move(stored / "results.csv"))
        best_config = yaml.safe_load((sweep / "best_config.yaml").read_text())

        ray_asr.sweep(**settings, asha=False, output_dir=sweep)

        assert len(logs) == 2 and all(file.read_bytes() == log for file, log in logs.items())
        for row, expected in zip(read_rows(sweep / "results.csv"), rows, strict=True):
            assert row.items() >= expected.items()
        assert (
            yaml.safe_load((sweep / "best_config.yaml").read_text()).items() >= best_config.items()
        )

    def test_a_study_tabulates_its_stored_rows_without_measuring_them_again(self, stored):
        study = stored / "study"
        rows = read_rows((study / "results.csv").move(stored / "study.csv"))
        settings = {"data": stored / "corpus/es", "device": "cpu", "method": STUDY_METHODS}
        ray_asr.quantize(stored / "lora", output_dir=study, **settings)
        for row, expected in zip(read_rows(study / "results.csv"), rows, strict=True):
            assert row.items() >= expected.items()
