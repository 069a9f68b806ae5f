"""For each library: packing a linear layer into quantized tensors, and unpacking them again."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ray_asr.common.imports import import_bitsandbytes
from ray_asr.model.tensors import Tensors


class QuantizationMethod:
    """`pack` never runs the layer that it saves, since some libraries repack weights on use."""

    def pack(self, layer: nn.Linear) -> Tensors:
        raise NotImplementedError

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        """`template` is a layer on the meta device, which provides only the shape."""
        raise NotImplementedError

    def pack_all(
        self, model: nn.Module, names: list[str], calibrate: Callable[[nn.Module], None]
    ) -> dict[str, Tensors]:
        """Pack the layers in `names`, without modifying `model`."""
        return {name: self.pack(_get_linear(model, name)) for name in names}


def _get_linear(model: nn.Module, name: str) -> nn.Linear:
    layer = model.get_submodule(name)
    assert isinstance(layer, nn.Linear)
    return layer


def _get_bias(layer: nn.Linear) -> Tensors:
    return {} if layer.bias is None else {"bias": layer.bias}


def _to_frozen_parameter(tensor: Tensor | None, device: torch.device) -> nn.Parameter | None:
    return None if tensor is None else nn.Parameter(tensor.to(device), requires_grad=False)


class TorchDynamic(QuantizationMethod):
    """PyTorch's dynamic int8: per-channel weight scales, and input scales computed at run time."""

    def pack(self, layer: nn.Linear) -> Tensors:
        scales = layer.weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        weight = (layer.weight / scales[:, None]).round().to(torch.int8)
        return {"weight": weight, "scales": scales} | _get_bias(layer)

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        scales = tensors["scales"].double()
        zeros = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # torch.ao's deprecation warnings
            weight = torch._make_per_channel_quantized_tensor(tensors["weight"], scales, zeros, 0)
            # Construct it as 1 x 1, since the constructor would pack a full-size empty matrix.
            layer = torch.ao.nn.quantized.dynamic.Linear(1, 1)
            layer.out_features, layer.in_features = weight.shape
            layer.set_weight_bias(weight, tensors.get("bias"))
        return layer


