"""What a model kept: language detection on real speech, and no-speech detection on real noise."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.options import Options
from ray_asr.audio.decoding import WINDOW_SAMPLES, load_audio
from ray_asr.audio.features import compute_padded_features, get_mel_filters
from ray_asr.config.data import DataSettings
from ray_asr.data.clips import make_clips
from ray_asr.data.manifest import build_manifest
from ray_asr.model.devices import DTYPES, resolve_precision, select_device
from ray_asr.model.forward import compute_logits, encode_windows
from ray_asr.runs.model_source import load_whisper
from ray_asr.text.labels import Label

_MAX_CLIPS = 60


@torch.no_grad()
def _compute_first_probabilities(whisper: Any, audio: np.ndarray) -> torch.Tensor:
    filters = get_mel_filters(whisper.model.config.num_mel_bins)
    encoded = encode_windows(
        whisper.model, [compute_padded_features(audio[:WINDOW_SAMPLES], filters)]
    )
    logits, _ = compute_logits(
        whisper.model, encoded, [Label([whisper.vocabulary.start_token], [0])]
    )
    return logits[0].float().softmax(-1)


def measure_retention(options: Options) -> None:
    """Language detection on each corpus of --data, and the no-speech probability on --noise."""
    whisper, device = load_whisper(options.model), select_device()
    whisper.model.to(device, DTYPES[resolve_precision("auto", device)])
    codes, tokens = zip(*whisper.vocabulary.languages.items(), strict=True)
    for corpus in options.data.split(","):
        manifest = build_manifest(DataSettings(data=[corpus]))
        test = manifest.get_split("test")
        # A corpus with few test clips is used whole, so it must not have been trained on.
        clips = make_clips((test if len(test) >= _MAX_CLIPS else manifest.clips)[:_MAX_CLIPS])
        rows = (_compute_first_probabilities(whisper, clip.load_audio()) for clip in clips)
        count = sum(codes[row[list(tokens)].argmax()] == manifest.language for row in rows)
        print(f"  {manifest.language}: {count} of {len(clips)} detected", flush=True)
    files = sorted(Path(options.noise).glob("*.opus")) if options.noise else []
    rows = (_compute_first_probabilities(whisper, load_audio(str(file))) for file in files)
    if values := [row[whisper.vocabulary.no_speech_token].item() for row in rows]:
        print(f"  mean no-speech probability: {np.mean(values):.3f} on {len(values)} clips")
