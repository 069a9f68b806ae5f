"""Scores by corpus and language, and by accent, gender, age and duration."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ray_asr.metrics.scores import ClipScore, Scores, aggregate_scores

NOT_GIVEN = "(not given)"
SOURCE_ATTRIBUTES = ("corpus", "language")
_BIN_EDGES_SEC = [3, 5, 8, 15]
_DURATION_LABELS = [
    f"under {_BIN_EDGES_SEC[0]} s",
    *(f"{low} to {high} s" for low, high in pairwise(_BIN_EDGES_SEC)),
    f"{_BIN_EDGES_SEC[-1]} s or more",
]


def group_by_source(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, list[int]]]:
    """Row indices by `corpus` and by `language`, then by name. Omits an attribute with one name.

    A language that has ranked clips excludes its monitored ones, whose `weight` is 0.
    """
    groups: dict[str, dict[str, list[int]]] = {name: {} for name in SOURCE_ATTRIBUTES}
    ranked_languages = {row["language"] for row in rows if row.get("weight", 1)}
    for index, row in enumerate(rows):
        groups["corpus"].setdefault(row["corpus"], []).append(index)
        if row.get("weight", 1) or row["language"] not in ranked_languages:
            groups["language"].setdefault(row["language"], []).append(index)
    return {attribute: indices for attribute, indices in groups.items() if len(indices) > 1}


def compute_source_scores(
    rows: Sequence[Mapping[str, Any]], scores: Sequence[ClipScore]
) -> dict[str, dict[str, Scores]]:
    """The scores of each group of `group_by_source`. `rows` has one row per score."""
    return {
        attribute: {
            name: aggregate_scores([scores[index] for index in indices])
            for name, indices in groups.items()
        }
        for attribute, groups in group_by_source(rows).items()
    }


def compute_group_scores(
    rows: Sequence[Mapping[str, Any]], scores: Sequence[ClipScore]
) -> dict[str, dict[str, Scores]]:
    """Scores by attribute, then by label: largest group first, but durations in ascending order.

    `rows` has one manifest row per score. An attribute that no clip has is omitted.
    """
    group_scores = {}
    for attribute in ("accent", "gender", "age", "duration"):
        groups = defaultdict(list)
        for row, score in zip(rows, scores, strict=True):
            groups[_get_label(row, attribute)].append(score)
        labels = sorted(groups, key=lambda label: (label == NOT_GIVEN, -len(groups[label]), label))
        if attribute == "duration":
            labels.sort(key=_DURATION_LABELS.index)
        if set(labels) - {NOT_GIVEN}:
            group_scores[attribute] = {label: aggregate_scores(groups[label]) for label in labels}
    return group_scores


def _get_label(row: Mapping[str, Any], attribute: str) -> str:
    if attribute == "duration":
        return _DURATION_LABELS[bisect_right(_BIN_EDGES_SEC, row[attribute])]
    return (row.get(attribute) or "").strip() or NOT_GIVEN
