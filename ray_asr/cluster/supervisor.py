"""Supervising one run on Ray: restarting failed trainers until the run finishes or stops."""

import math
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import ray

from ray_asr.cluster.credentials import publish_credentials
from ray_asr.cluster.event_queue import EventQueue, TrainerPlaced
from ray_asr.cluster.placement import Placement
from ray_asr.cluster.runtime import get_local_node_options, run_in_daemon_thread
from ray_asr.cluster.trainer import run_trainers
from ray_asr.cluster.validation_queue import ValidationQueue
from ray_asr.common.errors import RayAsrError, StoppedError
from ray_asr.runs.summary import RunSummary, Status
from ray_asr.training.disk import make_storage_error
from ray_asr.training.early_stopping import check_time_limit
from ray_asr.training.job import StepCompleted, TrainerStarted
from ray_asr.training.run_manager import RunManager

_POLL_INTERVAL_SEC = 0.25
_STATUS_INTERVAL_SEC = 10
_MAX_ATTEMPTS = 4  # consecutive, without a new checkpoint
_SLOW_START_SEC = 60
_NO_CUDA = "The trainer's torch can't use its GPU, so it runs on the CPU. See `ray-asr doctor`."


class Supervisor:
    def __init__(
        self,
        manager: RunManager,
        placement: Placement,
        validator: Any,
        stop: threading.Event,
        runs_per_machine: int = 1,
    ) -> None:
        self._manager, self._job, self._stop = manager, manager.job, stop
        self._placement, self._runs_per_machine = placement, runs_per_machine
        publish_credentials()
        self._validations = ValidationQueue(manager, placement, validator)
        actor_class = ray.remote(num_cpus=0, **get_local_node_options())(EventQueue)
        self._event_queue = actor_class.remote(self._job.run.root.name)
        self._training: Future[None] | None = None
        self._trainer_nodes: set[str] = set()
        self._placement_group: Any = None
        self._has_started, self._start_deadline = False, math.inf
        self._restart_steps: list[int] = []  # the latest checkpoint's step at each trainer failure
        self._plateau_reason = manager.check_improvement(manager.summary.step)
        self._fatal_error: RayAsrError | None = None
        self._status_shown_at, self._loss = 0.0, math.nan

    @property
    def _early_stop_reason(self) -> str | None:
        elapsed_sec = self._manager.summary.elapsed_sec
        return self._plateau_reason or check_time_limit(self._job.settings, elapsed_sec)

    @property
    def _stop_status(self) -> Status | None:
        """The run's final status, if the trainers should save and exit before `max_steps`."""
        if self._stop.is_set():
            return "stopped"
        return "early_stopped" if self._early_stop_reason else None

    def run(self) -> RunSummary:
        manager, root = self._manager, self._job.run.root
        try:
            if manager.has_steps_left and not self._stop_status:
                self._start_trainers()
            while self._poll():
                time.sleep(_POLL_INTERVAL_SEC)
            if self._fatal_error:
                raise self._fatal_error
        except BaseException as error:
            failure = make_storage_error(root, error) if isinstance(error, OSError) else error
            status: Status = "failed" if isinstance(error, Exception) else "stopped"
            with suppress(OSError):
                manager.finish(status, str(failure))
            if failure is error:
                raise
            raise failure from error
        finally:
            ray.kill(self._event_queue)
        is_complete = not manager.has_steps_left and not manager.validations.list_pending()
        status = "finished" if is_complete else self._stop_status or "finished"
        reason = self._early_stop_reason if status == "early_stopped" else None
        summary = manager.finish(status, reason)
        if summary.status == "stopped":
            raise StoppedError(f"saved step {summary.step}. Run the same command to resume.")
        return summary

    def _poll(self) -> bool:
        """Return whether training or validation is still in progress."""
        completed = self._training if self._training and self._training.done() else None
        self._process_events()
        if completed:
            self._handle_trainer_exit(completed.exception())
        if (validated := self._validations.collect_result()) and not self._plateau_reason:
            self._plateau_reason = self._manager.check_improvement(validated.step)
        # Trainers start first, so that the validator neither takes their GPU nor delays them.
        may_validate = self._has_started or not self._training
        self._validations.dispatch_next(self._trainer_nodes, may_validate, bool(self._training))
        self._manager.poll([checkpoint.step for checkpoint in self._validations.pending])
        self._show_status()
        if self._stop_status == "stopped":
            # Pending validations are on disk, and an unscheduled trainer has nothing to save.
            return bool(self._training and self._trainer_nodes)
        return bool(self._training or self._validations.pending or self._validations.unchecked)

    def _start_trainers(self) -> None:
        self._has_started, self._start_deadline = False, time.monotonic() + _SLOW_START_SEC
        self._trainer_nodes.clear()
        self._training = run_in_daemon_thread(
            run_trainers, self._job, self._placement, self._event_queue, self._runs_per_machine
        )

    def _process_events(self) -> None:
        for event in ray.get(self._event_queue.drain_events.remote(self._stop_status is not None)):
            if isinstance(event, RayAsrError):
                self._fatal_error = self._fatal_error or event
            elif isinstance(event, TrainerPlaced):
                self._trainer_nodes.add(event.node_id)
                self._placement_group = event.placement_group
            elif event:
                self._manager.handle_event(event)
                if isinstance(event, StepCompleted):
                    self._loss = event.row.loss
                elif isinstance(event, TrainerStarted):
                    self._has_started = True
                    if "GPU" in self._placement.trainer and event.device.startswith("CPU"):
                        self._manager.log_event("no_cuda", _NO_CUDA)
        if self._training and not self._has_started and time.monotonic() > self._start_deadline:
            self._start_deadline = math.inf
            message = f"Still waiting for a trainer with {self._placement.trainer} to start."
            self._manager.log_event("waiting", message)

    def _handle_trainer_exit(self, error: BaseException | None) -> None:
        manager, run, self._training = self._manager, self._job.run, None
        self._validations.request_scan()
        if error and self._placement_group:
            # A killed Ray Train controller does not release the resources that new trainers need.
            ray.util.remove_placement_group(self._placement_group)
        if self._fatal_error and not manager.open_latest_checkpoint().state.needs_validation:
            raise self._fatal_error
        if self._stop_status == "early_stopped":
            run.queue_validation(manager.open_latest_checkpoint())
        if not error or self._fatal_error or self._stop_status:
            return
        self._restart_steps.append(step := manager.open_latest_checkpoint().step)
        if self._restart_steps[-_MAX_ATTEMPTS:].count(step) == _MAX_ATTEMPTS:
            raise RayAsrError(
                f"The trainer failed {_MAX_ATTEMPTS} times since step {step}, which is saved. If "
                f"it ran out of memory, lower --batch-seconds or use a smaller model.\n{error}"
            )
        manager.log_event("trainer_lost", f"Lost a trainer. Restarting from step {step}.")
        run.checkpoints.remove_partial_writes()
        if (latest := manager.open_latest_checkpoint()).state.needs_validation:
            run.queue_validation(latest)
        self._start_trainers()

    def _show_status(self) -> None:
        if time.monotonic() - self._status_shown_at > _STATUS_INTERVAL_SEC:
            self._status_shown_at, summary = time.monotonic(), self._manager.summary
            best_wer = "none" if summary.best_wer is None else f"{summary.best_wer:.4f}"
            progress = f"{self._job.run.root.name}: step {summary.step}/{summary.max_steps}"
            status = f"{progress}, loss {self._loss:.3f}, best WER {best_wer}"
            self._event_queue.show_status.options(name=status).remote()
