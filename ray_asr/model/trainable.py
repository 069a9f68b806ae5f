"""Selecting the trainable parameters, and reinitializing those that start from random values."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from ray_asr.common.errors import UserError
from ray_asr.config.train import TrainableSettings
from ray_asr.model.lora import add_adapters


def _expand_ranges(pattern: str) -> Iterator[str]:
    """Yield one pattern per number in a range. fnmatch would read [20-23] as the digits 0 to 3."""
    if not (match := re.search(r"\[(\d{1,3})-(\d{1,3})\]", pattern)):
        yield pattern
        return
    for number in range(int(match[1]), int(match[2]) + 1):
        yield from _expand_ranges(pattern.replace(match[0], str(number), 1))


def _find_matches(model: Any, patterns: Sequence[str], flag: str) -> set[nn.Parameter]:
    """A pattern matches complete name components, so `layers.1` does not match `layers.10`."""
    parameters, selected = list(model.named_parameters(remove_duplicate=False)), set()
    for pattern in patterns:
        globs = [f"*.{expanded}.*" for expanded in _expand_ranges(pattern)]
        matches = {p for name, p in parameters for glob in globs if fnmatchcase(f".{name}.", glob)}
        if not matches:
            raise UserError(
                f"{flag} {pattern} matches no weight. Names look like decoder.embed_tokens, "
                f"encoder.conv1 and decoder.layers.{model.config.decoder_layers - 1}.fc1 (in the "
                "last layer), and a pattern may contain * or [0-3]."
            )
        selected |= matches
    return selected


@torch.no_grad()
def select_trainable(model: Any, settings: TrainableSettings, seed: int = 0) -> None:
    """Set `requires_grad` on exactly the parameters to train."""
    encoder = model.model.encoder
    sinusoids = {encoder.embed_positions.weight}
    frozen = _find_matches(model, settings.freeze, "--freeze")
    reinit = _find_matches(model, ["*"] if settings.from_scratch else settings.reinit, "--reinit")
    # --freeze takes precedence: `--from-scratch --freeze encoder` reinitializes only the decoder.
    reinit -= frozen | sinusoids
    if not settings.unfreeze_encoder:
        layer_count = 0 if settings.freeze_encoder else settings.encoder_layers
        if layer_count and layer_count > len(encoder.layers):
            raise UserError(
                f"--encoder-layers is {layer_count}, but the encoder has {len(encoder.layers)} "
                "layers. Lower it, or pass --unfreeze-encoder."
            )
        top = [*encoder.layers[-layer_count:], encoder.layer_norm] if layer_count else []
        trained = {parameter for module in top for parameter in module.parameters()}
        frozen |= set(encoder.parameters()) - reinit - trained
    for parameter in model.parameters():
        parameter.requires_grad_(parameter not in frozen | sinusoids)
    layers = [
        name
        for name, module in model.model.named_modules(prefix="model")
        if isinstance(module, nn.Linear) and module.weight.requires_grad
    ]
    if not (layers if settings.lora_rank else any(p.requires_grad for p in model.parameters())):
        raise UserError("--freeze leaves nothing to train. Freeze less, or --unfreeze-encoder.")
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if settings.lora_rank:
            add_adapters(model, layers, settings.lora_rank)
        elif reinit:
            random_parameters = type(model)(model.config).parameters()
            for parameter, initial_value in zip(model.parameters(), random_parameters, strict=True):
                if parameter in reinit:
                    parameter.copy_(initial_value)
