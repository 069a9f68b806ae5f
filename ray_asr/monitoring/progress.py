"""Console output for a run: a progress bar on a terminal, and periodic log lines otherwise."""

import time
from collections import deque
from collections.abc import Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ray_asr.common.console import console, format_duration, log_info, log_warning
from ray_asr.runs.logs import Event, StepRow
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training.run_manager import Callback

_INTERVAL_SEC = 15  # between log lines
_MAX_UNREADABLE_WARNINGS = 5


class ConsoleCallback(Callback):
    def __init__(self, verbose: bool = False) -> None:
        self._verbose, self._logged_at, self._unreadable_count = verbose, 0.0, 0
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting")
        self._recent: deque[StepRow] = deque(maxlen=30)

    def on_train_start(self, summary: RunSummary) -> None:
        log_info(f"Device     {summary.device}, {summary.precision}")
        self._recent.clear()
        self._bar.update(self._task, total=summary.max_steps, completed=summary.step)
        if console.is_terminal:
            self._bar.start()

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None:
        self._recent.append(row)
        seconds = sum(1 / max(r.batches_per_sec, 1e-5) for r in self._recent)
        throughput = sum(r.audio_sec for r in self._recent) / seconds
        remaining = format_duration((summary.max_steps - row.step) * seconds / len(self._recent))
        loss = sum(r.loss for r in self._recent) / len(self._recent)
        text = f"loss {loss:.3f}  {throughput:.1f}x real time  {remaining} left"
        self._bar.update(self._task, completed=row.step, description=text)
        is_due = time.monotonic() - self._logged_at > _INTERVAL_SEC or row.step == summary.max_steps
        if self._verbose:
            log_info(
                f"step {row.step}/{summary.max_steps}  loss {row.loss:.4f}  norm "
                f"{row.grad_norm:.3g}  z {row.gn_z:.1f}  lr {row.lr_muon:.2g} and "
                f"{row.lr_adamw:.2g}  {row.batch_size} clips  {row.mem_reserved_gb} GB"
            )
        elif is_due and not console.is_terminal:
            self._logged_at = time.monotonic()
            log_info(f"step {row.step}/{summary.max_steps}  {text}")

    def on_event(self, event: Event) -> None:
        if event.kind != "unreadable":
            hint = " events.jsonl lists the clips." if event.clips else ""
            log_info(f"step {event.step}: {event.message}{hint}")
            return
        self._unreadable_count += 1
        if self._unreadable_count <= _MAX_UNREADABLE_WARNINGS:
            log_warning(f"Skipped {event.clips[0]} ({event.message}). See events.jsonl for all.")

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        suffix = "  (best so far)" if result.step == summary.best_step else ""
        suffix = "  (base model)" if result.step == summary.first_step else suffix
        log_info(
            f"validation of step {result.step}: WER {result.wer:.4f}  CER {result.cer:.4f}  "
            f"loss {result.val_loss:.3f}  loop rate {result.loop_rate:.1%}{suffix}"
        )

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        if summary.step >= summary.max_steps and pending_steps:
            self._bar.update(self._task, description=f"validating, {len(pending_steps)} pending")

    def on_train_end(self, summary: RunSummary) -> None:
        if console.is_terminal:
            self._bar.stop()
