"""The best trained checkpoint against the base model: overall, by group and by clip."""

from dataclasses import dataclass

import jiwer

from ray_asr.metrics.edits import Edits, count_edits
from ray_asr.metrics.groups import compute_group_scores
from ray_asr.metrics.pooling import weight_scores
from ray_asr.metrics.scores import Scores, compute_bootstrap_interval, compute_paired_difference
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.scored_clips import ScoredClip, read_scored_clips
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.text.languages import get_output_language
from ray_asr.text.normalization import normalize_text

WORST_CLIP_COUNT = 10


@dataclass(frozen=True)
class Span:
    """A chunk of an alignment. `reference` equals `hypothesis` if the chunk has no errors."""

    reference: str
    hypothesis: str


@dataclass(frozen=True)
class WorstClip:
    clip: ScoredClip
    error_count: int
    reference_length: int
    spans: list[Span]
    base_hypothesis: str | None


@dataclass(frozen=True)
class Comparison:
    result: ValidationResult  # the base model's, until a trained checkpoint is validated
    interval: tuple[float, float]
    difference: tuple[float, float, float] | None  # `result` minus base, and its 95% CI
    groups: dict[str, dict[str, Scores]]
    base_groups: dict[str, dict[str, Scores]]
    edits: Edits
    worst: list[WorstClip]  # if `result` has no errors, the base model's worst clips


def align_texts(reference: str, hypothesis: str, by_character: bool) -> list[Span]:
    if by_character:
        reference, hypothesis = (" ".join("".join(t.split())) for t in (reference, hypothesis))
    output, separator = jiwer.process_words(reference, hypothesis), "" if by_character else " "
    return [
        Span(
            separator.join(output.references[0][chunk.ref_start_idx : chunk.ref_end_idx]),
            separator.join(output.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]),
        )
        for chunk in output.alignments[0]
    ]


def _get_errors_and_length(clip: ScoredClip, metric: str) -> tuple[int, int]:
    score = clip.score
    return (score.word_errors, score.words) if metric == "wer" else (score.char_errors, score.chars)


def _rank_by_errors(clips: dict[int, ScoredClip], metric: str) -> list[int]:
    """The indices of the clips with errors: most errors first, then shortest reference first."""
    counts = {index: _get_errors_and_length(clip, metric) for index, clip in clips.items()}
    indices = [index for index, (error_count, _) in counts.items() if error_count]
    return sorted(indices, key=lambda index: (-counts[index][0], counts[index][1]))


def _make_worst_clip(
    clip: ScoredClip, base: ScoredClip | None, metric: str, normalizer: str, task: str
) -> WorstClip:
    language = get_output_language(clip.row["language"], task)
    reference = normalize_text(clip.row["text"], language, normalizer)
    hypothesis = normalize_text(clip.hypothesis, language, normalizer)
    spans = align_texts(reference, hypothesis, by_character=metric == "cer")
    counts = _get_errors_and_length(clip, metric)
    return WorstClip(clip, *counts, spans, base.hypothesis if base else None)


def compare_validations(
    run: RunDirectory,
    result: ValidationResult,
    base: ValidationResult | None,
    metric: str,
    normalizer: str,
    task: str = "transcribe",
) -> Comparison | None:
    """None if the run directory no longer contains the clips of `result`."""
    try:
        clips = read_scored_clips(run, result)
        base_clips = read_scored_clips(run, base) if base and base != result else {}
    except OSError, ValueError:
        return None
    clips = {index: clip for index, clip in clips.items() if clip.row["weight"]}
    if not clips:
        return None
    paired = [index for index in clips if index in base_clips]
    scores, base_scores = ([side[index].score for index in paired] for side in (clips, base_clips))
    rows = [clips[index].row for index in paired]
    all_scores = [clip.score for clip in clips.values()]
    pooled = weight_scores([clip.row for clip in clips.values()], all_scores)
    pooled_pair = weight_scores(rows, scores), weight_scores(rows, base_scores)
    ranked = _rank_by_errors(clips, metric)
    ranked = ranked or [index for index in _rank_by_errors(base_clips, metric) if index in clips]
    worst = ranked[:WORST_CLIP_COUNT]
    texts = (
        (clip.row["text"], clip.hypothesis, get_output_language(clip.row["language"], task))
        for clip in clips.values()
    )
    return Comparison(
        result=result,
        interval=compute_bootstrap_interval(pooled, metric),
        difference=compute_paired_difference(*pooled_pair, metric) if paired else None,
        groups=compute_group_scores(rows, scores)
        or compute_group_scores([clip.row for clip in clips.values()], all_scores),
        base_groups=compute_group_scores(rows, base_scores),
        edits=count_edits(texts, metric, normalizer),
        worst=[
            _make_worst_clip(clips[i], base_clips.get(i), metric, normalizer, task) for i in worst
        ],
    )
