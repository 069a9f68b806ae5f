"""The loss and gradient of whisper-tiny on CUDA, against the CPU and against transformers."""

import gc
import warnings
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.models import make_random_model
from ray_asr.audio.features import get_mel_filters
from ray_asr.common.errors import RayAsrError
from ray_asr.config.train import TrainableSettings
from ray_asr.data.clips import make_clips
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.model import varlen_attention
from ray_asr.model.devices import resolve_precision
from ray_asr.model.trainable import select_trainable
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.train_state import GradientState
from ray_asr.text.labels import IGNORE_INDEX
from ray_asr.training.optim.turbo_muon import orthogonalize
from ray_asr.training.step import GradientComputer
from tests.support.local_runs import get_demo_calibration_windows, get_demo_manifest
from tests.support.operators import OperatorCounter

VARIANTS = {
    "frozen": {},
    "unfrozen": {"unfreeze_encoder": True},
    "lora": {"lora_rank": 4, "unfreeze_encoder": True},
}
# The maximum relative error of the gradient in the L2 norm, against fp32.
TOLERANCES = {"fp32": 2e-3, "bf16": 0.15, "fp16": 0.03}


def load_model(variant, device):
    model = load_whisper("whisper-tiny").model
    select_trainable(model, TrainableSettings(**VARIANTS[variant]))
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # initialized to zero, which makes the gradient of lora_A zero
            parameter.data.normal_(std=0.002, generator=generator)
    return model.to(device)


@cache
def make_windows(layout, clip_count=None):
    table = get_demo_manifest().get_split("train")
    clips = make_clips(table[: clip_count or (6 if layout == "padded" else 32)])
    vocabulary = load_whisper("whisper-tiny").vocabulary
    packing = PackingConfig(vocabulary, get_mel_filters(80), 0, padded=layout == "padded")
    return make_batch(clips, packing, 0).windows


def flatten_gradient(model):
    return torch.cat([p.grad.flatten().cpu() for p in model.parameters() if p.requires_grad])


def compute_gradient(model, layout, precision="fp32", state=None, recompute=False, compiled=False):
    windows, state = make_windows(layout), state or GradientState()
    calibration = get_demo_calibration_windows() if layout == "mixed" else []
    computer = GradientComputer(model, precision, 480, state, calibration, recompute=recompute)
    assert not (compiled and computer.compile_layers())
    result = computer.compute(windows, sum(window.label.target_count for window in windows))
    return result.loss, flatten_gradient(model)


@cache
def compute_cpu_gradient(variant, layout):
    return compute_gradient(load_model(variant, "cpu"), layout)


def assert_gradient_close(actual, expected, precision):
    loss_error = abs(actual[0] / expected[0] - 1)
    gradient_error = float((actual[1] - expected[1]).double().norm() / expected[1].double().norm())
    print(f"relative error: loss {loss_error:.1e}, gradient {gradient_error:.1e}")
    assert loss_error < TOLERANCES[precision] / 5
    assert gradient_error < TOLERANCES[precision]


