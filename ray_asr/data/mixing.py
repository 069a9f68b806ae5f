"""Each corpus's share of the training audio, as the `corpus_weight` column of a job's clips."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.errors import UserError
from ray_asr.data.keys import encode_values
from ray_asr.data.rows import map_distinct

# The --data-weight of each clip's corpus. Without this column, all clips are sampled uniformly.
WEIGHT_COLUMN = "corpus_weight"


def normalize_weights(weights: Mapping[str, float]) -> dict[str, float]:
    largest = max(weights.values(), default=0) or 1  # the sum of large weights could overflow
    total = sum(weight / largest for weight in weights.values()) or 1
    return {name: weight / largest / total for name, weight in weights.items()}


def add_corpus_weights(clips: pa.Table, names: Sequence[str], weights: Sequence[float]) -> pa.Table:
    """`names` and `weights` have an element for each --data. Equal names add their weights."""
    if not weights:
        return clips
    totals = dict.fromkeys(pc.unique(clips["corpus"]).to_pylist(), 0.0)
    for name, weight in zip(names, weights, strict=True):
        if name in totals:
            totals[name] += weight
        elif weight:
            raise UserError(
                f"The corpus {name} has --data-weight {weight:g}, but no training clips. Set its "
                "weight to 0, or see why with `ray-asr inspect`."
            )
    if len(totals) == 1:
        return clips
    return clips.append_column(WEIGHT_COLUMN, map_distinct(clips["corpus"], totals.__getitem__))


def compute_corpus_shares(clips: pa.Table) -> dict[str, float]:
    """Return each corpus's fraction of the sampled audio, in the order of `clips`."""
    codes, names = encode_values(clips["corpus"])
    if WEIGHT_COLUMN in clips.column_names:
        weights = clips[WEIGHT_COLUMN].to_numpy()[np.unique(codes, return_index=True)[1]]
    else:
        weights = np.bincount(codes, clips["duration"].to_numpy())
    return normalize_weights(dict(zip(names.to_pylist(), weights.tolist(), strict=True)))


def compute_language_shares(clips: pa.Table) -> dict[str, float]:
    """Return each language's fraction of the sampled audio, largest first."""
    corpus_shares, shares = compute_corpus_shares(clips), defaultdict[str, float](float)
    groups = clips.group_by(["corpus", "language"]).aggregate([("duration", "sum")]).to_pylist()
    for group in groups:
        corpus_sec = sum(g["duration_sum"] for g in groups if g["corpus"] == group["corpus"])
        fraction = group["duration_sum"] / corpus_sec
        shares[group["language"]] += corpus_shares[group["corpus"]] * fraction
    return dict(sorted(shares.items(), key=lambda pair: (-pair[1], pair[0])))
