"""Evaluation clips: loading, language assignment, sampling and token limits."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ray_asr.common.console import log_warning
from ray_asr.config.data import DataSettings
from ray_asr.config.evaluate import SampleSettings
from ray_asr.data import rows
from ray_asr.data.clips import Clip, make_clips
from ray_asr.data.evaluation_split import load_split
from ray_asr.data.seen_clips import count_seen_clips, format_seen_counts
from ray_asr.evaluation.training_runs import load_clip_lists
from ray_asr.inference.model import InferenceModel
from ray_asr.text.languages import check_languages_supported
from ray_asr.text.vocabulary import Vocabulary


def load_evaluation_split(
    settings: DataSettings,
    split: str,
    model: InferenceModel,
    baseline: InferenceModel | None = None,
    use_legacy_splits: bool = False,
    sample: SampleSettings | None = None,
) -> tuple[pa.Table, dict[str, int]]:
    """Return the clips, and the counts of those excluded because either model's run used them."""
    # Skip the vocabulary if possible, so that an invalid --data fails before any model download.
    vocabulary = model.vocabulary if settings.max_tokens else None
    sources = [candidate.source for candidate in (model, baseline) if candidate]
    clip_lists = load_clip_lists(sources, settings)
    # An export of release 0.1.0 names no run. It was trained on that release's splits.
    if (export := model.source.export) and export.is_legacy and not clip_lists:
        use_legacy_splits = True
    loaded = load_split(settings, split, vocabulary, clip_lists, use_legacy_splits, sample)
    if export and not (clip_lists or loaded.is_listed):
        log_warning(
            "The export's run was not found, so clips that it was trained on can't be left out. "
            "If a run trained on this corpus, pass that run as --baseline."
        )
    return resolve_languages(loaded.clips, settings, model), loaded.excluded_counts


def resolve_languages(clips: pa.Table, settings: DataSettings, model: InferenceModel) -> pa.Table:
    """Clips with a missing or unsupported language get the model's default language."""
    supported, default = model.languages, None if settings.language else model.language

    def resolve_language(code: str) -> str:
        # An English-only model's default applies only to clips without a language.
        use_default = code not in supported and (not code or len(supported) > 1)
        return default if default and use_default else code

    codes = rows.map_distinct(clips["language"], resolve_language)
    check_languages_supported(rows.count_values(codes), supported)
    return rows.set_column(clips, "language", codes)


def load_evaluation_clips(
    settings: DataSettings, split: str, model: InferenceModel, use_legacy_splits: bool = False
) -> pa.Table:
    """Warns if `split` is the one that `settings` scores, and has clips of the model's run."""
    clips = load_evaluation_split(settings, split, model, None, use_legacy_splits)[0]
    is_scored = isinstance(settings, SampleSettings) and settings.split == split
    if is_scored and (seen := format_seen_counts(count_seen_clips(clips))):
        log_warning(f"Not a test result: the {split} split has the run's own {seen}.")
    return clips


def sample_clips(clips: pa.Table, count: int | None, seed: int) -> tuple[pa.Table, pa.Table]:
    """`count` random clips in their original order, and the remaining clips shuffled."""
    order = np.random.default_rng(seed).permutation(len(clips))
    count = len(clips) if count is None else count
    return clips.take(np.sort(order[:count])), clips.take(order[count:])


def add_token_limits(clips: pa.Table, vocabulary: Vocabulary) -> pa.Table:
    """Computed over the full table, so that scores do not depend on how clips are sharded."""
    counts = [len(tokens) for tokens in vocabulary.encode(clips["text"].to_pylist())]
    clips = clips.append_column("token_count", pa.array(counts))
    # Each monitored corpus has its own token rate, so that it changes no other corpus's score.
    keys = np.full(len(clips), "", object)
    if "weight" in clips.column_names:
        keys = np.where(clips["weight"].to_numpy() > 0, "", clips["corpus"].to_numpy())
    token_limits = np.zeros(len(clips), np.int64)
    for mask in (keys == key for key in set(keys)):
        group = clips.filter(mask)
        group_counts = group["token_count"].to_pylist()
        token_limits[mask] = compute_token_limits(make_clips(group), group_counts)
    return clips.append_column("token_limit", pa.array(token_limits))


def compute_token_limits(clips: Sequence[Clip], token_counts: Sequence[int]) -> list[int]:
    """Twice each clip's expected token count, from its reference and the mean token rate."""
    tokens_per_sec = sum(token_counts) / sum(clip.duration_sec for clip in clips)
    return [
        16 + math.ceil(2 * max(count, tokens_per_sec * clip.duration_sec))
        for clip, count in zip(clips, token_counts, strict=True)
    ]
