"""Run directories with synthetic histories, written through ray_asr's writers without training."""

import io
from dataclasses import asdict, fields
from pathlib import Path

import pyarrow.parquet as parquet

import ray_asr
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.data.rows import make_rows
from ray_asr.metrics.scores import aggregate_scores, get_main_metric, score_clips
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import StepRow, TrainLog
from ray_asr.runs.regression_store import Measurement, RegressionCheck, write_check
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_clips import get_clips_file
from ray_asr.runs.validation_store import (
    ClipResult,
    ValidationResult,
    ValidationStore,
    write_result,
)

DEMO_CORPUS = Path(ray_asr.__file__).parent / "demo_corpus" / "es"
REFERENCE = "uno dos tres cuatro"


def make_step_row(step, **overrides):
    zeros = {column.name: column.type(0) for column in fields(StepRow)}
    defaults = {"step": step, "loss": 2 / step, "elapsed_sec": 2.0 * step, "lr_adamw": 1e-4}
    defaults |= {"grad_norm": 1.0, "zclip_cap": 5.0, "audio_sec": 60.0, "batches_per_sec": 0.5}
    return StepRow(**zeros | defaults | overrides)


class SyntheticRun:
    def __init__(self, output_dir, texts=(REFERENCE,) * 12, language="es", **columns):
        self.directory = RunDirectory(StoragePath.parse(output_dir))
        self.texts, self.language = list(texts), language
        clip_count = len(self.texts)
        demo_paths = sorted(map(str, DEMO_CORPUS.glob("clips/*")))
        self.paths = columns.get("path") or demo_paths[:clip_count]
        table = {"path": self.paths, "text": self.texts, "duration": [3.0] * clip_count}
        table |= {"language": [language] * clip_count}
        table |= {attribute: [""] * clip_count for attribute in ("accent", "age", "gender")}
        parquet.write_table(make_rows(table | columns), buffer := io.BytesIO())
        get_clips_file(self.directory).write(buffer.getvalue())
        self.settings = TrainSettings(output_dir=str(output_dir))
        (self.directory / "config.yaml").write(self.settings.to_yaml())
        model, metric = "openai/whisper-tiny", get_main_metric(language)
        self.summary = RunSummary(str(output_dir), model, language, metric, 0, 40, 0)
        self.summary.write(self.directory)

    def add_log_entries(self, *entries):
        log = TrainLog(self.directory)
        log.rewind(10**9, 10**9)
        for entry in entries:
            log.add(entry)
            if isinstance(entry, StepRow):
                self.summary.step, self.summary.elapsed_sec = entry.step, entry.elapsed_sec
        log.flush()
        self.summary.write(self.directory)

    def add_validation(self, step, hypotheses, loss=1.0):
        """`hypotheses` is one string for all clips, or a list with None for an unreadable clip."""
        if isinstance(hypotheses, str):
            hypotheses = [hypotheses] * len(self.texts)
        clips = zip(self.paths, self.texts, hypotheses, strict=True)
        paths, texts, hypotheses = zip(*(c for c in clips if c[2] is not None), strict=True)
        scores = score_clips(texts, hypotheses, [self.language] * len(paths))
        result = ValidationResult(
            step, f"{step:08x}", step, loss, seconds=3.0, **asdict(aggregate_scores(scores))
        )
        clip_results = [ClipResult(*row) for row in zip(paths, hypotheses, scores, strict=True)]
        write_result(self.directory, result, clip_results)
        self.summary.update_scores(ValidationStore(self.directory, self.summary.metric))
        self.summary.write(self.directory)
        return result

    def add_regression_check(self, step, **values):
        """`values` are by measurement name. Add the validation of `step` first."""
        measurements = [Measurement(name, "", value, 12, "") for name, value in values.items()]
        write_check(self.directory, RegressionCheck(step, f"{step:08x}", measurements))
        self.summary.update_scores(ValidationStore(self.directory, self.summary.metric))
        self.summary.write(self.directory)

    def finish(self, status="finished", message=""):
        self.summary.status, self.summary.message = status, message
        self.summary.write(self.directory)
