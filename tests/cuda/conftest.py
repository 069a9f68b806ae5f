import pytest
import torch

from ray_asr.model.devices import resolve_precision, select_device


@pytest.fixture(scope="session", autouse=True)
def device():
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")
    return select_device()


@pytest.fixture(params=["bucketed", "varlen"])
def attention(request, monkeypatch):
    monkeypatch.setenv("RAY_ASR_ATTENTION", request.param)
    return request.param


@pytest.fixture(params=["fp32", "bf16", "fp16"])
def precision(request, device):
    if request.param == "bf16" and resolve_precision("auto", device) != "bf16":
        pytest.skip("bf16 needs compute capability 8.0")
    return request.param


@pytest.fixture
def compiler(device):
    if resolve_precision("auto", device) != "bf16":
        pytest.skip("compilation needs compute capability 8.0")
    yield
    torch.compiler.reset()
