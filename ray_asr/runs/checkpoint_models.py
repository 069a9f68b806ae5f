"""Building a Whisper model from a checkpoint, and saving a checkpoint as a model directory."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from ray_asr.common.hub import fetch_model
from ray_asr.common.storage import StoragePath
from ray_asr.model import lora
from ray_asr.model.tensors import Tensors, save_tensors
from ray_asr.model.whisper import Whisper, load_pretrained
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.original_checkpoint import OriginalCheckpoint


def load_merged_weights(checkpoint: Checkpoint) -> Tensors:
    """The full state dict of a plain Whisper, with any LoRA adapters merged in."""
    frozen = checkpoint.open_shared().load_tensors("frozen")
    return frozen | lora.merge_adapters(frozen, checkpoint.load_tensors("weights"))


def _build_model(checkpoint: Checkpoint, weights: Tensors, dtype: torch.dtype) -> Whisper:
    # Copy out of the mapped files: the run deletes those, and results vary with memory alignment.
    weights = {name: tensor.to(dtype, copy=True) for name, tensor in weights.items()}
    with tempfile.TemporaryDirectory(prefix="ray_asr-") as directory:
        checkpoint.open_shared().copy_config_files(Path(directory))
        return load_pretrained(Path(directory), weights, dtype)


def load_from_checkpoint(checkpoint: Checkpoint, dtype: torch.dtype = torch.float32) -> Whisper:
    return _build_model(checkpoint, load_merged_weights(checkpoint), dtype)


def load_for_training(checkpoint: Checkpoint) -> Any:
    """The model with any LoRA adapters unmerged. Only the trained weights require gradients."""
    trained = checkpoint.load_tensors("weights")
    ranks = lora.get_adapter_ranks(trained)
    weights = checkpoint.open_shared().load_tensors("frozen") | ({} if ranks else trained)
    model = _build_model(checkpoint, weights, torch.float32).model
    if ranks:
        lora.add_adapters(model, ranks, max(ranks.values()))
        model.load_state_dict(trained, strict=False)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in trained)
    return model


def save_as_model(checkpoint: Checkpoint, target: StoragePath) -> None:
    """Write a checkpoint as a Hugging Face model directory, without instantiating the model."""
    shared = checkpoint.open_shared()
    with target.write_directory_atomically(last="config.json") as directory:
        shared.copy_config_files(directory)
        save_tensors(load_merged_weights(checkpoint), directory / "model.safetensors")


def load_from_original(original: OriginalCheckpoint, base_model: str | None = None) -> Whisper:
    directory = fetch_model(original.resolve_base_model(base_model), weights=False)
    whisper = load_pretrained(directory, dict(original.weights))
    whisper.set_defaults(original.language, "transcribe")
    return whisper