@cache
def _import_quanto() -> tuple[Any, torch.library.Library]:
    from optimum import quanto

    def unpack_bits(packed: Tensor, bits: int) -> Tensor:
        return torch.cat([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)])

    # Quanto would spend minutes compiling the same operation from C++ on first use. The Library is
    # cached because the override is unregistered when it is garbage-collected.
    kernels = torch.library.Library("quanto", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for backend in ("CPU", "CUDA"):
            kernels.impl("unpack", unpack_bits, backend, allow_override=True)
    return quanto, kernels


@dataclass(frozen=True)
class Quanto(QuantizationMethod):
    """Optimum-Quanto. With `activations` it is static: each layer's input has a fixed scale."""

    weights: str
    activations: str | None = None

    def _wrap_layer(self, layer: nn.Linear) -> Any:
        quanto, _ = _import_quanto()
        wrapped = quanto.nn.QLinear.from_module(layer, self.weights, self.activations)
        # Attention and GELU take floats. Quanto's calibration makes the same choice, but
        # doesn't save it, so a reloaded model would differ from the calibrated one.
        wrapped.disable_output_quantization()
        return wrapped

    def pack_all(
        self, model: nn.Module, names: list[str], calibrate: Callable[[nn.Module], None]
    ) -> dict[str, Tensors]:
        layers = {name: self._wrap_layer(_get_linear(model, name)) for name in names}
        for layer in layers.values():
            layer.freeze()
        if self.activations:
            with _swap_layers(model, layers), _import_quanto()[0].Calibration(streamline=False):
                calibrate(model)
        return {name: layer.state_dict() for name, layer in layers.items()}

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        layer = self._wrap_layer(template)
        layer.load_state_dict(tensors, assign=True)
        return layer.to(device)


@contextmanager
def _swap_layers(model: nn.Module, layers: dict[str, nn.Module]) -> Iterator[None]:
    originals = {name: model.get_submodule(name) for name in layers}
    try:
        for name, layer in layers.items():
            model.set_submodule(name, layer)
        yield
    finally:
        for name, layer in originals.items():
            model.set_submodule(name, layer)


@dataclass(frozen=True)
class Hqq(QuantizationMethod):
    """Half-quadratic quantization, in groups of 64 weights."""

    bits: int

    def pack(self, layer: nn.Linear) -> Tensors:
        from hqq.core.quantize import BaseQuantizeConfig, HQQLinear

        config = BaseQuantizeConfig(nbits=self.bits, group_size=64)
        packed = HQQLinear(layer, config, del_orig=False, compute_dtype=torch.float32, device="cpu")
        return packed.state_dict()

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        from hqq.core.quantize import HQQLinear

        layer = HQQLinear(None, None, compute_dtype=torch.float32, device=str(device))
        layer.load_state_dict(tensors | {"W_q": _to_frozen_parameter(tensors["W_q"], device)})
        return layer


class BnbInt8(QuantizationMethod):
    """LLM.int8: input columns with a value above 6 stay in floating point."""

    def pack(self, layer: nn.Linear) -> Tensors:
        quantize = import_bitsandbytes().functional.int8_vectorwise_quant
        weight, scales, _ = quantize(layer.weight.half())
        return {"weight": weight, "scales": scales} | _get_bias(layer)

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        bnb = import_bitsandbytes().nn
        shape = template.in_features, template.out_features
        layer = bnb.Linear8bitLt(*shape, has_fp16_weights=False, threshold=6.0, device="meta")
        weight, scales = tensors["weight"].to(device), tensors["scales"].to(device)
        layer.weight = bnb.Int8Params(weight, requires_grad=False, CB=weight, SCB=scales)
        layer.bias = _to_frozen_parameter(tensors.get("bias"), device)
        return layer


class BnbNf4(QuantizationMethod):
    """4-bit NormalFloat, in blocks of 64 weights."""

    def pack(self, layer: nn.Linear) -> Tensors:
        quantize = import_bitsandbytes().functional.quantize_4bit
        weight, state = quantize(layer.weight, blocksize=64, quant_type="nf4")
        return {"weight": weight} | state.as_dict(packed=True) | _get_bias(layer)

    def unpack(self, template: nn.Linear, tensors: Tensors, device: torch.device) -> nn.Module:
        bnb = import_bitsandbytes().nn
        layer = bnb.LinearNF4(template.in_features, template.out_features, device="meta")
        state = {key: value for key, value in tensors.items() if key not in ("weight", "bias")}
        weight = tensors["weight"]
        layer.weight = bnb.Params4bit.from_prequantized(weight, state, device=device, module=layer)
        # The kernel for CPUs with AVX-512 BF16 needs rows of complete blocks.
        if template.in_features % layer.weight.blocksize:
            layer.support_avx512bf16_for_cpu = False
        layer.bias = _to_frozen_parameter(tensors.get("bias"), device)
        return layer


METHODS: dict[str, QuantizationMethod] = {
    "torch-int8": TorchDynamic(),
    "quanto-int8": Quanto("qint8"),
    "quanto-int4": Quanto("qint4"),
    "quanto-fp8": Quanto("qfloat8"),
    "quanto-static-int8": Quanto("qint8", "qint8"),
    "quanto-static-int4": Quanto("qint4", "qint8"),
    "quanto-static-fp8": Quanto("qfloat8", "qfloat8"),
    "quanto-static-int8-fp8": Quanto("qint8", "qfloat8"),
    "hqq-int8": Hqq(8),
    "hqq-int4": Hqq(4),
    "hqq-int3": Hqq(3),
    "bnb-int8": BnbInt8(),
    "bnb-nf4": BnbNf4(),
}
