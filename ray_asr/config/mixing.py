"""Settings of a run on several corpora: their weights, and extra validation sets."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat

from ray_asr.config.base import ACCEPTS_SINGLE, SettingsGroup, ensure_list
from ray_asr.config.data import resolve_source

_NAMED_SOURCE = re.compile(r"\w[\w.-]*=.+", re.DOTALL)


def _convert_mapping(value: Any) -> Any:
    """Accept `{NAME: VALUE}` from YAML and Python."""
    if not isinstance(value, Mapping):
        return ensure_list(value)
    return [
        f"{name}={os.fspath(item) if isinstance(item, os.PathLike) else item}"
        for name, item in value.items()
    ]


def _parse_pairs(entries: Sequence[str]) -> dict[str, str]:
    pairs = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    if len(pairs) < len(entries):
        raise ValueError("a NAME is repeated")
    return pairs


def _check_val_data(entries: list[str]) -> list[str]:
    if not all(map(_NAMED_SOURCE.fullmatch, entries)):
        raise ValueError("expected NAME=PATH, with a NAME of letters, digits, '_', '-' and '.'")
    _parse_pairs(entries)
    return entries


def _check_rank_by(entries: list[str]) -> list[str]:
    weights = _parse_pairs(entries).values()
    with suppress(ValueError):
        if all(0 < float(weight or 1) < math.inf for weight in weights):
            return entries
    raise ValueError("expected NAME, or NAME=WEIGHT with a positive WEIGHT")


_ACCEPTS_MAPPING = BeforeValidator(_convert_mapping)


class MixingSettings(SettingsGroup):
    """Several corpora"""

    data_weight: Annotated[list[NonNegativeFloat], ACCEPTS_SINGLE] = []
    """A corpus's share of the training audio: one for each --data, in order. The weights are
    normalized. Default: proportional to each corpus's duration."""
    val_data: Annotated[list[str], _ACCEPTS_MAPPING, AfterValidator(_check_val_data)] = []
    """NAME=PATH: a corpus that each validation also scores, and that is never trained on. It ranks
    checkpoints only if --rank-by names it. May be repeated."""
    rank_by: Annotated[list[str], _ACCEPTS_MAPPING, AfterValidator(_check_rank_by)] = []
    """NAME or NAME=WEIGHT of a --data or --val-data corpus whose error rate ranks checkpoints. May
    be repeated. Default: every --data, weighted by --data-weight."""

    @property
    def val_sources(self) -> dict[str, str]:
        return _parse_pairs(self.val_data)

    @property
    def rank_weights(self) -> dict[str, float]:
        return {name: float(weight or 1) for name, weight in _parse_pairs(self.rank_by).items()}

    def replace_val_sources(self, sources: Sequence[str]) -> Self:
        pairs = zip(self.val_sources, sources, strict=True)
        return self.model_copy(update={"val_data": [f"{name}={path}" for name, path in pairs]})

    def resolve_val_paths(self) -> Self:
        sources = [resolve_source(source) for source in self.val_sources.values()]
        return self.replace_val_sources(sources) if sources else self
