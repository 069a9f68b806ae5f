"""Every bf16 attention kernel matches fp32, and oneDNN's matmuls match MKL's."""

import pytest
import torch

from ray_asr.model import kernels
from ray_asr.model.kernels import compute_attention


@pytest.mark.parametrize(
    ("query_length", "key_length", "has_bias", "causal"),
    [(20, 20, False, True), (20, 90, True, False), (1, 7, False, False), (400, 400, True, False)],
)
def test_bf16_outputs_and_gradients_match_fp32(query_length, key_length, has_bias, causal):
    torch.manual_seed(0)
    lengths = query_length, key_length, key_length
    inputs = [torch.randn(2, length, 32, requires_grad=True) for length in lengths]
    bias = torch.randint(1, 30, (2, key_length)).log() if has_bias else None
    grad_output = torch.randn(2, query_length, 32)

    def run_attention(dtype):
        qkv = [x.to(dtype) for x in inputs]
        output = compute_attention(*qkv, 2, bias, causal).float()
        with torch.no_grad():
            no_grad_output = compute_attention(*qkv, 2, bias, causal).float()
        return output, no_grad_output, *torch.autograd.grad(output, inputs, grad_output)

    for actual, expected in zip(
        run_attention(torch.bfloat16), run_attention(torch.float32), strict=True
    ):
        assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("cpu_name", "avx512_f", "expected"),
    [("AMD EPYC 9B45", True, True), ("AMD EPYC 7B13", False, False), ("Intel Xeon", True, False)],
)
def test_onednn_is_preferred_only_on_amd_with_avx512(monkeypatch, cpu_name, avx512_f, expected):
    capabilities = {"cpu_name": cpu_name, "avx512_f": avx512_f}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert kernels.is_onednn_faster() is expected


def test_onednn_outputs_and_gradients_match_mkl():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(32, 48), torch.randn(2, 20, 32, requires_grad=True)

    def run_matmuls(uses_onednn):
        kernels.set_onednn_enabled(uses_onednn)
        output = kernels.apply_linear(layer, x)
        grads = torch.autograd.grad(output.square().mean(), [x, *layer.parameters()])
        return output, *grads, kernels.compute_batched_linear(x.detach(), x.detach())

    torch.testing.assert_close(run_matmuls(True), run_matmuls(False))
