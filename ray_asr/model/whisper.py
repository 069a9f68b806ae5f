"""A Whisper model with its tokenizer files: loading from and saving to a Hugging Face directory."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)
from transformers.utils import logging as transformers_logging

from ray_asr.common.errors import UserError
from ray_asr.common.hub import read_model_file
from ray_asr.model import lora
from ray_asr.model.tensors import Tensors
from ray_asr.text.languages import parse_saved_language
from ray_asr.text.vocabulary import Vocabulary

transformers_logging.set_verbosity_error()
transformers_logging.disable_progress_bar()

_TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "normalizer.json"]
_TOKENIZER_FILES += ["added_tokens.json", "special_tokens_map.json"]


@dataclass
class Whisper:
    model: Any  # a stock WhisperForConditionalGeneration
    tokenizer_files: dict[str, bytes]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        generation = self.model.generation_config.to_dict()
        return Vocabulary.from_json(self.tokenizer_files["tokenizer.json"].decode(), generation)

    @property
    def language(self) -> str | None:
        """The code of the default decoding language."""
        return parse_saved_language(getattr(self.model.generation_config, "language", None))

    @property
    def task(self) -> str:
        return getattr(self.model.generation_config, "task", None) or "transcribe"

    def set_defaults(self, language: str | None, task: str) -> None:
        """Make stock `generate` and `pipeline` default to `language` and `task`."""
        generation = self.model.generation_config
        self.model.config.forced_decoder_ids = generation.forced_decoder_ids = None
        if self.vocabulary.languages:
            generation.language, generation.task = language, task

    def get_weights(self, trained: bool) -> Tensors:
        return {
            lora.strip_adapter_name(name): parameter.detach()
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad == trained
        }

    def save_config_files(self, directory: Path) -> None:
        """Write every file except the weights, including those that only other runtimes need."""
        directory.mkdir(parents=True, exist_ok=True)
        extractor = WhisperFeatureExtractor(feature_size=self.model.config.num_mel_bins)
        for config in (self.model.config, self.model.generation_config, extractor):
            config.save_pretrained(directory)
        for name, content in self.tokenizer_files.items():
            (directory / name).write_bytes(content)
        bpe = json.loads(self.tokenizer_files["tokenizer.json"])["model"]
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in bpe["merges"]]
        (directory / "vocab.json").write_text(json.dumps(bpe["vocab"]))
        (directory / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8")

    def save(self, directory: Path, dtype: torch.dtype = torch.float32) -> None:
        self.save_config_files(directory)
        model = self.model if dtype == self.model.dtype else copy.deepcopy(self.model).to(dtype)
        model.save_pretrained(directory)


def load_pretrained(
    directory: Path, weights: Tensors | None = None, dtype: torch.dtype = torch.float32
) -> Whisper:
    """Load the configuration from `directory`, and the weights too unless `weights` is given."""
    path = directory if weights is None else None
    config = None if path else WhisperConfig.from_pretrained(directory)
    try:
        model, loading_info = WhisperForConditionalGeneration.from_pretrained(
            path, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
        )
    except Exception as error:  # safetensors, torch and transformers each raise their own types
        raise UserError(
            f"The weights do not load as the model that {directory} describes "
            f"({str(error).splitlines()[0]}). Copy or download the model again."
        ) from error
    if missing := sorted(loading_info["missing_keys"]):
        raise UserError(
            f"The model lacks {len(missing)} of Whisper's tensors, such as {missing[0]}. "
            "Pass a complete, unquantized Whisper model."
        )
    model.generation_config = generation = GenerationConfig.from_pretrained(directory)
    # Without max_length, `generate` stops after 20 tokens.
    generation.max_length = generation.max_length or model.config.max_target_positions
    names = [x for x in _TOKENIZER_FILES if x == "tokenizer.json" or (directory / x).exists()]
    return Whisper(model.eval(), {name: read_model_file(directory, name) for name in names})
