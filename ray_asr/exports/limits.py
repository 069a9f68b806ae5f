"""What a format's own runtime can't do with a model, which the export reports."""

from contextlib import suppress

import numpy as np

from ray_asr.audio.features import WINDOW_SEC
from ray_asr.inference.extras import get_format_family
from ray_asr.model.whisper import Whisper
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.validation_clips import read_validation_clips

_WINDOW_TOKEN_LIMITS = {"ggml": ("whisper.cpp", 220), "ct2": ("faster-whisper", 224)}
_DENSE_CLIP_QUANTILE = 0.75
_LARGE_V3_VOCABULARY_SIZE = 51866


def _measure_window_tokens(whisper: Whisper, run: RunDirectory | None) -> int | None:
    """The tokens in 30 s of the run's validation speech. None if the model has no run."""
    with suppress(OSError):
        if run:
            clips = read_validation_clips(run)
            counts = [len(x) for x in whisper.vocabulary.encode(clips["text"].to_pylist())]
            rates = counts / clips["duration"].to_numpy()
            return round(WINDOW_SEC * np.quantile(rates, _DENSE_CLIP_QUANTILE))
    return None


def list_runtime_limits(whisper: Whisper, format: str, run: RunDirectory | None) -> list[str]:
    family, config, limits = get_format_family(format), whisper.model.config, []
    if family in _WINDOW_TOKEN_LIMITS:
        runtime, limit = _WINDOW_TOKEN_LIMITS[family]
        count = _measure_window_tokens(whisper, run)
        if count is None or count > limit:
            need = (
                f"this model's speech needs {count}"
                if count
                else "scripts such as Hindi's need more"
            )
            limits.append(
                f"{runtime} decodes at most {limit} tokens per 30 s window, and {need}. Such text "
                "is cut unless the windows are shorter. `ray-asr transcribe` shortens them."
            )
    is_distilled = config.decoder_layers == 2 and config.vocab_size != _LARGE_V3_VOCABULARY_SIZE
    if family == "ggml" and is_distilled:
        limits.append(
            "whisper.cpp turns timestamps off for a model with two decoder layers, unless it "
            "derives from large-v3. For subtitles, use an hf or ct2 export."
        )
    return limits
