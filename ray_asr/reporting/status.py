"""The status of a run, read from its run directory alone."""

from dataclasses import dataclass, field

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.reporting.warnings import collect_warnings
from ray_asr.runs import lock
from ray_asr.runs.directory import RunDirectory, parse_step
from ray_asr.runs.history import RunHistory
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult


@dataclass(frozen=True)
class RunStatus:
    """The field names are the keys of `status --json`."""

    run: str
    state: str  # starting, running, interrupted, stopped, failed, early_stopped or finished
    summary: RunSummary | None = None  # None while the run is starting
    loss: float | None = None
    speech_per_sec: float | None = None  # throughput, in audio seconds per second
    seconds_left: float | None = None
    saved_step: int | None = None
    last_validation: ValidationResult | None = None
    waiting_for_validation: list[int] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)  # warnings


def read_status(run_directory: str) -> RunStatus:
    try:
        root = StoragePath.parse(run_directory)
        if not (root / "summary.json").exists() and lock.is_locked(root):
            return RunStatus(str(root), "starting")
        history = RunHistory.read(RunDirectory.open(run_directory))
        return RunStatus(
            run=str(root),
            state=history.state,
            summary=history.summary,
            loss=history.steps[-1].loss if history.steps else None,
            speech_per_sec=history.speech_per_sec,
            seconds_left=history.seconds_left,
            saved_step=next(map(parse_step, history.run.list_newest_first()), None),
            last_validation=next(reversed(history.validations.by_step), None),
            waiting_for_validation=[pending.step for pending in history.validations.list_pending()],
            concerns=collect_warnings(history),
        )
    except OSError as error:
        cause = f"Can't read {run_directory}: {error.strerror or error}."
        raise UserError(f"{cause} Check the path and its permissions.") from error
