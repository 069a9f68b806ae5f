"""Updates a run's summary, best checkpoints and models as trainer events arrive."""

import time
from collections.abc import Sequence
from contextlib import suppress

from ray_asr.metrics.scores import get_main_metric
from ray_asr.runs.checkpoint import Checkpoint, CorruptCheckpointError
from ray_asr.runs.checkpoint_models import save_as_model
from ray_asr.runs.logs import Event, StepRow
from ray_asr.runs.regression_store import read_checks
from ray_asr.runs.summary import RunSummary, Status
from ray_asr.runs.validation_store import ValidationResult, ValidationStore
from ray_asr.training import early_stopping
from ray_asr.training.job import StepCompleted, TrainerEvent, TrainerStarted, TrainingJob

_SUMMARY_INTERVAL_SEC = 10


class Callback:
    """Receives a run's events. `summary` is up to date at each call."""

    def on_train_start(self, summary: RunSummary) -> None:
        """Called before a trainer's first step, and again after each restart."""

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None: ...

    def on_event(self, event: Event) -> None: ...

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None: ...

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        """Called a few times a second, with the steps that are queued for validation."""

    def on_train_end(self, summary: RunSummary) -> None: ...


class RunManager:
    def __init__(self, job: TrainingJob, callbacks: Sequence[Callback]) -> None:
        self.job, self.callbacks = job, list(callbacks)
        provenance = job.provenance
        language, task = provenance.language, job.settings.task
        metric = provenance.validation.metric or get_main_metric(language, task)
        self.validations = ValidationStore(job.run, metric)
        self.summary = RunSummary(
            output_dir=str(job.run.root),
            model=provenance.model,
            language=provenance.language_names,
            metric=self.validations.metric,
            first_step=provenance.first_step,
            max_steps=job.hyperparameters.max_steps,
            step=provenance.first_step,
        )
        with suppress(ValueError):
            stored = job.run.read_summary()
            self.summary.device = stored.get("device", "")
            self.summary.precision = stored.get("precision", "")
        self._best_digest = ""
        # The first and the best trained checkpoint, if they are retained and have no check yet.
        self.unchecked: list[Checkpoint] = []
        self._copy_train_state(self.open_latest_checkpoint())
        self.apply_results()

    def open_latest_checkpoint(self) -> Checkpoint:
        return next(iter(self.job.run.open_complete(self.job.run.list_newest_first())))

    @property
    def has_steps_left(self) -> bool:
        latest = self.open_latest_checkpoint()
        return latest.step < self.job.hyperparameters.max_steps or not latest.state.needs_validation

    def check_improvement(self, step: int) -> str | None:
        """Return the reason to stop early, if the validations up to `step` give one."""
        store, settings = self.validations, self.job.settings
        if not store.ranked:
            return None
        results = [store.ranked[0], *store.list_since_best(step)]
        random_init = settings.from_scratch or bool(settings.reinit)
        return early_stopping.check_improvement(settings, results, store.metric, random_init)

    def handle_event(self, event: TrainerEvent) -> None:
        summary = self.summary
        if isinstance(event, TrainerStarted):
            summary.step, summary.device = event.step, event.device
            summary.precision = event.precision
            for callback in self.callbacks:
                callback.on_train_start(summary)
        elif isinstance(event, StepCompleted):
            summary.step, summary.rollbacks = event.row.step, event.row.rollbacks
            summary.elapsed_sec, summary.seconds = event.row.elapsed_sec, event.seconds
            for callback in self.callbacks:
                callback.on_step_end(event.row, summary)
        else:
            for callback in self.callbacks:
                callback.on_event(event)

    def log_event(self, kind: str, message: str) -> None:
        self.handle_event(Event(kind, self.summary.step, 0, message))

    def apply_results(self, checkpoint: Checkpoint | None = None) -> None:
        """Load the validation results on disk, and pass that of `checkpoint` to the callbacks."""
        while best := self.validations.apply_results(self.job.settings.best_keep):
            try:
                self._export_best_model(best[0])
                break
            except CorruptCheckpointError as error:
                self.quarantine(best[0], error)
        self.unchecked = self._select_unchecked(best)
        self.summary.update_scores(self.validations)
        self.summary.write(self.job.run)
        if checkpoint and (result := self.validations.get_result(checkpoint)):
            for callback in self.callbacks:
                callback.on_validation_end(result, self.summary)

    def _select_unchecked(self, best: list[Checkpoint]) -> list[Checkpoint]:
        if self.job.settings.dry_run:
            return []
        first_step, checks = self.job.provenance.first_step, read_checks(self.job.run)
        first = [checkpoint for checkpoint in best if checkpoint.step == first_step]
        trained = [checkpoint for checkpoint in best if checkpoint.step != first_step]
        return [c for c in first + trained[:1] if (c.step, c.weights_digest) not in checks]

    def quarantine(self, checkpoint: Checkpoint, error: CorruptCheckpointError) -> None:
        if error.directory != checkpoint.directory:
            raise error
        self.job.run.quarantine(checkpoint.directory, "damaged")
        name = checkpoint.directory.name
        self.log_event("damaged", f"{name} is corrupt ({error.cause}), and was quarantined.")

    def _export_best_model(self, checkpoint: Checkpoint) -> None:
        target = self.job.run / "best_model"
        # If the best checkpoint is lost, best_model is the only copy of its weights.
        is_best = self.validations.get_result(checkpoint) == self.validations.ranked[0]
        if checkpoint.weights_digest != self._best_digest and (is_best or not target.exists()):
            save_as_model(checkpoint, target)
            self._best_digest = checkpoint.weights_digest

    def poll(self, pending_steps: Sequence[int]) -> None:
        if time.time() - self.summary.updated_at > _SUMMARY_INTERVAL_SEC:
            self.summary.write(self.job.run)
        for callback in self.callbacks:
            callback.on_poll(self.summary, pending_steps)

    def finish(self, status: Status, message: str | None = None) -> RunSummary:
        summary, run = self.summary, self.job.run
        summary.status, summary.message = status, message or ""
        try:
            latest = self.open_latest_checkpoint()
            self._copy_train_state(latest)
            if status in ("finished", "early_stopped"):
                save_as_model(latest, run / "final_model")
            summary.update_scores(self.validations)
            summary.write(run)
        finally:
            for callback in self.callbacks:
                callback.on_train_end(summary)
        return summary

    def _copy_train_state(self, checkpoint: Checkpoint) -> None:
        state, summary = checkpoint.state.train_state, self.summary
        summary.step, summary.rollbacks = checkpoint.step, state.guard.rollbacks
        summary.elapsed_sec, summary.seconds = state.elapsed_sec, state.seconds
