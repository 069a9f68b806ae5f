import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from ray_asr.cli import main
from ray_asr.cluster import checks as cluster_checks
from ray_asr.cluster.placement import Node
from ray_asr.cluster.runtime import Connection
from ray_asr.config.train import TrainSettings
from ray_asr.diagnostics import machine
from ray_asr.diagnostics.checks import WeightSizes, check_machine
from ray_asr.diagnostics.machine import Device, Machine

MEDIUM = WeightSizes(trainable=457 * 4 * 10**6, frozen=307 * 4 * 10**6)
CPU = Device("CPU", 64 * 10**9, "fp32")
P40 = Machine("worker", "2.13", CPU, [Device("Tesla P40", 24 * 10**9, "fp32")], True, [])


@pytest.fixture
def run_doctor(monkeypatch, random_whisper, tmp_path, capsys):
    """Run `doctor` with Ray mocked. tests/cluster/test_jobs.py runs it on a real cluster."""
    monkeypatch.setattr(cluster_checks, "connect", lambda _: nullcontext(Connection(embedded=True)))
    for module in ("checks", "placement"):
        monkeypatch.setattr(f"ray_asr.cluster.{module}.get_live_nodes", lambda: [Node({"CPU": 4})])
    monkeypatch.setattr(shutil, "which", lambda name: None)

    def run_command(*flags):
        paths = ["--model", str(random_whisper), "--output-dir", str(tmp_path / "new")]
        status = main(["doctor", *paths, "--json", *flags])
        checks = json.loads(capsys.readouterr().out)["checks"]
        failed = [check for check in checks if check["result"] != "ok"]
        return status, {check["subject"]: check["detail"] for check in failed}, checks

    return run_command


def test_a_healthy_machine_is_ready_and_nothing_is_written(run_doctor, tmp_path):
    status, failures, checks = run_doctor()
    assert (status, failures) == (0, {})
    subjects = {"model", "device", "memory", "audio", "disk", "cluster", "placement"}
    assert {check["subject"] for check in checks} == subjects
    assert not list(tmp_path.iterdir())


def test_all_failed_checks_are_reported_together(run_doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(machine, "load_audio", lambda path: torch.zeros(16000).numpy())
    status, failures, _ = run_doctor("--accelerator", "P40")
    assert (status, set(failures)) == (2, {"disk", "audio", "placement"})
    assert "needs 1 P40" in failures["placement"]


def test_weight_sizes_are_estimated_from_the_model_config(whisper_tiny):
    frozen, unfrozen = (
        WeightSizes.estimate("whisper-tiny", TrainSettings(unfreeze_encoder=unfreeze))
        for unfreeze in (False, True)
    )
    file_bytes = (whisper_tiny / "model.safetensors").stat().st_size
    assert unfrozen.frozen == 1500 * 384 * 4  # the encoder's position embeddings
    assert frozen.frozen > 10 * unfrozen.frozen
    for sizes in (frozen, unfrozen):
        assert sizes.trainable + sizes.frozen == pytest.approx(file_bytes, rel=0.001)


def test_a_torch_build_without_kernels_for_the_gpu_gets_an_install_hint(monkeypatch):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    properties = SimpleNamespace(name="Tesla P40", total_memory=24 * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    check = next(check_machine(machine.probe_machine("auto"), TrainSettings(), None))
    assert check.result == "problem" and "Tesla P40" in check.detail and "cu126" in check.detail


@pytest.mark.parametrize(
    ("probed", "expected"),
    [
        (P40, []),
        (replace(P40, gpus=[Device("Small", 8 * 10**9, "fp16")]), [("memory", "problem")]),
        (replace(P40, gpus=[Device("Tight", 12 * 10**9, "fp16")]), [("memory", "warning")]),
        (replace(P40, gpus=[]), [("device", "problem")]),
    ],
)
def test_machines_are_checked_against_the_model_size(probed, expected):
    checks = check_machine(probed, TrainSettings(), MEDIUM)
    assert [(check.subject, check.result) for check in checks if check.result != "ok"] == expected
