"""Metrics of each clip's label, and the score that ranks the labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from ray_asr.data.clips import Clip, load_clips, make_clips
from ray_asr.inference.jobs import ProgressCallback, TranscriberLoader
from ray_asr.inference.transcriber import DecodeOptions, WindowRequest
from ray_asr.text.languages import get_output_language
from ray_asr.text.normalization import normalize_text

# A label is decoded for comparison only above this loss, which most correct labels are below.
_MIN_DECODED_LOSS = 1.2
_END_WEIGHT = 0.5  # of end-of-text's loss, which is high if the label is truncated
_MAX_TOKENS_PER_SEC = 30


@dataclass(frozen=True)
class ClipMetrics:
    hypothesis: str
    mismatch: float  # 0 if the label is the model's hypothesis
    language_loss: float  # −log of the detection probability of the clip's language


type BatchMetrics = tuple[dict[str, ClipMetrics], dict[str, str]]  # by key; read errors by path


def _compute_mismatch(
    texts: list[str], language: str, loss: float, hypothesis_loss: float
) -> float:
    """Discounted where the model is unsure of its own hypothesis, as for unclear speech."""
    label, hypothesis = (normalize_text(text, language) for text in texts)
    length_error = abs(math.log((len(label) + 3) / (len(hypothesis) + 3)))
    distance = Levenshtein.normalized_distance(label, hypothesis) + length_error / 3
    return (distance + max(loss - hypothesis_loss, 0) / 10) * math.exp(-2 * hypothesis_loss)


def _compute_batch_metrics(
    transcriber: Any, audios: dict[Clip, np.ndarray]
) -> Iterator[ClipMetrics]:
    from ray_asr.inference.backends.pytorch import stack_windows
    from ray_asr.model.teacher_forcing import score_texts

    vocabulary, clips = transcriber.vocabulary, list(audios)
    encoded = transcriber.encode_audios(list(audios.values()), trim=True)
    prefixes = [vocabulary.build_prefix(clip.language, transcriber.task) for clip in clips]
    texts = [
        ids[: vocabulary.max_text_tokens] for ids in vocabulary.encode([c.text for c in clips])
    ]
    forced = score_texts(transcriber.model, stack_windows(encoded), prefixes, texts)
    losses = [-fmean(x.log_probabilities) - _END_WEIGHT * x.log_probabilities[-1] for x in forced]
    requests = {
        clip: WindowRequest(
            window, clip.language, 16 + int(_MAX_TOKENS_PER_SEC * clip.duration_sec)
        )
        for clip, window, loss in zip(clips, encoded, losses, strict=True)
        if loss > _MIN_DECODED_LOSS
    }
    options = DecodeOptions(stops_loops=True)
    hypotheses = transcriber.decode_windows(list(requests.values()), options) if requests else []
    decoded, codes = dict(zip(requests, hypotheses, strict=True)), list(vocabulary.languages)
    for clip, row, loss in zip(clips, forced, losses, strict=True):
        text, mismatch = vocabulary.decode(row.predictions), loss / 20
        if hypothesis := decoded.get(clip):
            text, hypothesis_loss = hypothesis.text, -fmean(hypothesis.log_probabilities or [0])
            hypothesis_loss = max(
                hypothesis_loss, hypothesis.hit_token_limit * 0.5
            )  # a loop is not confidence
            language = get_output_language(clip.language, transcriber.task)
            mismatch += _compute_mismatch([clip.text, text], language, loss, hypothesis_loss)
        scores = row.first_logits[list(vocabulary.languages.values())].log_softmax(0)
        yield ClipMetrics(
            text, mismatch, -float(scores[codes.index(clip.language)]) if codes else 0
        )


def compute_clip_metrics(
    load_transcriber: TranscriberLoader, batches: Sequence[pa.Table], advance: ProgressCallback
) -> Iterator[BatchMetrics]:
    """Each of `batches` has a `key` column."""
    transcriber = load_transcriber()
    for batch in batches:
        keys = dict(zip(make_clips(batch), batch["key"].to_pylist(), strict=True))
        audios, unreadable = load_clips(list(keys))
        metrics = _compute_batch_metrics(transcriber, audios) if audios else ()
        yield dict(zip(map(keys.__getitem__, audios), metrics, strict=True)), unreadable
        advance(batch["duration"].to_numpy().sum())


def compute_scores(metrics: Sequence[ClipMetrics], languages: np.ndarray) -> np.ndarray:
    """A language loss counts where it exceeds those of nearly all clips of that language."""
    scores = np.array([item.mismatch for item in metrics])
    losses = np.array([item.language_loss for item in metrics])
    for mask in (languages == language for language in set(languages)):
        median, high = np.quantile(losses[mask], [0.5, 0.85])
        scores[mask] += np.clip((losses[mask] - high) / (1 + high - median) / 10, 0, 1)
    return scores
