"""Gradients and optimizer steps that run in a process group, and without one for reference."""

import copy
import multiprocessing
import os
import sys
from dataclasses import dataclass, field
from datetime import timedelta
from unittest.mock import patch

import pytest
import torch
from torch import distributed

from ray_asr.audio.features import get_mel_filters
from ray_asr.config.train import TrainableSettings
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.model.trainable import select_trainable
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.train_state import GradientState
from ray_asr.training import gradient_reducer, numerics
from ray_asr.training.collectives import get_world_size
from ray_asr.training.optim import turbo_muon
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.step import GradientComputer

WORLD_SIZE = 3
_LOSS_SCALE = 2.0**22  # overflows in fp16
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


@dataclass(frozen=True)
class GradientCase:
    trainable: dict = field(default_factory=lambda: {"unfreeze_encoder": True})
    precision: str = "fp32"
    recompute: bool = False
    fault: str | None = None  # when rank 0 runs out of memory


GRADIENT_CASES = {
    "unfrozen": GradientCase(),
    "lora_checkpointed": GradientCase({"lora_rank": 2}, recompute=True),
    "fp16_overflow": GradientCase({"unfreeze_encoder": False}, "fp16"),
    "oom_during_backward": GradientCase(fault="during_backward"),
    "oom_after_backward": GradientCase(fault="after_backward"),
}


def make_inputs(model_directory):
    """A model for each case, and three windows."""
    # A local import, since it loads Ray, which the ranks do not need.
    from tests.support.local_runs import get_demo_manifest

    whisper = load_whisper(model_directory)
    models = {name: copy.deepcopy(whisper.model) for name in GRADIENT_CASES}
    for name, case in GRADIENT_CASES.items():
        select_trainable(models[name], TrainableSettings(**case.trainable))
    clips = make_clips(get_demo_manifest().get_split("train")[:3])
    packing = PackingConfig(whisper.vocabulary, get_mel_filters(80), 0)
    return models, [make_batch([clip], packing, 0).windows[0] for clip in clips]


def get_rank():
    return distributed.get_rank() if distributed.is_initialized() else 0


def flatten_tensors(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


def compute_gradient(model, case, windows):
    """With several ranks, rank 0 has two micro-batches, rank 1 has one, and rank 2 has none."""
    shard = [windows[:2], windows[2:], []][get_rank()] if get_world_size() > 1 else windows
    state, fixes, started_counts = GradientState(loss_scale=_LOSS_SCALE), [], []
    with patch.object(gradient_reducer, "_BUCKET_BYTES", 512):
        computer = GradientComputer(
            model, case.precision, 0.1, state, [], fixes.append, case.recompute
        )
    reducer, run_backward = computer._reducer, computer._reducer.run_backward

    def raise_once(fault):
        if case.fault == fault and get_rank() == 0 and reducer._reductions and not fixes:
            raise torch.OutOfMemoryError

    def run_and_record(loss, is_last):
        run_backward(loss, is_last)
        started_counts.append(len(reducer._reductions))
        raise_once("after_backward")

    reducer.run_backward = run_and_record
    if case.fault:
        model.model.encoder.layer_norm.weight.register_hook(lambda _: raise_once("during_backward"))
    result = computer.compute(shard, sum(window.label.target_count for window in windows))
    return {
        "gradient": flatten_tensors(p.grad for p in model.parameters() if p.requires_grad),
        "scalars": (result.loss, result.norm, state.loss_scale),
        "retry_count": len(fixes),
        "started_fractions": [count / len(reducer._buckets) for count in started_counts],
    }


def step_optimizers(model, precision):
    optimizers = Optimizers(model, "turbo_muon", 0.01, precision)
    generator = torch.Generator().manual_seed(0)
    for parameter in optimizers.parameters.values():
        parameter.grad = torch.randn(parameter.shape, generator=generator).to(model.device)
    with patch.object(turbo_muon, "orthogonalize", wraps=turbo_muon.orthogonalize) as spy:
        optimizers.step(0.01, 0.01)
    return {
        "weights": flatten_tensors(optimizers.parameters.values()),
        "state": flatten_tensors(optimizers.get_state().values()),
        "matrix_count": sum(len(call.args[0]) for call in spy.call_args_list),
    }


def run_cases(models, windows, device):
    """This rank's results by case name."""

    def copy_model(name):
        return copy.deepcopy(models[name]).to(device)

    results = {
        name: compute_gradient(copy_model(name), case, windows)
        for name, case in GRADIENT_CASES.items()
    }
    results |= {name: step_optimizers(copy_model("unfrozen"), name) for name in ("fp32", "bf16")}
    with patch.object(numerics, "resolve_precision", return_value=["bf16", "fp16"][get_rank() % 2]):
        results["precision"] = numerics.resolve_common_precision("auto", device)
    return results


def run_rank(rank, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    # Mismatched collectives raise after the timeout instead of deadlocking.
    distributed.init_process_group(
        "gloo", f"file://{directory}/rendezvous", timedelta(seconds=120), WORLD_SIZE, rank
    )
    arguments = torch.load(directory / "arguments.pt", weights_only=False)
    torch.save(run_cases(*arguments), directory / f"{rank}.pt")
    distributed.destroy_process_group()


def run_cases_on_gloo(directory, models, windows, device):
    """Each rank's results. A fork server imports torch and transformers once for all ranks."""
    torch.save((models, windows, device), directory / "arguments.pt")
    multiprocessing.set_forkserver_preload([__name__, "peft"])
    # Those imports may initialize CUDA, which a forked process then can't use.
    method = "forkserver" if device.type == "cpu" else "spawn"
    torch.multiprocessing.start_processes(run_rank, (directory,), WORLD_SIZE, start_method=method)
    return [torch.load(directory / f"{rank}.pt") for rank in range(WORLD_SIZE)]


def assert_ranks_match(ranks, expected):
    """All ranks have identical results, which match those without a process group."""
    for name, case in GRADIENT_CASES.items():
        first, reference = ranks[0][name], expected[name]
        error = (first["gradient"] - reference["gradient"]).norm() / reference["gradient"].norm()
        assert error < (1e-2 if case.precision == "fp16" else 1e-5), name
        assert first["scalars"] == pytest.approx(reference["scalars"], rel=1e-3), name
        assert first["retry_count"] == bool(case.fault), name
        # Only the last micro-batch starts all-reduces, and it starts all of them.
        assert (first["started_fractions"][0], first["started_fractions"][-1]) == (0, 1), name
        for rank in ranks:
            assert rank[name]["gradient"].equal(first["gradient"]), name
            assert rank[name]["scalars"] == first["scalars"], name
    assert ranks[0]["fp16_overflow"]["scalars"][-1] < _LOSS_SCALE
    for name, tolerance in [("fp32", 1e-6), ("bf16", 5e-4)]:
        first, reference = ranks[0][name], expected[name]
        torch.testing.assert_close(first["weights"], reference["weights"], atol=tolerance, rtol=0)
        assert sum(rank[name]["matrix_count"] for rank in ranks) == reference["matrix_count"]
        for rank in ranks:
            assert rank[name]["weights"].equal(first["weights"]), name
            assert rank[name]["state"].equal(reference["state"]), name
