"""A quantized PyTorch model on disk: one safetensors file, and no pickled code."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import GenerationConfig, WhisperConfig, WhisperForConditionalGeneration

from ray_asr.audio.features import compute_padded_features, get_mel_filters
from ray_asr.common.errors import UserError
from ray_asr.data.clips import Clip
from ray_asr.inference.quantized.methods import METHODS
from ray_asr.model.forward import encode_windows
from ray_asr.model.whisper import Whisper

# Not `model.safetensors`, which transformers would load with random values for missing keys.
WEIGHTS_FILE = "quantized.safetensors"
_SEPARATOR = "/"  # between a quantized layer's name and the names of its tensors


def _list_linear_layers(model: Any) -> list[str]:
    """Excludes `proj_out`, which is tied to the embedding: a quantized copy would add size."""
    return [name for name, module in model.model.named_modules() if isinstance(module, nn.Linear)]


def _run_calibration(whisper: Whisper, clips: Sequence[Clip], model: nn.Module) -> None:
    """Run each clip with its reference text, so that every layer sees representative inputs."""
    vocabulary, filters = whisper.vocabulary, get_mel_filters(whisper.model.config.num_mel_bins)
    for clip, text in zip(clips, vocabulary.encode([clip.text for clip in clips]), strict=True):
        tokens = vocabulary.build_prefix(clip.language, whisper.task)
        tokens += text[: vocabulary.max_text_tokens]
        features = compute_padded_features(clip.load_audio(), filters)
        (encoded,) = encode_windows(whisper.model, [features])
        model(encoder_outputs=(encoded.states,), decoder_input_ids=torch.tensor([tokens]))


@torch.no_grad()
def save_quantized(
    whisper: Whisper, method: str, path: Path, calibration: Sequence[Clip] = ()
) -> None:
    """Does not modify `whisper`. Static methods need `calibration` clips."""
    model, names = whisper.model.model, _list_linear_layers(whisper.model)
    packed = METHODS[method].pack_all(model, names, partial(_run_calibration, whisper, calibration))
    tensors = {k: v for k, v in model.state_dict().items() if k.rpartition(".")[0] not in packed}
    for name, layer_tensors in packed.items():
        tensors |= {f"{name}{_SEPARATOR}{key}": value for key, value in layer_tensors.items()}
    whisper.save_config_files(path)
    save_file({k: v.detach().contiguous() for k, v in tensors.items()}, path / WEIGHTS_FILE)


@torch.no_grad()
def load_quantized(path: Path, method: str, device: torch.device) -> Whisper:
    """The fp32 layers are never allocated, so loading takes only the quantized model's memory."""
    if method not in METHODS:
        raise UserError(f"{path} contains a {method} model. Upgrade ray-asr to run it.")
    try:
        tensors = load_file(path / WEIGHTS_FILE)
        with torch.device("meta"):
            model = WhisperForConditionalGeneration(WhisperConfig.from_pretrained(path))
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is incomplete ({error}). Quantize the model again.") from error
    packed: dict[str, dict[str, torch.Tensor]] = {name: {} for name in _list_linear_layers(model)}
    unquantized = {}
    for key, tensor in tensors.items():
        name, _, tensor_name = key.partition(_SEPARATOR)
        if tensor_name:
            packed[name][tensor_name] = tensor
        else:
            unquantized[name] = tensor.to(device)
    model.model.load_state_dict(unquantized, strict=False, assign=True)
    for name, layer_tensors in packed.items():
        layer = METHODS[method].unpack(model.model.get_submodule(name), layer_tensors, device)
        model.model.set_submodule(name, layer)
    model.proj_out.weight = model.model.decoder.embed_tokens.weight
    model.generation_config = GenerationConfig.from_pretrained(path)
    return Whisper(model.eval(), {"tokenizer.json": (path / "tokenizer.json").read_bytes()})
