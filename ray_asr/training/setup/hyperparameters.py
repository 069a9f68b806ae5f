"""Default batch size, step count, intervals and learning rates for a dataset and a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ray_asr.config.train import TrainSettings
from ray_asr.data.sampler import compute_epoch_sec, count_epoch_batches
from ray_asr.training.job import Hyperparameters
from ray_asr.training.setup.probe import ErrorRates

# Each pair is for a low and for a high token error rate. docs/training.md gives the measurements.
_ERROR_RATES = 0.18, 0.36
_LR_MUON = 2.3e-4, 1.3e-3
_EPOCHS = 1.25, 4
# A small corpus gets more epochs, up to this factor, so that the run has enough steps.
_MIN_STEPS, _MAX_STEPS, _MAX_EXTENSION = 60, 5000, 2
# Turbo-Muon's learning rate is constant from whisper-tiny to whisper-base, then falls as 1 / width.
_TINY_WIDTH, _BASE_WIDTH = 384, 512
_BASE_LR_ADAMW = 1e-5  # at the low token error rate
_MAX_ERROR_RATE = 0.5
_ADAMW_ONLY_FACTOR = 2
_LORA_FACTOR = 10


def _interpolate_pair(pair: tuple[float, float], error_rate: float) -> float:
    """A power law through both values of `pair`, constant outside `_ERROR_RATES`."""
    log_error_rate = math.log(max(error_rate, _ERROR_RATES[0]))
    return math.exp(np.interp(log_error_rate, np.log(_ERROR_RATES), np.log(pair)))


def compute_default_learning_rates(
    width: int, error_rate: float, optimizer: str, uses_lora: bool
) -> tuple[float, float]:
    """Turbo-Muon's and AdamW's: higher for a narrow model, and for a high token `error_rate`.

    The learning rate that a poorly known language needs degrades a well-known one. AdamW is the
    more sensitive: its updates to the token embedding suppress every word that the dataset lacks.
    """
    muon = _interpolate_pair(_LR_MUON, error_rate) * min(_BASE_WIDTH / width, 1)
    error_ratio = np.clip(error_rate, _ERROR_RATES[0], _MAX_ERROR_RATE) / _ERROR_RATES[0]
    adamw = _BASE_LR_ADAMW * error_ratio**3 * _TINY_WIDTH / width
    scale = _LORA_FACTOR if uses_lora else 1
    if optimizer == "adamw":
        adamw *= _ADAMW_ONLY_FACTOR
    return float(f"{scale * muon:.2g}"), float(f"{scale * adamw:.2g}")


@dataclass(frozen=True)
class RunLength:
    batch_seconds: float
    max_steps: int
    steps: int  # from the start of the schedule
    epochs: float
    epoch_sec: float


def resolve_length(
    settings: TrainSettings,
    clips: pa.Table,
    get_error_rates: Callable[[], ErrorRates],  # called only if a default needs them
    first_step: int = 0,
) -> RunLength:
    epoch_sec = compute_epoch_sec(clips)
    step_sec = min(max(60 * round(epoch_sec / 100 / 60), 60), 480)
    batch_seconds = settings.batch_seconds or max(step_sec / settings.grad_accum_steps, 1)
    epoch_steps = count_epoch_batches(clips, batch_seconds * settings.grad_accum_steps)
    steps = math.ceil((settings.max_epochs or 0) * epoch_steps)
    if not (settings.max_steps or steps):
        # The lower the token error rate, the sooner the model overfits.
        steps = round(_interpolate_pair(_EPOCHS, get_error_rates().mean) * epoch_steps)
        steps = min(max(steps, min(_MAX_EXTENSION * steps, _MIN_STEPS)), _MAX_STEPS)
    max_steps = settings.max_steps or first_step + steps
    steps = max(max_steps - first_step, 1)
    return RunLength(batch_seconds, max_steps, steps, steps / epoch_steps, epoch_sec)


def resolve_hyperparameters(
    settings: TrainSettings,
    length: RunLength,
    width: int,
    get_error_rates: Callable[[], ErrorRates],  # called only if a default needs them
) -> Hyperparameters:
    steps = length.steps
    interval = 50 * round(steps / 8 / 50) if steps > 400 else 10 * round(steps / 8 / 10)
    val_every = settings.val_every or min(max(interval, 20), 250)
    lr_muon, lr_adamw, warmup_steps = settings.lr_muon, settings.lr_adamw, settings.warmup_steps
    if lr_muon is None or lr_adamw is None:
        optimizer, uses_lora, rates = (
            settings.optimizer,
            bool(settings.lora_rank),
            get_error_rates(),
        )
        # In a mix, the learning rate that the weak language needs would damage the strong one.
        defaults = compute_default_learning_rates(width, rates.lowest, optimizer, uses_lora)
        lr_muon = defaults[0] if lr_muon is None else lr_muon
        lr_adamw = defaults[1] if lr_adamw is None else lr_adamw
    warmup_steps = min(steps // 10, 500) if warmup_steps is None else warmup_steps
    rolling_every = settings.rolling_every or min(val_every, 50)
    return Hyperparameters(
        length.batch_seconds,
        length.max_steps,
        warmup_steps,
        lr_muon,
        lr_adamw,
        val_every,
        rolling_every,
    )
