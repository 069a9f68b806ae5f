"""Isolating training from a callback's latency and exceptions."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ray_asr.common.console import log_warning
from ray_asr.runs.logs import Event, StepRow
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training.run_manager import Callback


class BackgroundCallback(Callback):
    """Forwards each call to `callback` on a worker thread, with a copy of the summary."""

    def __init__(self, callback: Callback, name: str, timeout_sec: float = 60) -> None:
        self.callback, self._name, self._timeout_sec = callback, name, timeout_sec
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._process_calls, name=name, daemon=True)
        self._thread.start()

    def on_train_start(self, summary: RunSummary) -> None:
        self._calls.put(partial(self.callback.on_train_start, replace(summary)))

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None:
        self._calls.put(partial(self.callback.on_step_end, row, replace(summary)))

    def on_event(self, event: Event) -> None:
        self._calls.put(partial(self.callback.on_event, event))

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        self._calls.put(partial(self.callback.on_validation_end, result, replace(summary)))

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        if self._calls.empty():  # polls carry no new data, so do not let them accumulate
            self._calls.put(partial(self.callback.on_poll, replace(summary), list(pending_steps)))

    def on_train_end(self, summary: RunSummary) -> None:
        self._calls.put(partial(self.callback.on_train_end, replace(summary)))
        self._calls.put(None)
        self._thread.join(self._timeout_sec)
        if self._thread.is_alive():
            log_warning(f"{self._name} timed out after {self._timeout_sec:g} s and may lack data.")

    def _process_calls(self) -> None:
        has_warned = False
        while call := self._calls.get():
            try:
                call()
            except Exception as error:  # continue: an error such as a full disk may be transient
                if not has_warned:
                    log_warning(f"{self._name} failed ({error!r}). Training is not affected.")
                has_warned = True
