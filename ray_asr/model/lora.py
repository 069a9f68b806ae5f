"""LoRA adapters: injected by PEFT for training, and merged into the weights for every other use."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from ray_asr.common.imports import import_bitsandbytes
from ray_asr.model.tensors import Tensors

_SCALE = 2  # lora_alpha / r; stored adapters depend on it
_A_KEY, _B_KEY = ".lora_A.default.weight", ".lora_B.default.weight"


def add_adapters(model: Any, layers: Iterable[str], rank: int) -> None:
    """Afterwards only the adapters require gradients."""
    if find_spec("bitsandbytes"):
        import_bitsandbytes()  # before PEFT does, which would download a kernel
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules=list(layers))
    inject_adapter_in_model(config, model)


def strip_adapter_name(name: str) -> str:
    """The parameter's name before PEFT wrapped its layer."""
    return name.replace(".base_layer.", ".")


def get_adapter_ranks(trained: Tensors) -> dict[str, int]:
    """The LoRA rank by layer name; empty if `trained` has no adapters."""
    return {key.removesuffix(_A_KEY): len(trained[key]) for key in trained if key.endswith(_A_KEY)}


def merge_adapters(frozen: Tensors, trained: Tensors) -> Tensors:
    """The merged weights of the adapted layers, or `trained` itself if it has no adapters."""
    merged = {}
    for layer in get_adapter_ranks(trained):
        lora_a, lora_b = trained[layer + _A_KEY], trained[layer + _B_KEY]
        merged[f"{layer}.weight"] = frozen[f"{layer}.weight"].addmm(lora_b, lora_a, alpha=_SCALE)
    return merged or trained
