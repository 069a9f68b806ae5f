"""Export for transformers, in full or half precision."""

from pathlib import Path

import numpy as np
import torch

from ray_asr.model.devices import DTYPES
from ray_asr.model.whisper import Whisper


def write_model(whisper: Whisper, format: str, directory: Path) -> None:
    whisper.save(directory, DTYPES[format.removeprefix("hf-")])


def transcribe_with_pipeline(path: str, audio: np.ndarray, language: str | None, limit: int) -> str:
    """Decode up to `limit` tokens with stock transformers, in fp32, which is fast on every CPU."""
    from transformers import pipeline

    recognizer = pipeline("automatic-speech-recognition", path, device="cpu", dtype=torch.float32)
    args = {"max_new_tokens": limit, "num_beams": 1} | ({"language": language} if language else {})
    return recognizer(audio, generate_kwargs=args)["text"].strip()
