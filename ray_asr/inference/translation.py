"""Recognizing whisper-large-v3-turbo, whose training data had no translations."""

from typing import Any

from ray_asr.common.console import log_warning
from ray_asr.inference.extras import get_format_family
from ray_asr.runs.model_source import ModelSource

_TURBO_CONFIG = {"encoder_layers": 32, "decoder_layers": 4, "num_mel_bins": 128}
_TURBO_ALIGNMENT_HEADS = [[2, 4], [2, 11], [3, 3], [3, 6], [3, 11], [3, 14]]


def _is_turbo(source: ModelSource, generation: dict[str, Any]) -> bool:
    if source.export and get_format_family(source.export.format) in ("ggml", "ct2"):
        # These formats have no transformers config.json.
        return generation.get("alignment_heads") == _TURBO_ALIGNMENT_HEADS
    return _TURBO_CONFIG.items() <= source.config.items()


def warn_if_untrained_to_translate(source: ModelSource, task: str | None) -> None:
    """Reads no weights. A model that was fine-tuned to translate has that task as its default."""
    if task != "translate":
        return
    generation = source.generation_config
    if generation.get("task") != "translate" and _is_turbo(source, generation):
        log_warning(
            f"{source.name} is a large-v3-turbo model, and turbo was not trained to translate: it "
            "usually outputs the spoken language. Use whisper-large-v3 or whisper-medium instead."
        )
