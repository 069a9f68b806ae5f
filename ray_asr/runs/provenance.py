"""A run's base model and corpus, and the settings that must not change when it resumes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import xxhash

from ray_asr.common.records import Key
from ray_asr.config.base import format_flag

# Changing these would invalidate the stored weights and optimizer state.
_INIT_SETTINGS = ("reinit", "from_scratch", "lora_rank")
_LOSS_SETTINGS = ("task", "keep_detection", "learn_label_style")
FIXED_FOR_WEIGHTS = ("optimizer", "freeze", *_LOSS_SETTINGS, *_INIT_SETTINGS)
# Changing these would make earlier and later validation results incomparable.
FIXED_FOR_SCORES = ("val_samples", "normalizer", "rank_by", "timeline")
LEGACY_SPLIT_VERSION, SPLIT_VERSION = 1, 2


@dataclass(frozen=True)
class ValidationPlan:
    """How a run samples and pools its validation clips. The defaults are an earlier release's."""

    is_stratified: Annotated[bool, Key("stratified")] = False  # by corpus and language
    # Each ranked corpus's share of the pooled scores. If empty, the dev clips are one corpus.
    shares: Annotated[dict[str, float], Key("shares")] = field(default_factory=dict)
    metric: Annotated[str, Key("metric")] = ""  # if empty, that of the most frequent language


@dataclass(frozen=True)
class RunProvenance:
    model: Annotated[str, Key("model")]
    model_digest: Annotated[str, Key("model_digest")]  # empty for the original trainer's weights
    corpus: Annotated[dict[str, Any], Key("corpus")]  # the manifest's fingerprint
    language: Annotated[str, Key("language")]
    first_step: Annotated[int, Key("first_step")]  # of this run directory
    schedule_start: Annotated[int, Key("schedule_start")] = 0  # step 0 of the warmup and the epochs
    resumed_from: Annotated[str, Key("resumed_from")] = ""  # the name of the last applied --resume
    resumed_digest: Annotated[str, Key("resumed_digest")] = ""
    split_version: Annotated[int, Key("split_version")] = LEGACY_SPLIT_VERSION  # of the split rule
    validation: Annotated[ValidationPlan, Key("validation")] = field(default_factory=ValidationPlan)

    @property
    def language_names(self) -> str:
        """Every training language, such as `en, fa`. `language` is only the most frequent one."""
        return ", ".join(self.corpus["train languages"].split())

    @property
    def has_one_language(self) -> bool:
        return self.corpus["train languages"] == self.language


def compute_model_digest(model: Any) -> str:
    digest = xxhash.xxh3_128()
    for _, parameter in sorted(model.named_parameters()):
        digest.update(parameter.detach().contiguous().numpy())
    return digest.hexdigest()


def describe_corpus_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Compare two fingerprints. Changed counts are more informative, so they replace digests."""
    changed = [key for key in old if old[key] != new.get(key, old[key])]
    count_keys = [key for key in changed if key.endswith(("clips", "hours", "languages"))]
    count_changes = [f"{key} changed from {old[key]} to {new[key]}" for key in count_keys]
    return count_changes or [f"the {key} differ" for key in changed]


def describe_setting_changes(
    old: dict[str, Any], new: dict[str, Any], names: Iterable[str]
) -> Iterator[str]:
    for name in names:
        if old[name] != new[name]:
            yield f"{format_flag(name)} changed from {old[name]} to {new[name]}"
