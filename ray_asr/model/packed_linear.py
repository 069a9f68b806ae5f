"""Linear layers for inference on an x86 CPU, with their weights packed once for its kernels."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

_ROW_COUNT_HINT = 256


class PackedLinear(nn.Module):
    """A plain linear layer repacks its weight at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self._bias = linear.weight.detach(), linear.bias
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _ROW_COUNT_HINT)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")


class Int8Linear(nn.Module):
    """Weights are quantized per output channel, and activations per row at each call.

    FBGEMM is several times as fast as oneDNN on the few rows of a decoding step.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self._bias = linear.weight.detach(), linear.bias
        # Without VNNI, pairs of products are summed in 16 bits, so 8-bit weights would saturate.
        scales = weight.abs().amax(1).clamp(min=1e-12).double() / 63
        zero_points = torch.zeros(len(weight), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
            quantized = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
        self._weight = torch.ops.quantized.linear_prepack(quantized, None)

    def forward(self, x: Tensor) -> Tensor:
        # The kernel has one scale for all rows, so normalize each row first.
        peaks = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_(min=1e-12)
        output = torch.ops.quantized.linear_dynamic(x / peaks, self._weight, False)
        if self._bias is None:
            return output.mul_(peaks)
        return torch.addcmul(self._bias, output, peaks, out=output)


def pack_linear_layers(model: Any, int8: bool) -> None:
    """Replace the layers in place. Absorbed cross-attention needs plain k_proj and v_proj."""
    for name, module in list(model.named_modules()):
        is_absorbed = name.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))
        if type(module) is nn.Linear and not is_absorbed:
            model.set_submodule(name, Int8Linear(module) if int8 else PackedLinear(module))
