"""Counting a step's operators, and computing CUDA's attention operators on a CPU."""

from collections import Counter
from itertools import pairwise

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_WITHOUT_KERNEL = {"empty", "empty_like", "_unsafe_view", "_pin_memory", "is_pinned"}


class OperatorCounter(TorchDispatchMode):
    """Counts the operators that launch a kernel, by name."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in _WITHOUT_KERNEL:
            self.counts[name] += 1
        return operator(*args, **kwargs or {})

    @property
    def attention_count(self):
        return sum(count for name, count in self.counts.items() if "attention" in name)


def _iter_windows(query, key, bias, query_offsets, key_offsets, causal):
    """Yield each window's index into the queries, its index into the keys, and its scores."""
    if query_offsets is None:
        indices = [((window,), (window,)) for window in range(len(query))]
    else:
        sides = [pairwise(offsets.tolist()) for offsets in (query_offsets, key_offsets)]
        indices = [((0, slice(*q)), (0, slice(*k))) for q, k in zip(*sides, strict=True)]
    for rows, columns in indices:
        scores = torch.einsum("qhd,khd->hqk", query[rows].float(), key[columns].float())
        scores = scores * query.shape[-1] ** -0.5 + (0 if bias is None else bias[rows])
        yield (
            rows,
            columns,
            scores + torch.full_like(scores, -torch.inf).triu(1) if causal else scores,
        )


def _run_forward(query, key, value, bias, query_offsets, key_offsets, *options):
    windows = list(_iter_windows(query, key, bias, query_offsets, key_offsets, options[3]))
    output, length = torch.empty_like(query), options[0] or query.shape[1]
    logsumexp = torch.full((len(windows), query.shape[2], length + -length % 32), torch.inf)
    for window, (rows, columns, scores) in enumerate(windows):
        logsumexp[window, :, : scores.shape[1]] = scores.logsumexp(-1)
        output[rows] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), value[columns].float())
    return output, logsumexp, torch.zeros(()), torch.zeros(()), length, key.shape[1]


def _run_backward(grad, query, key, value, bias, output, query_offsets, key_offsets, *options, **_):
    logsumexp, causal, scale = options[2], options[6], query.shape[-1] ** -0.5
    query_grad, key_grad, value_grad = (x.new_zeros(x.shape) for x in (query, key, value))
    grad, query, key, value, output = (x.float() for x in (grad, query, key, value, output))
    windows = _iter_windows(query, key, bias, query_offsets, key_offsets, causal)
    for window, (rows, columns, scores) in enumerate(windows):
        weights = (scores - logsumexp[window, :, : scores.shape[1], None]).exp()
        weight_grad = torch.einsum("qhd,khd->hqk", grad[rows], value[columns])
        score_grad = (
            scale * weights * (weight_grad - (grad[rows] * output[rows]).sum(-1).T[..., None])
        )
        query_grad[rows] = torch.einsum("hqk,khd->qhd", score_grad, key[columns])
        key_grad[columns] = torch.einsum("hqk,qhd->khd", score_grad, query[rows])
        value_grad[columns] = torch.einsum("hqk,qhd->khd", weights, grad[rows])
    return query_grad, key_grad, value_grad, None


class EfficientAttentionOnCpu(TorchDispatchMode):
    """torch has no CPU build of these two operators. tests/cuda runs the real ones."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        function = {
            aten._efficient_attention_forward: _run_forward,
            aten._efficient_attention_backward: _run_backward,
        }.get(operator.overloadpacket, operator)
        return function(*args, **kwargs or {})
