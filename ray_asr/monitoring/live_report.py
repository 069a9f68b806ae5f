"""Refreshing report.html during a run, using at most `_MAX_CPU_FRACTION` of one core."""

import time
from collections.abc import Sequence

from ray_asr.reporting.page import write_report
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory
from ray_asr.runs.logs import read_events, read_steps
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult, ValidationStore
from ray_asr.training.run_manager import Callback

_REFRESH_INTERVAL_SEC = 60
_MAX_CPU_FRACTION = 0.01


class ReportCallback(Callback):
    def __init__(self, run: RunDirectory, embed_audio: bool = False) -> None:
        self._run, self._embed_audio = run, embed_audio
        self._validations: ValidationStore | None = None  # cached, so that each result is read once
        self._due_at = self._allowed_at = 0.0

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        self._due_at = 0.0

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        now, cpu_start = time.monotonic(), time.thread_time()
        if now >= max(self._due_at, self._allowed_at):
            self._due_at = now + _REFRESH_INTERVAL_SEC
            try:
                self._write_report(summary)
            finally:
                self._allowed_at = now + (time.thread_time() - cpu_start) / _MAX_CPU_FRACTION

    def on_train_end(self, summary: RunSummary) -> None:
        self._write_report(summary)

    def _write_report(self, summary: RunSummary) -> None:
        run = self._run
        self._validations = self._validations or ValidationStore(run, summary.metric)
        self._validations.refresh()
        logs = read_steps(run), read_events(run)
        history = RunHistory(run, summary, summary.status, *logs, self._validations)
        write_report(history, self._embed_audio)
