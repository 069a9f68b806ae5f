"""Word and character error rates, the loop rate and bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import jiwer
import numpy as np

from ray_asr.common.records import Key
from ray_asr.metrics.loops import has_repetition_loop
from ray_asr.text.languages import UNSPACED_LANGUAGES, get_output_language
from ray_asr.text.normalization import normalize_text

SCORING_VERSION = 2  # increment it when a stored hypothesis would get another score
_RESAMPLE_COUNT = 2000

# The ClipScore fields with each metric's numerator and denominator.
_FIELDS = {
    "wer": ("word_errors", "words"),
    "cer": ("char_errors", "chars"),
    "wer_raw": ("raw_word_errors", "raw_words"),
    "cer_raw": ("raw_char_errors", "raw_chars"),
}


@dataclass(frozen=True)
class ClipScore:
    """One clip's edit counts and reference lengths, on normalized text and on raw text."""

    word_errors: Annotated[int, Key("word_errors")]
    words: Annotated[int, Key("words")]
    char_errors: Annotated[int, Key("char_errors")]
    chars: Annotated[int, Key("chars")]
    raw_word_errors: Annotated[int, Key("raw_word_errors")]
    raw_words: Annotated[int, Key("raw_words")]
    raw_char_errors: Annotated[int, Key("raw_char_errors")]
    raw_chars: Annotated[int, Key("raw_chars")]
    looped: Annotated[bool, Key("looped")]


@dataclass(frozen=True)
class Scores:
    """Total errors divided by total reference length. Insertions can raise a rate above 1."""

    clips: int
    wer: float
    cer: float
    wer_raw: float
    cer_raw: float
    loop_rate: float


def get_main_metric(language: str, task: str = "transcribe") -> Literal["wer", "cer"]:
    """The metric that ranks models: CER if the output has no spaces between words."""
    return "cer" if get_output_language(language, task) in UNSPACED_LANGUAGES else "wer"


def _count_edits(alignment: jiwer.WordOutput | jiwer.CharacterOutput) -> int:
    return alignment.substitutions + alignment.deletions + alignment.insertions


def select_scored_characters(text: str, language: str) -> str:
    """Spaces do not count towards the CER of a language that is written without them."""
    return text.replace(" ", "") if language in UNSPACED_LANGUAGES else text


def _count_errors(texts: list[str], language: str, normalizer: str) -> tuple[int, int, int, int]:
    """Word errors, words, character errors and characters. `texts` is [reference, hypothesis]."""
    reference, hypothesis = (normalize_text(text, language, normalizer) for text in texts)
    word_errors = _count_edits(jiwer.process_words(reference, hypothesis))
    word_count = len(reference.split())
    reference, hypothesis = (select_scored_characters(x, language) for x in (reference, hypothesis))
    char_errors = _count_edits(jiwer.process_characters(reference, hypothesis))
    return word_errors, word_count, char_errors, len(reference)


def score_clips(
    references: Sequence[str],
    hypotheses: Sequence[str],
    languages: Sequence[str],
    normalizer: str = "default",
    hit_token_limit: Sequence[bool] | None = None,
) -> list[ClipScore]:
    """Score each clip by the rules of its text's language, which for a translation is English.

    `hit_token_limit` marks hypotheses that stopped before end-of-text.
    """
    flags, scores = [False] * len(references) if hit_token_limit is None else hit_token_limit, []
    for *texts, language, truncated in zip(references, hypotheses, languages, flags, strict=True):
        looped = bool(truncated) or has_repetition_loop(texts[0], texts[1], language)
        counts = _count_errors(texts, language, normalizer) + _count_errors(texts, language, "none")
        scores.append(ClipScore(*counts, looped))
    return scores


def _collect_counts(clip_scores: Sequence[ClipScore], metric: str) -> np.ndarray:
    """[2, clips]: error counts and reference lengths."""
    return np.array([[getattr(clip, name) for clip in clip_scores] for name in _FIELDS[metric]])


def _compute_rate(counts: np.ndarray) -> float:
    errors, length = counts.sum(axis=1)
    # If all references are empty, each insertion adds 1 to the rate.
    return float(errors / max(length, 1))


def aggregate_scores(clip_scores: Sequence[ClipScore]) -> Scores:
    rates = {metric: _compute_rate(_collect_counts(clip_scores, metric)) for metric in _FIELDS}
    loop_count = sum(clip.looped for clip in clip_scores)
    return Scores(len(clip_scores), **rates, loop_rate=loop_count / max(len(clip_scores), 1))


def _bootstrap_counts(counts: np.ndarray) -> tuple[float, float]:
    rng, size = np.random.default_rng(0), counts.shape[1]
    resamples = (counts[:, rng.integers(size, size=size)] for _ in range(_RESAMPLE_COUNT))
    low, high = np.percentile([_compute_rate(resample) for resample in resamples], [2.5, 97.5])
    return float(low), float(high)


def compute_bootstrap_interval(
    clip_scores: Sequence[ClipScore], metric: str = "wer"
) -> tuple[float, float]:
    """The 95% confidence interval of `metric`, from resampling the clips."""
    return _bootstrap_counts(_collect_counts(clip_scores, metric))


def compute_paired_difference(
    a: Sequence[ClipScore], b: Sequence[ClipScore], metric: str = "wer"
) -> tuple[float, float, float]:
    """`metric` of `a` minus that of `b` on the same clips, and its 95% confidence interval."""
    counts, other_counts = _collect_counts(a, metric), _collect_counts(b, metric)
    if not np.array_equal(counts[1], other_counts[1]):
        raise ValueError("A paired difference needs scores of the same clips in the same order.")
    counts[0] -= other_counts[0]
    return _compute_rate(counts), *_bootstrap_counts(counts)


def describe_difference(low: float, high: float) -> str:
    """The verdict on a difference of error rates with this confidence interval."""
    return "better" if high < 0 else "worse" if low > 0 else "no clear change"
