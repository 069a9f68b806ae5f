"""Loading Whisper for inference without transformers, whose import takes longer than torch's.

The module tree has transformers' attribute names, which are all that `model.forward` uses.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

_GENERATION_DEFAULTS = dict.fromkeys(["suppress_tokens", "begin_suppress_tokens"])


def _make_module(**children: Any) -> Any:
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def _make_attention(width: int, num_heads: int) -> nn.Module:
    projections = {f"{name}_proj": nn.Linear(width, width, name != "k") for name in [*"qkv", "out"]}
    return _make_module(num_heads=num_heads, head_dim=width // num_heads, **projections)


def _make_stack(config: dict[str, Any], kind: str, attentions: list[str], **modules: Any) -> Any:
    width, hidden_width = config["d_model"], config[f"{kind}_ffn_dim"]
    layers = nn.ModuleList()
    for _ in range(config[f"{kind}_layers"]):
        fc1, fc2 = nn.Linear(width, hidden_width), nn.Linear(hidden_width, width)
        layers.append(layer := _make_module(fc1=fc1, fc2=fc2, final_layer_norm=nn.LayerNorm(width)))
        for name in attentions:
            setattr(layer, name, _make_attention(width, config[f"{kind}_attention_heads"]))
            setattr(layer, f"{name}_layer_norm", nn.LayerNorm(width))
    return _make_module(layers=layers, layer_norm=nn.LayerNorm(width), **modules)


def _make_model(config: dict[str, Any]) -> Any:
    width = config["d_model"]
    # Random initialization on the meta device would import torch's compiler.
    frames, positions, tokens = (
        nn.Embedding.from_pretrained(torch.empty(config[name], width))
        for name in ("max_source_positions", "max_target_positions", "vocab_size")
    )
    conv1, conv2 = nn.Conv1d(config["num_mel_bins"], width, 3), nn.Conv1d(width, width, 3)
    encoder = _make_stack(
        config, "encoder", ["self_attn"], conv1=conv1, conv2=conv2, embed_positions=frames
    )
    decoder = _make_stack(
        config,
        "decoder",
        ["self_attn", "encoder_attn"],
        embed_tokens=tokens,
        embed_positions=positions,
    )
    return _make_module(
        model=_make_module(encoder=encoder, decoder=decoder),
        proj_out=nn.Linear(width, config["vocab_size"], bias=False),
        config=SimpleNamespace(**config),
    )


def load_inference_model(directory: Path) -> Any | None:
    """None unless `directory` has exactly Whisper's tensors in safetensors files."""
    try:
        with torch.device("meta"):
            model = _make_model(json.loads((directory / "config.json").read_bytes()))
        files = list(directory.glob("model.safetensors")) or directory.glob("model-*.safetensors")
        weights = {name: tensor for file in files for name, tensor in load_file(file).items()}
        is_tied = "proj_out.weight" not in weights
        weights.setdefault("proj_out.weight", weights["model.decoder.embed_tokens.weight"])
        model.load_state_dict(weights, assign=True)
    except KeyError, RuntimeError, SafetensorError:
        return None
    if is_tied:
        model.proj_out.weight = model.model.decoder.embed_tokens.weight
    generation = json.loads((directory / "generation_config.json").read_bytes())
    model.generation_config = SimpleNamespace(**_GENERATION_DEFAULTS | generation)
    return model.requires_grad_(False)
