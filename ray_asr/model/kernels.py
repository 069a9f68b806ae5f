"""Matrix multiplication and attention, dispatched to the fastest kernel for the device.

On a CPU, torch dispatches fp32 matmuls to MKL. They go to oneDNN instead where that is faster.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ray_asr.model.devices import get_compute_dtype

_HAS_AVX2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
HAS_ONEDNN = _HAS_AVX2 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Below this query length, the overhead of one call per head outweighs the faster matmul.
_MIN_PER_HEAD_LENGTH = 384


def is_onednn_faster() -> bool:
    """Only on AMD processors with AVX-512. A timing would be noisy, so runs would not reproduce."""
    capabilities = torch.cpu.get_capabilities()
    return "AMD" in capabilities.get("cpu_name", "") and bool(capabilities.get("avx512_f"))


_onednn_enabled = HAS_ONEDNN and is_onednn_faster()


def set_onednn_enabled(enabled: bool) -> None:
    """Select this process's back end for fp32 matmuls on a CPU. The two round differently."""
    global _onednn_enabled
    _onednn_enabled = HAS_ONEDNN and enabled


def _can_use_onednn(x: Tensor) -> bool:
    return _onednn_enabled and x.is_cpu and get_compute_dtype(x) == torch.float32


def is_fused_attention_faster(query: Tensor) -> bool:
    """Than two matmuls, for a short query on a CPU."""
    return query.is_cpu and not _onednn_enabled and not torch.is_grad_enabled()


def compute_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, without autograd support."""
    if _can_use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


def compute_batched_linear(x: Tensor, y: Tensor) -> Tensor:
    """x [batch, m, k] and y [batch, n, k] to x·yᵀ [batch, m, n], without autograd support."""
    if len(x) > 1 and not _can_use_onednn(x):
        return x @ y.mT
    products = [compute_linear(*pair) for pair in zip(x, y, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return compute_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        flat_grad = grad.flatten(0, -2)
        return (
            compute_linear(grad, weight.T) if needs_x_grad else None,
            compute_linear(flat_grad.T, x.flatten(0, -2).T) if needs_weight_grad else None,
            flat_grad.sum(0) if needs_bias_grad else None,
        )


def is_plain_linear(module: nn.Module) -> bool:
    """False for a quantized or LoRA layer, whose `weight` must not be used directly."""
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter


def apply_weight(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`compute_linear` with autograd support."""
    if _can_use_onednn(x) and torch.is_grad_enabled():
        return _OneDnnLinear.apply(x, weight, bias)
    return compute_linear(x, weight, bias)


def apply_linear(module: Any, x: Tensor) -> Tensor:
    if _can_use_onednn(x) and is_plain_linear(module):
        return apply_weight(x, module.weight, module.bias)
    return module(x)


def project_key_value(attention: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    return apply_linear(attention.k_proj, x), apply_linear(attention.v_proj, x)


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """cuDNN compiles its attention for each shape, and shapes change at every step and token."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """[batch, length, d_model] to [batch, heads, length, head_dim]."""
    return x.unflatten(-1, (num_heads, -1)).transpose(1, 2)


def compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_heads: int,
    key_bias: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """Inputs and result are [batch, length, d_model]; `key_bias` is [batch, key_length]."""
    bias = None if key_bias is None else key_bias.to(query.dtype)
    query, key, value = (split_heads(x, num_heads) for x in (query, key, value))
    is_long = query.shape[2] >= _MIN_PER_HEAD_LENGTH
    if _onednn_enabled and query.is_cpu and is_long and not causal and not torch.is_grad_enabled():
        output = _attend_per_head(query, key, value, bias)
    elif (
        query.is_cpu
        and query.dtype == torch.bfloat16
        and not is_long
        and not is_fused_attention_faster(query)
    ):
        output = _attend_unfused(query, key, value, bias, causal)
    else:
        mask = None if bias is None else bias[:, None, None]
        with disable_cudnn_attention():
            output = functional.scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal
            )
    return output.transpose(1, 2).flatten(2)


def _attend_unfused(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool
) -> Tensor:
    """The fused CPU kernel is slow in bf16, and short queries need little memory for scores."""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if bias is not None:
        scores = scores + bias[:, None, None]
    if causal:
        scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    return scores.softmax(-1) @ value


def _attend_per_head(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """torch's fused CPU attention uses MKL, and gains nothing from bf16 on an AMD processor."""
    output = torch.empty_like(query)
    query = (query * query.shape[-1] ** -0.5).contiguous()
    key, value = key.contiguous(), value.contiguous()
    for window in range(query.shape[0]):
        window_bias = None if bias is None else bias[window]
        for head in range(query.shape[1]):
            scores = compute_linear(query[window, head], key[window, head], window_bias)
            output[window, head] = compute_linear(scores.softmax(-1), value[window, head].T)
    return output
