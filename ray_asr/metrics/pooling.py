"""The pooled scores that rank checkpoints, when validation clips have weights.

A clip's `weight` is the number of dev clips that it represents, or 0 if it is only monitored. Its
`share` is that of its corpus in the pooled scores. Without shares, all clips form one corpus.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ray_asr.metrics.scores import ClipScore, Scores, aggregate_scores, get_main_metric

type Rows = Sequence[Mapping[str, Any]]

_COUNT_FIELDS = [
    (f"{prefix}{unit}_errors", f"{prefix}{unit}s")
    for prefix in ("", "raw_")
    for unit in ("word", "char")
]
_DIGITS = 12  # rounding errors must not break a tie


def get_pooled_metric(languages: Iterable[str], task: str) -> str:
    """CER if any output is written without spaces, since WER can't score that language."""
    return "cer" if task == "transcribe" and "cer" in map(get_main_metric, languages) else "wer"


def _select_ranked(rows: Rows, scores: Sequence[ClipScore]) -> tuple[Rows, list[ClipScore]]:
    pairs = [pair for pair in zip(rows, scores, strict=True) if pair[0]["weight"]]
    return [row for row, _ in pairs], [score for _, score in pairs]


def _is_uniform(rows: Rows) -> bool:
    return len({(row["weight"], row["share"] and row["corpus"]) for row in rows}) <= 1


def _compute_factors(rows: Rows, lengths: Sequence[int]) -> np.ndarray:
    """Scale the clips so that each corpus has its share of the total length, which is unchanged."""
    totals: dict[str | None, float] = defaultdict(float)
    for row, length in zip(rows, lengths, strict=True):
        totals[row["share"] and row["corpus"]] += row["weight"] * length
    factors = np.array(
        [r["weight"] * (r["share"] or 1) / (totals[r["share"] and r["corpus"]] or 1) for r in rows]
    )
    return factors * (sum(lengths) or 1) / (factors @ lengths or 1)


def weight_scores(rows: Rows, scores: Sequence[ClipScore]) -> list[ClipScore]:
    """Return the ranked clips' scores, with counts that aggregate to the pooled error rates."""
    rows, scores = _select_ranked(rows, scores)
    if _is_uniform(rows):
        return scores
    scaled: list[dict[str, Any]] = [{} for _ in scores]
    for names in _COUNT_FIELDS:
        factors = _compute_factors(rows, [getattr(score, names[1]) for score in scores])
        for counts, score, factor in zip(scaled, scores, factors.tolist(), strict=True):
            counts |= {name: factor * getattr(score, name) for name in names}
    return [replace(score, **counts) for score, counts in zip(scores, scaled, strict=True)]


def pool_scores(rows: Rows, scores: Sequence[ClipScore]) -> Scores:
    """Each rate is the mean of the corpora's rates, weighted by their shares."""
    rows, scores = _select_ranked(rows, scores)
    pooled = aggregate_scores(weight_scores(rows, scores))
    if _is_uniform(rows):
        return pooled
    factors = _compute_factors(rows, [1] * len(rows))
    loop_rate = float(np.average([score.looped for score in scores], weights=factors))
    rates: dict[str, Any] = asdict(pooled) | {"loop_rate": loop_rate}
    return Scores(**{name: round(value, _DIGITS) for name, value in rates.items()})