@contextmanager
def limit_memory(device, extra_bytes):
    """Limit the CUDA allocator to `extra_bytes` more than it has reserved now."""
    gc.collect()
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved(device) + extra_bytes
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(limit_bytes / total_bytes, device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.usefixtures("attention")
def test_padded_gradient_matches_transformers(device, precision, variant):
    model, windows = load_model(variant, device), make_windows("padded")
    features = torch.from_numpy(np.stack([window.features.mel for window in windows]))
    inputs = pad_sequence([torch.tensor(w.label.inputs) for w in windows], True, 0)
    targets = pad_sequence([torch.tensor(w.label.targets) for w in windows], True, IGNORE_INDEX)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        output = model(
            features.to(device), decoder_input_ids=inputs.to(device), labels=targets.to(device)
        )
        output.loss.backward()
    expected = output.loss.item(), flatten_gradient(model)
    assert_gradient_close(compute_gradient(model, "padded", precision), expected, precision)


@pytest.mark.parametrize("variant", VARIANTS)
def test_trimmed_gradient_matches_cpu(device, attention, precision, variant):
    model = load_model(variant, device)
    actual = compute_gradient(model, "mixed", precision)
    assert_gradient_close(actual, compute_cpu_gradient(variant, "mixed"), precision)
    if attention == "varlen":  # only its backward pass is deterministic
        assert compute_gradient(model, "mixed", precision)[1].equal(actual[1])
    checkpointed = compute_gradient(model, "mixed", precision, recompute=True)
    assert_gradient_close(checkpointed, compute_cpu_gradient(variant, "mixed"), precision)


@pytest.mark.parametrize(
    ("variant", "layout"), [("frozen", "padded"), ("unfrozen", "mixed"), ("lora", "mixed")]
)
@pytest.mark.usefixtures("compiler")
def test_compiled_gradient_matches_cpu(device, variant, layout):
    model = load_model(variant, device)
    for recompute in (False, True):
        actual = compute_gradient(model, layout, "bf16", recompute=recompute, compiled=True)
        assert_gradient_close(actual, compute_cpu_gradient(variant, layout), "bf16")


def test_fp16_without_flash_attention_matches_cpu(device, monkeypatch):
    """The path of Volta and Turing."""
    monkeypatch.setattr(varlen_attention, "has_flash_attention", lambda device, dtype: False)
    actual = compute_gradient(load_model("unfrozen", device), "mixed", "fp16")
    assert_gradient_close(actual, compute_cpu_gradient("unfrozen", "mixed"), "fp16")


@pytest.mark.usefixtures("attention")
def test_fp16_overflow_lowers_the_loss_scale(device):
    state = GradientState(loss_scale=2.0**26)
    actual = compute_gradient(load_model("unfrozen", device), "mixed", "fp16", state)
    assert 1 < state.loss_scale < 2**26
    assert_gradient_close(actual, compute_cpu_gradient("unfrozen", "mixed"), "fp16")


@pytest.mark.usefixtures("attention")
def test_out_of_memory_splits_the_batch_and_gives_the_same_gradient(device):
    model, state = load_model("unfrozen", device), GradientState()
    expected = compute_gradient(model, "padded")
    model.zero_grad()
    with limit_memory(device, 800 * 2**20):
        actual = compute_gradient(model, "padded", state=state)
    assert state.micro_batch_halvings > 0
    assert_gradient_close(actual, expected, "fp32")


def test_unrecoverable_out_of_memory_raises_after_trying_checkpointing(device):
    model, state = load_model("unfrozen", device), GradientState()
    with limit_memory(device, 20 * 2**20), pytest.raises(RayAsrError, match="Out of memory"):
        compute_gradient(model, "padded", state=state)
    assert state.recompute


def test_whisper_medium_step_has_few_operators_and_one_synchronization(device):
    model, windows = make_random_model("whisper-medium"), make_windows("mixed", 100)
    precision, calibration = resolve_precision("auto", device), get_demo_calibration_windows()
    computer = GradientComputer(model, precision, 480, GradientState(), calibration)
    computer.compute(windows, 1000)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            computer.compute(windows, 1000)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with OperatorCounter() as counter:
        computer.compute(windows, 1000)
    print(f"{counter.counts.total()} operators, {counter.attention_count} attention calls")
    assert counter.counts.total() <= 4000
    assert counter.attention_count <= 250
    assert sum("synchronizing CUDA operation" in str(item.message) for item in caught) == 1


@pytest.mark.parametrize("shape", [(768, 768), (3072, 768), (768, 3072), (4, 384)])
def test_turbo_muon_update_matches_cpu(device, precision, shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    expected = orthogonalize(matrices)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    actual = orthogonalize(matrices.to(device), dtype).float().cpu()
    assert (actual - expected).norm() / expected.norm() < TOLERANCES[precision]
