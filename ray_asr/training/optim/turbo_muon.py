"""Turbo-Muon (arXiv 2512.04632): momentum, orthogonalized by preconditioned Newton-Schulz."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ray_asr.model.kernels import compute_batched_linear
from ray_asr.training.collectives import get_world_size, map_shards

NEWTON_SCHULZ_COEFFICIENTS = [
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
]
_MOMENTUM = 0.95
_PANEL_ROWS = 256
# Elements per batch of matrices: enough to saturate a GPU, or few enough for a CPU's cache.
_BATCH_NUMEL = {"cuda": 2**25, "cpu": 2**20}


def _matmul_symmetric(x: Tensor, y: Tensor) -> Tensor:
    """x·yᵀ, which must be symmetric: computes the lower panels and mirrors them."""
    size = x.shape[-2]
    # Tensor cores compute the whole product in less time than the panels take to copy.
    if size < 2 * _PANEL_ROWS or (x.is_cuda and x.dtype != torch.float32):
        return compute_batched_linear(x, y)
    product = x.new_empty(len(x), size, size)
    for start in range(0, size, _PANEL_ROWS):
        end = start + _PANEL_ROWS
        panel = compute_batched_linear(x[:, start:], y[:, start:end])
        product[:, start:, start:end] = panel
        product[:, start:end, end:] = panel[:, _PANEL_ROWS:].mT
    return product


def _fuse_iterations(gram: Tensor, coefficients: Sequence[tuple[float, float, float]]) -> Tensor:
    """The matrix that these iterations multiply x by, which is a polynomial in `gram` = x·xᵀ."""
    (a, b, c), *remaining = coefficients
    factor = _matmul_symmetric(gram, gram).mul_(c).add_(gram, alpha=b)
    factor.diagonal(dim1=-2, dim2=-1).add_(a)
    if not remaining:
        return factor
    next_gram = _matmul_symmetric(_matmul_symmetric(factor, gram), factor)
    return _matmul_symmetric(_fuse_iterations(next_gram, remaining), factor)


def orthogonalize(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Approximate the polar factor of each of `matrices` [batch, rows, columns], in `dtype`."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    # Normalize first, so that a very small gradient does not reach the clamp below.
    max_abs = matrices.abs().amax((-2, -1), keepdim=True)
    x = (matrices / max_abs.clamp_min(torch.finfo(torch.float32).tiny)).to(dtype)
    x = x.mT.contiguous() if is_tall else x
    gram = _matmul_symmetric(x, x)
    scale = gram.abs().sum(-1, keepdim=True, dtype=torch.float32).clamp_min(1e-12).rsqrt().to(dtype)
    x, gram = x * scale, gram * scale * scale.mT
    # Updating a wide x is expensive, so fuse iterations. bf16 drifts if more than two are fused.
    is_wide = x.shape[-1] >= 2 * x.shape[-2]
    stride = (len(NEWTON_SCHULZ_COEFFICIENTS) if dtype == torch.float32 else 2) if is_wide else 1
    for start in range(0, len(NEWTON_SCHULZ_COEFFICIENTS), stride):
        gram = _matmul_symmetric(x, x) if start else gram
        factor = _fuse_iterations(gram, NEWTON_SCHULZ_COEFFICIENTS[start : start + stride])
        x = compute_batched_linear(factor, x.mT)
    return x.mT if is_tall else x


class TurboMuon(torch.optim.Optimizer):
    """For hidden matrices only. `lr` multiplies the orthogonal update, with no shape factor.

    Each rank orthogonalizes one shard of the matrices. All ranks keep all momenta, so the state
    does not depend on the world size.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float,
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[parameter.shape].append(parameter)
            for shape, parameters in by_shape.items():
                batch_size = max(1, _BATCH_NUMEL[parameters[0].device.type] // shape.numel())
                batch_size *= get_world_size()
                for start in range(0, len(parameters), batch_size):
                    self._update_batch(parameters[start : start + batch_size], group)

    def _update_batch(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        grads = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, grads, 1 - _MOMENTUM)
        nesterov = torch.stack(grads)
        torch._foreach_lerp_(nesterov.unbind(), momenta, _MOMENTUM)
        orthogonal = map_shards(partial(orthogonalize, dtype=self._dtype), nesterov, self._dtype)
        # One foreach kernel needs the parameters' dtype and strides, so copy into that layout.
        updates = nesterov.copy_(orthogonal).unbind()
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, updates, alpha=-group["lr"])
