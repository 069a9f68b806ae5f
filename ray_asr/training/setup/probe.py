"""Measures the initial token error rate, which sets the defaults of a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ray_asr.audio.features import WindowFeatures
from ray_asr.common.console import log_info
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.clips import Clip
from ray_asr.data.mixing import compute_language_shares
from ray_asr.data.packing import PackingConfig, make_batch
from ray_asr.data.sampler import DurationBatchSampler
from ray_asr.model.devices import autocast, resolve_precision
from ray_asr.model.forward import compute_logits, encode_windows
from ray_asr.model.loss import TrainingLoss
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.training.step import split_micro_batches

_SAMPLE_SEC, _MIN_LANGUAGE_SEC = 120, 60
_SAMPLE_SEED = 2**31  # no run uses it, so a briefly fine-tuned model has not just seen the sample
_MAX_FRAMES = 1500  # per micro-batch
_MAX_LANGUAGES = 6
_MIN_LANGUAGE_SHARE = 0.02


@dataclass(frozen=True)
class ErrorRates:
    mean: float  # weighted by each language's share of the audio
    lowest: float  # of the language that the model knows best


@dataclass(frozen=True)
class ProbeInput:
    samples: dict[str, list[Clip]]  # by language
    calibration: list[WindowFeatures]
    packing: PackingConfig


@torch.no_grad()
def measure_error_rates(model: Any, probe: ProbeInput) -> dict[str, float]:
    """By language, the fraction of text tokens that the model mispredicts with teacher forcing."""
    vocabulary, rates = probe.packing.vocabulary, {}
    loss = TrainingLoss(vocabulary, model.config.vocab_size, model.device)
    with autocast(model.device, resolve_precision("auto", model.device)):
        cache = build_padding_cache(model, probe.calibration)
        for language, sample in probe.samples.items():
            windows, error_count, token_count = make_batch(sample, probe.packing, 0).windows, 0, 0
            for batch in split_micro_batches(windows, _MAX_FRAMES):
                labels = [window.label for window in batch]
                encoded = encode_windows(model, [window.features for window in batch], cache)
                logits, targets = compute_logits(model, encoded, labels)
                is_wrong = loss.ignore_missing_styles(logits, labels).argmax(-1) != targets
                is_text = targets <= vocabulary.end_token
                error_count += int(is_wrong[is_text].sum())
                token_count += int(is_text.sum())
            rates[language] = error_count / max(token_count, 1)
    return rates


def probe_corpus(
    clips: pa.Table, packing: PackingConfig, run_probe: Callable[[ProbeInput], dict[str, float]]
) -> ErrorRates:
    """`run_probe` calls `measure_error_rates` on a suitable device."""
    shares = list(compute_language_shares(clips).items())[:_MAX_LANGUAGES]
    shares = shares[:1] + [pair for pair in shares[1:] if pair[1] >= _MIN_LANGUAGE_SHARE]
    sample_sec, samples = max(_SAMPLE_SEC / len(shares), _MIN_LANGUAGE_SEC), {}
    for language, _ in shares:
        table = clips.filter(pc.field("language") == language) if shares[1:] else clips
        samples[language] = DurationBatchSampler(table, sample_sec, _SAMPLE_SEED).get_batch(0)
    calibration = load_calibration_windows(clips, packing.filters, 1)
    # The sample ignores the batch settings, so that changing them changes no other default.
    rates = run_probe(ProbeInput(samples, calibration, replace(packing, seed=0, packed_share=0)))
    listed = ", ".join(f"{rate:.0%} in {language}" for language, rate in rates.items())
    log_info(f"Initial token error rate on a sample: {listed}. It sets the defaults.")
    mean = sum(rates[language] * share for language, share in shares) / sum(dict(shares).values())
    return ErrorRates(mean, min(rates.values()))
