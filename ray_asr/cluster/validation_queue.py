"""Dispatching one run's validations and regression checks to the validator, one at a time."""

import time
from typing import Any

import ray

from ray_asr.cluster.placement import Placement, get_live_nodes
from ray_asr.cluster.validator import ValidatorLostError, is_check_request
from ray_asr.common.errors import RayAsrError
from ray_asr.runs.checkpoint import Checkpoint, CorruptCheckpointError
from ray_asr.training.run_manager import RunManager

_LOCAL_SCAN_SEC, _REMOTE_SCAN_SEC = 0.25, 3.0  # intervals between scans of the run directory
_MAX_ATTEMPTS = 4
_BACKOFF_SEC = 5
# While training, the best checkpoint is checked this often, so that a stopped run has figures too.
_CHECK_INTERVAL_SEC = 600


class ValidationQueue:
    def __init__(self, manager: RunManager, placement: Placement, validator: Any) -> None:
        self._manager, self._job = manager, manager.job
        self._placement, self._validator = placement, validator
        self._in_flight: tuple[Checkpoint, Any] | None = None  # with the result's ObjectRef
        self._failure_count, self._scanned_at, self._retry_at = 0, 0.0, 0.0
        self._checked_at = time.monotonic()
        self._failed_checks: list[Checkpoint] = []
        self.pending: list[Checkpoint] = []

    @property
    def unchecked(self) -> list[Checkpoint]:
        return [c for c in self._manager.unchecked if c not in self._failed_checks]

    def request_scan(self) -> None:
        self._scanned_at = 0.0

    def collect_result(self) -> Checkpoint | None:
        """Return the checkpoint whose validation has just completed, if any."""
        if not (self._in_flight and ray.wait([self._in_flight[1]], timeout=0)[0]):
            return None
        (checkpoint, result_ref), self._in_flight = self._in_flight, None
        self.request_scan()
        try:
            validation_error = ray.get(result_ref)
        except (ValidatorLostError, ray.exceptions.RayError) as error:
            self._record_failure(checkpoint, error)
            return None
        self._failure_count = 0
        if is_check_request(checkpoint.directory):
            self._finish_check(checkpoint, validation_error)
            return None
        if isinstance(validation_error, CorruptCheckpointError):
            self._manager.quarantine(checkpoint, validation_error)
            self._manager.validations.record_skipped(checkpoint.step)
        elif validation_error:
            raise validation_error
        self._manager.apply_results(checkpoint)
        return checkpoint

    def dispatch_next(self, trainer_nodes: set[str], may_start: bool, is_training: bool) -> None:
        """Trim the queue to `val_backlog`, and send the next checkpoint to an idle validator."""
        interval_sec = _LOCAL_SCAN_SEC if self._job.run.root.is_local else _REMOTE_SCAN_SEC
        if time.monotonic() - self._scanned_at < interval_sec:
            return
        self._scanned_at = time.monotonic()
        validations, in_flight = self._manager.validations, self._in_flight
        protected = {self._job.provenance.first_step, *([in_flight[0].step] if in_flight else [])}
        for step in validations.trim_backlog(self._job.settings.val_backlog, protected):
            message = f"Skipped the validation of step {step}: the validator is behind."
            self._manager.log_event("skipped", message)
        self.pending = validations.list_pending()
        if len(self._job.run.list_checkpoints("pending")) > len(self.pending) and not in_flight:
            self._manager.apply_results()  # steps repeated after a restart already have results
        checkpoint = self._select_next(is_training)
        if checkpoint and not in_flight and may_start and self._scanned_at >= self._retry_at:
            excluded = self._get_excluded_nodes(trainer_nodes)
            result_ref = self._validator.validate.remote(str(checkpoint.directory), excluded)
            self._in_flight = checkpoint, result_ref

    def _select_next(self, is_training: bool) -> Checkpoint | None:
        """The first checkpoint's check precedes validations, whose results would prune it."""
        unchecked = self.unchecked
        first = [c for c in unchecked if c.step == self._job.provenance.first_step]
        is_due = not is_training or time.monotonic() - self._checked_at > _CHECK_INTERVAL_SEC
        return next(iter(first or self.pending or (unchecked if is_due else [])), None)

    def _finish_check(self, checkpoint: Checkpoint, error: Exception | None) -> None:
        """A failed check is reported, and does not fail the run."""
        self._checked_at, self._failure_count = time.monotonic(), 0
        if error:
            self._failed_checks.append(checkpoint)
            message = f"The regression check of step {checkpoint.step} failed, and was skipped"
            self._manager.log_event("check_failed", f"{message}: {getattr(error, 'cause', error)}")
        self._manager.apply_results()

    def _get_excluded_nodes(self, trainer_nodes: set[str]) -> list[str]:
        """A CPU validator avoids the trainers' nodes, if another node has CPUs."""
        others = [node for node in get_live_nodes() if node.cpus and node.id not in trainer_nodes]
        return sorted(trainer_nodes) if others and "GPU" not in self._placement.validator else []

    def _record_failure(self, checkpoint: Checkpoint, error: Exception) -> None:
        self._failure_count += 1
        step = checkpoint.step
        if self._failure_count == _MAX_ATTEMPTS and is_check_request(checkpoint.directory):
            self._finish_check(checkpoint, error)
            return
        if self._failure_count == _MAX_ATTEMPTS:
            raise RayAsrError(
                f"Validation of step {step} failed {_MAX_ATTEMPTS} times: "
                f"{getattr(error, 'cause', error)}. The checkpoints are intact. If it ran out of "
                "memory, pass --validator cpu or lower --val-samples; then run the command again."
            ) from error
        if isinstance(error, ray.exceptions.ActorUnavailableError):
            # While the actor restarts, every attempt would fail immediately.
            self._retry_at = time.monotonic() + _BACKOFF_SEC * self._failure_count
        self._manager.log_event("validator_lost", f"Lost the validator. Retrying step {step}.")
