"""Summing gradients over ranks, in buckets whose all-reduce overlaps the last backward pass.

Every rank reduces every bucket exactly once and in the same order, whatever its number of
micro-batches or retries, so the ranks' collectives always match. DistributedDataParallel needs
the module's own `forward`, and can't retry a backward pass on one rank.
"""

from collections.abc import Sequence
from itertools import accumulate, chain, groupby
from typing import Any

import torch
from torch import Tensor, distributed

_BUCKET_BYTES = 25 * 2**20  # the default of DistributedDataParallel


def _assign_buckets(parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    """In reverse order, which approximates the order in which their gradients become complete."""
    offsets = accumulate((parameter.nbytes for parameter in reversed(parameters)), initial=0)
    groups = groupby(reversed(parameters), lambda _: next(offsets) // _BUCKET_BYTES)
    return [list(group) for _, group in groups]


def _materialize_gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class GradientReducer:
    """For each gradient, call `run_backward` once per micro-batch and then `finish_reduction`.

    After an out-of-memory error, clear the gradients and repeat all micro-batches. A bucket whose
    all-reduce has started already holds this rank's complete gradient, so it is not computed again.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters, self._buckets = parameters, _assign_buckets(parameters)
        self._reductions: list[tuple[Tensor, Any]] = []  # flat gradient and work, by bucket index

    def run_backward(self, loss: Tensor, is_last: bool) -> None:
        """`is_last` means that no later backward pass adds to this rank's gradient."""
        if not distributed.is_initialized():
            loss.backward()
            return
        pending = list(chain.from_iterable(self._buckets[len(self._reductions) :]))
        complete: set[Tensor] = set()

        def reduce_complete_buckets(parameter: Tensor) -> None:
            """Autograd calls this once per parameter, after all uses of a tied weight."""
            complete.add(parameter)
            for bucket in self._buckets[len(self._reductions) :]:
                if not complete.issuperset(bucket):
                    break
                self._start_reduction(bucket)

        hooked = pending if is_last else []
        hooks = [p.register_post_accumulate_grad_hook(reduce_complete_buckets) for p in hooked]
        try:
            if pending:
                loss.backward(inputs=pending)
        finally:
            for hook in hooks:
                hook.remove()

    def finish_reduction(self) -> list[Tensor]:
        """Set each parameter's `grad` to the sum over all ranks, and return those gradients."""
        if distributed.is_initialized():
            for bucket in self._buckets[len(self._reductions) :]:
                self._start_reduction(bucket)
            for bucket, (flat, work) in zip(self._buckets, self._reductions, strict=True):
                work.wait()
                grads = flat.split([parameter.numel() for parameter in bucket])
                for parameter, grad in zip(bucket, grads, strict=True):
                    assert parameter.grad is None, "a backward pass followed the one with is_last"
                    parameter.grad = grad.view_as(parameter)
            self._reductions.clear()
        return [_materialize_gradient(parameter) for parameter in self._parameters]

    def _start_reduction(self, bucket: Sequence[Tensor]) -> None:
        flat = torch.cat([_materialize_gradient(parameter).flatten() for parameter in bucket])
        self._reductions.append((flat, distributed.all_reduce(flat, async_op=True)))
        for parameter in bucket:
            parameter.grad = None
