"""Summary statistics of a manifest."""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.audio.features import WINDOW_SEC
from ray_asr.data.manifest import Manifest
from ray_asr.data.non_speech import has_empty_text
from ray_asr.data.rows import SPLITS, TableSummary, count_values, is_in, is_in_split

_BIN_EDGES_SEC = [0, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30]
_PACKING_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class SplitStatistics:
    rows: int  # kept and dropped
    kept: int
    hours: float
    speakers: int
    dropped: dict[str, int]  # by reason


@dataclass(frozen=True)
class WindowFill:
    """The fraction of a 30 s window that is audio, for the train split."""

    padded: float
    packed: float
    clips_per_packed_window: float


@dataclass(frozen=True)
class CorpusStatistics:
    language: str | None
    tables: list[TableSummary]
    ignored_tables: dict[str, str]  # the reason for each
    split_rule: str
    splits: dict[str, SplitStatistics]
    non_speech: int  # the train clips with an empty text
    corpora: dict[str, int]  # these five count the kept clips of every split
    languages: dict[str, int]
    accents: dict[str, int]
    ages: dict[str, int]
    genders: dict[str, int]
    durations: dict[str, int]  # a histogram, by duration range
    overlap: dict[str, dict[str, int]]  # the speakers and sentences in both of two splits
    windows: WindowFill | None
    problem: str | None  # why training would reject the corpus


def _get_distinct(values: pa.ChunkedArray) -> pa.Array:
    distinct = pc.unique(values)
    return distinct.filter(pc.not_equal(distinct, ""))


def _count_shared(values: pa.ChunkedArray, held_out: pa.ChunkedArray) -> int:
    """Count the distinct values in both. Only `held_out`, the smaller one, becomes a hash set."""
    return len(_get_distinct(values.filter(is_in(values, held_out)))) if len(held_out) else 0


def _estimate_window_fill(durations: np.ndarray) -> WindowFill | None:
    if not len(durations):
        return None
    sample = np.random.default_rng(0).permutation(durations)[:_PACKING_SAMPLE_SIZE]
    window_count, free_sec = 0, 0.0
    for duration_sec in sample.tolist():
        if duration_sec > free_sec:
            window_count, free_sec = window_count + 1, WINDOW_SEC
        free_sec -= duration_sec
    packed = float(sample.sum() / window_count / WINDOW_SEC)
    return WindowFill(float(durations.mean() / WINDOW_SEC), packed, len(sample) / window_count)


def compute_statistics(manifest: Manifest, problem: str | None) -> CorpusStatistics:
    clips, splits, values = manifest.clips, {}, {}
    durations, sentences = clips["duration"].to_numpy(), pc.utf8_lower(clips["text"])
    speakers = pc.dictionary_encode(clips["speaker"])
    for name in SPLITS:
        mask = is_in_split(clips, name)
        reasons = manifest.dropped["reason"].filter(is_in_split(manifest.dropped, name))
        names = _get_distinct(pc.unique(speakers.filter(mask)).cast(pa.string()))
        values[name] = {"speakers": names, "sentences": sentences.filter(mask)}
        kept, hours = int(mask.sum()), float(durations[mask].sum() / 3600)
        dropped = count_values(reasons)
        splits[name] = SplitStatistics(kept + len(reasons), kept, hours, len(names), dropped)
    overlap = {
        f"{a} and {b}": {key: _count_shared(values[a][key], values[b][key]) for key in values[a]}
        for a, b in combinations(SPLITS, 2)
    }
    bin_counts = np.histogram(durations, _BIN_EDGES_SEC)[0].tolist()
    ranges = [f"{low}-{high} s" for low, high in pairwise(_BIN_EDGES_SEC)]
    return CorpusStatistics(
        language=manifest.language or None,
        tables=list(manifest.tables),
        ignored_tables=dict(manifest.ignored),
        split_rule=manifest.split_rule,
        splits=splits,
        non_speech=int(has_empty_text(clips).sum()),
        corpora=count_values(clips["corpus"]),
        languages=count_values(clips["language"]),
        accents=count_values(clips["accent"]),
        ages=count_values(clips["age"]),
        genders=count_values(clips["gender"]),
        durations=dict(zip(ranges, bin_counts, strict=True)),
        overlap=overlap,
        windows=_estimate_window_fill(durations[is_in_split(clips, "train")]),
        problem=problem,
    )
