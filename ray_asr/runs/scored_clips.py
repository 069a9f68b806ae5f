"""A validation's hypotheses, joined to their clips' manifest rows."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from ray_asr.metrics.scores import ClipScore
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.runs.validation_store import ValidationResult, get_result_file, read_result


@dataclass(frozen=True)
class ScoredClip:
    row: dict[str, Any]  # of the manifest
    hypothesis: str
    score: ClipScore

    @property
    def name(self) -> str:
        return PurePosixPath(self.row["path"]).name


def read_scored_clips(run: RunDirectory, result: ValidationResult) -> dict[int, ScoredClip]:
    """Keyed by index among the validation clips. Unreadable clips are absent."""
    table = read_validation_clips(run)
    rows, corpora = enumerate(table.to_pylist()), {"", *table["corpus"].to_pylist()}
    clips = {}
    # Results and rows are in the same order. Compare only file names: the corpus may have moved.
    for clip_result in read_result(get_result_file(run, result.step, result.weights))[1]:
        name, corpus = PurePosixPath(clip_result.path).name, clip_result.corpus
        if corpus not in corpora:  # a --val-data that was removed on resume
            continue
        for index, row in rows:
            if PurePosixPath(row["path"]).name == name and corpus in ("", row["corpus"]):
                clips[index] = ScoredClip(row, clip_result.hypothesis, clip_result.score)
                break
    return clips
