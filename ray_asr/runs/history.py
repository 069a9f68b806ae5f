"""A run's summary, logs and validation results, read without importing torch or Ray."""

from dataclasses import dataclass

from ray_asr.common.errors import UserError
from ray_asr.runs import lock
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import Event, StepRow, read_events, read_steps
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult, ValidationStore

_RECENT_STEPS = 30


@dataclass(frozen=True)
class RunHistory:
    run: RunDirectory
    summary: RunSummary
    state: str  # the summary's status, or `interrupted` if its process died while `running`
    steps: list[StepRow]
    events: list[Event]
    validations: ValidationStore

    @classmethod
    def read(cls, run: RunDirectory) -> RunHistory:
        is_live = lock.is_locked(run.root)  # first: a run writes its final status before unlocking
        try:
            summary = RunSummary.read(run)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{run / 'summary.json'} is corrupt. Rerun the run's `train` command to rewrite it."
            ) from error
        died = summary.status == "running" and not is_live
        state = "running" if is_live else "interrupted" if died else summary.status
        validations = ValidationStore(run, summary.metric)
        return cls(run, summary, state, read_steps(run), read_events(run), validations)

    @property
    def base(self) -> ValidationResult | None:
        """The base model's result."""
        first_step = self.summary.first_step
        return next((r for r in self.validations.by_step if r.step == first_step), None)

    @property
    def best_trained(self) -> ValidationResult | None:
        """The best result excluding the base model's, even if that is better."""
        first_step = self.summary.first_step
        return next((r for r in self.validations.ranked if r.step != first_step), None)

    @property
    def speech_per_sec(self) -> float | None:
        """Throughput over the last `_RECENT_STEPS` steps, in audio seconds per second."""
        recent = [row for row in self.steps[-_RECENT_STEPS:] if row.speech_per_sec]
        seconds = sum(1 / row.batches_per_sec for row in recent)
        return sum(row.audio_sec for row in recent) / seconds if recent else None

    @property
    def seconds_left(self) -> float | None:
        steps_left = self.summary.max_steps - self.summary.step
        if self.state != "running" or not self.speech_per_sec or steps_left <= 0:
            return None
        recent = self.steps[-_RECENT_STEPS:]
        return steps_left * sum(r.audio_sec for r in recent) / len(recent) / self.speech_per_sec
