"""Ranking a corpus's labels by how likely they are wrong."""

import json
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ray_asr.common.console import log_info, log_warning, show_progress
from ray_asr.common.errors import UserError
from ray_asr.common.spreadsheet import format_csv
from ray_asr.common.storage import StoragePath
from ray_asr.config.labeling import AuditSettings
from ray_asr.data.durations import get_file_signatures
from ray_asr.data.evaluation_split import load_split
from ray_asr.data.rows import is_in
from ray_asr.evaluation.runner import make_batches
from ray_asr.evaluation.samples import resolve_languages
from ray_asr.inference.jobs import InferenceJob, JobRunner
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.transcriber import CPU_BATCH_SIZE
from ray_asr.labeling.clip_metrics import ClipMetrics, compute_clip_metrics, compute_scores
from ray_asr.labeling.records import (
    RECORDS_DIRECTORY,
    check_unmodified,
    compute_digest,
    compute_model_digest,
    write_output,
)
from ray_asr.reporting.audio import get_audio_link
from ray_asr.reporting.page import load_template

_COLUMNS = ["path", "text", "hypothesis", "score"]
_OUTPUT_FILES = ("scores.csv", "exclude.csv", "report.html")
_MAX_CLIPS_SHOWN = 200
# An outlier's score exceeds the third quartile by this many interquartile ranges, and a minimum.
_OUTLIER_RANGES, _MIN_OUTLIER_SCORE = 3, 0.35


@dataclass(frozen=True)
class AuditedClip:
    path: str
    text: str
    hypothesis: str
    score: float


@dataclass(frozen=True)
class AuditResult:
    clips: list[AuditedClip]  # most suspect first
    excluded: int  # the first clips, which exclude.csv lists
    unreadable: dict[str, str]


def _add_keys(clips: pa.Table, settings: AuditSettings) -> pa.Table:
    """A clip's stored metrics are valid while its key is unchanged."""
    model = compute_model_digest(settings.model), settings.precision
    signatures = get_file_signatures(clips["recording_id"].to_pylist())
    columns = clips.select(["path", "text", "language"]).to_pydict().values()
    keys = [compute_digest(model, *row) for row in zip(*columns, signatures, strict=True)]
    return clips.append_column("key", pa.array(keys))


def _read_metrics(records: StoragePath) -> dict[str, ClipMetrics]:
    metrics: dict[str, ClipMetrics] = {}
    for file in records.list_children("audit-"):
        with suppress(ValueError, TypeError):
            metrics |= {key: ClipMetrics(*x) for key, x in json.loads(file.read_bytes()).items()}
    return metrics


def _count_excluded(scores: np.ndarray, share: float | None) -> int:
    if share is not None:
        return round(share * len(scores))
    low, high = np.quantile(scores, [0.25, 0.75])
    return int((scores > max(high + _OUTLIER_RANGES * (high - low), _MIN_OUTLIER_SCORE)).sum())


def _render_page(result: AuditResult, clips: pa.Table, model: str) -> str:
    rows: list[dict[str, Any]] = clips[:_MAX_CLIPS_SHOWN].to_pylist()
    items = list(zip(result.clips, map(get_audio_link, rows), strict=False))
    return load_template("audit.html.jinja").render(result=result, items=items, model=model)


def _write_outputs(root: StoragePath, result: AuditResult, page: str) -> None:
    rows = [(clip.path, clip.text, clip.hypothesis, clip.score) for clip in result.clips]
    contents = format_csv(_COLUMNS, rows), format_csv(_COLUMNS, rows[: result.excluded]), page
    for name, content in zip(_OUTPUT_FILES, contents, strict=True):
        write_output(root, name, content)


def audit_corpus(settings: AuditSettings, run_job: JobRunner) -> AuditResult:
    root, model = StoragePath.parse(settings.output_dir), InferenceModel(settings.model)
    if model.family in ("ggml", "ct2"):
        raise UserError(f"A {model.format} export can't score given text. Pass its source model.")
    for name in _OUTPUT_FILES:
        check_unmodified(root, name, settings.overwrite)
    records = root / RECORDS_DIRECTORY
    clips = resolve_languages(load_split(settings, settings.split).clips, settings, model)
    clips, metrics, unreadable = (
        _add_keys(clips, settings),
        _read_metrics(records),
        dict[str, str](),
    )
    pending = clips.filter(~is_in(clips["key"], list(metrics)))
    if resumed_count := len(clips) - len(pending):
        log_info(f"Resuming: {resumed_count:,} of {len(clips):,} clips are scored.")
    batches = make_batches(pending, CPU_BATCH_SIZE, "duration")
    seconds = [batch["duration"].to_numpy().sum() for batch in batches]
    job = InferenceJob(model, model.task, settings, compute_clip_metrics, batches, seconds, True)
    with show_progress("Scoring, in seconds of audio", sum(seconds)) as advance:
        for found, failures in run_job(job, advance) if batches else ():
            content = json.dumps({key: astuple(item) for key, item in found.items()})
            (records / f"audit-{compute_digest(content)}.json").write(content)
            metrics |= found
            unreadable |= failures
    clips = clips.filter(is_in(clips["key"], list(metrics)))
    for path, reason in list(unreadable.items())[:1]:
        cause = f"{len(unreadable):,} clips could not be read, such as {path} ({reason})."
        if not len(clips):
            raise UserError(f"{cause} Check that the audio is not corrupt.")
        log_warning(f"{cause} They are skipped.")
    items = [metrics[key] for key in clips["key"].to_pylist()]
    scores = compute_scores(items, clips["language"].to_numpy()).round(4)
    clips = clips.take(order := np.argsort(-scores, kind="stable"))
    hypotheses = [items[index].hypothesis for index in order]
    columns = (
        clips["path"].to_pylist(),
        clips["text"].to_pylist(),
        hypotheses,
        scores[order].tolist(),
    )
    audited = list(map(AuditedClip, *columns, strict=True))
    result = AuditResult(audited, _count_excluded(scores, settings.exclude_share), unreadable)
    _write_outputs(root, result, _render_page(result, clips, model.name))
    return result
