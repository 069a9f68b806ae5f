"""A new run's default method: what trains, with which augmentation."""

from collections.abc import Callable, Iterable
from typing import Any

from ray_asr.common.console import format_size, log_info
from ray_asr.config.train import LEGACY_DEFAULTS, TrainSettings
from ray_asr.training.setup.encoder_layers import count_affordable_layers
from ray_asr.training.setup.hardware import DeviceMemory
from ray_asr.training.setup.hyperparameters import RunLength
from ray_asr.training.setup.probe import ErrorRates

type MemoryReader = Callable[[TrainSettings], DeviceMemory]

# A resumed run keeps these unless they are passed again.
CHOSEN_SETTINGS = (
    "augment",
    "encoder_lr_scale",
    "keep_detection",
    "learn_label_style",
    "prompt_share",
    "timeline",
)

# docs/recipes.md gives the measurements.
_WEAK_ERROR_RATE = 0.25
_MIN_ENCODER_CORPUS_SEC = 20 * 60
_MIN_AUGMENTED_EPOCHS = 1.5
_TIMELINE_PROMPT_SHARE = 0.2
_ENCODER_LR_SCALE = 0.4  # at the full rate, the encoder degrades language detection


def resolve_retention(settings: TrainSettings) -> TrainSettings:
    """Randomly initialized layers leave no ability to keep."""
    if not (settings.from_scratch or settings.reinit):
        return settings
    return settings.model_copy(update={"keep_detection": False, "learn_label_style": True})


def apply_legacy_defaults(settings: TrainSettings, stored_names: Iterable[str]) -> TrainSettings:
    """Train as a run whose stored settings have only `stored_names` does."""
    unset = LEGACY_DEFAULTS.keys() - settings.model_fields_set - set(stored_names)
    return settings.model_copy(update={name: LEGACY_DEFAULTS[name] for name in unset})


def _choose_encoder_layers(settings: TrainSettings, model: Any, get_memory: MemoryReader) -> int:
    # Training the lower half too raised the WER, and damaged language detection.
    count, memory = model.config.encoder_layers // 2, get_memory(settings)
    affordable_count = count_affordable_layers(model, settings, memory)
    if affordable_count < count:
        log_info(
            f"The device's {format_size(memory.total_bytes)} of memory fits training only "
            f"{affordable_count} encoder layers, not {count}. --encoder-layers overrides that."
        )
    return min(count, affordable_count)


def resolve_method(
    settings: TrainSettings,
    model: Any,
    length: RunLength,
    get_error_rates: Callable[[], ErrorRates],  # called only if a default needs them
    get_memory: MemoryReader,
    has_timeline: bool = False,
) -> TrainSettings:
    """A weak language needs new acoustic features. For a strong one, they only overfit."""
    passed, is_random = settings.model_fields_set, settings.from_scratch or settings.reinit
    update: dict[str, Any] = {}
    if has_timeline and "prompt_share" not in passed:
        update["prompt_share"] = _TIMELINE_PROMPT_SHARE
    layers = settings.requested_encoder_layers
    if layers is None:
        layers = 0
        has_enough_audio = length.epoch_sec >= _MIN_ENCODER_CORPUS_SEC
        if has_enough_audio and not is_random and get_error_rates().mean >= _WEAK_ERROR_RATE:
            layers = _choose_encoder_layers(settings, model, get_memory)
        if layers and "encoder_lr_scale" not in passed:
            update["encoder_lr_scale"] = _ENCODER_LR_SCALE
        if layers and length.epochs >= _MIN_AUGMENTED_EPOCHS and "augment" not in passed:
            update["augment"] = ["specaugment", "speed"]
    if layers != "all":
        update["encoder_layers"] = layers
    return settings.model_copy(update=update)
