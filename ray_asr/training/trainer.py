"""The training loop: restore from a checkpoint, then step and save until `max_steps`.

A step's weights are saved only after the next batch's gradient norm passes the spike check. So no
snapshot or checkpoint holds diverged weights, and one extra batch verifies the last step.
"""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch

from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.packing import Batch
from ray_asr.model.devices import get_device_name, get_memory_bytes
from ray_asr.model.loss import TrainingLoss
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.checkpoint_models import load_for_training
from ray_asr.runs.data_wait import DataWaitMonitor
from ray_asr.runs.logs import Event, StepRow, TrainLog
from ray_asr.runs.train_state import GuardState, TrainState
from ray_asr.training.batch_stats import GlobalBatchStats
from ray_asr.training.collectives import gather_objects
from ray_asr.training.compilation import should_compile
from ray_asr.training.debugging import Profiler, detect_anomalies
from ray_asr.training.distillation import DistillationSet
from ray_asr.training.job import StepCompleted, TrainerRuntime, TrainerStarted, TrainingJob
from ray_asr.training.numerics import resolve_common_precision, select_matmul_backend
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.optim.schedule import compute_lr_scale
from ray_asr.training.snapshots import Snapshot, write_checkpoint
from ray_asr.training.spike_guard import SpikeAction, SpikeDecision, SpikeGuard
from ray_asr.training.step import GradientComputer, StepResult

_MIN_CLIP_COUNT = 200  # the smallest denominator of the unreadable fraction


class Trainer:
    def __init__(
        self, job: TrainingJob, runtime: TrainerRuntime, source: Checkpoint, device: torch.device
    ) -> None:
        """Restore the model, the optimizers and the train state from `source`."""
        self.job, self.runtime, settings = job, runtime, job.settings
        self.precision = precision = resolve_common_precision(settings.precision, device)
        if settings.detect_anomaly and precision == "fp16":
            raise UserError("fp16 overflows by design, so --detect-anomaly needs --precision fp32.")
        self.model = model = load_for_training(source).to(device)
        self.state = copy.deepcopy(source.state.train_state)
        select_matmul_backend(self.state)
        self.guard = SpikeGuard(settings, self.state.guard)
        self.optimizers = Optimizers(
            model, settings.optimizer, settings.weight_decay, precision, settings.encoder_lr_scale
        )
        self.optimizers.load_state(source.load_tensors("optimizer"))
        loss = TrainingLoss(job.packing.vocabulary, model.config.vocab_size, device)
        self.distillation = DistillationSet.load(job, model, loss, precision, runtime.rank)
        self.gradient_computer = GradientComputer(
            model,
            precision,
            job.hyperparameters.batch_seconds,
            self.state.gradient,
            [] if job.packing.padded else load_calibration_windows(job.clips, job.packing.filters),
            lambda fix: self._log_event("out_of_memory", f"Out of memory. Retrying with {fix}."),
            settings.gradient_checkpointing,
            loss,
        )
        self.snapshot = Snapshot.from_checkpoint(source, self.optimizers)
        self.overlaps_snapshots = device.type == "cuda"
        self.log = TrainLog(job.run) if runtime.rank == 0 else None
        self._saved_step, self._saved_cursor = source.step, self.state.cursor
        self._is_validation_queued = source.state.needs_validation
        self._epoch_batches = job.epoch_batches
        self.state.cursor = job.get_resume_cursor(source)
        if should_compile(job, model, precision):
            self._compile_layers()
        self._timer_start = self._step_start = time.monotonic()
        self._data_wait = DataWaitMonitor(self.state.seconds)
        profile_range = settings.profile_range if runtime.rank == 0 else None
        self._profiler = Profiler(*profile_range, job.run / "profile") if profile_range else None

    def _compile_layers(self) -> None:
        self._log_event("compiling", "Compiling the layers. --compile never skips that.")
        if error := self.gradient_computer.compile_layers():
            cause = str(error).strip().partition("\n")[0]
            if self.job.settings.compile == "always":
                raise UserError(f"Compilation failed ({cause}). Pass --compile never.") from error
            self._log_event("not_compiled", f"Compilation failed, so training is slower: {cause}")

    def train(self) -> None:
        """Step and save until `max_steps`, or until the runtime requests a stop."""
        state, runtime = self.state, self.runtime
        if self.log:
            self.log.rewind(state.step, self._saved_cursor)
        with closing(runtime.iter_batches(state.cursor)) as batches:  # type: ignore[type-var]
            batch = next(batches)
            device_name = get_device_name(self.model.device)
            runtime.emit_event(TrainerStarted(state.step, device_name, self.precision))
            self._timer_start = self._step_start = time.monotonic()
            while self._train_step(batch):
                state.cursor += 1
                with self._record_time("data_wait"):
                    batch = next(batches)
                if warning := self._data_wait.check_data_wait(state.seconds):
                    self._log_event("data_wait", warning)
        self._update_profiler(step=0)
        runtime.wait_for_save()
        if self.log:
            self.log.flush()

    def _train_step(self, batch: Batch) -> bool:
        """Compute the gradient, check it, save if due, and update. Returns False to stop."""
        previous_state = copy.deepcopy(self.state)
        candidate = self._start_snapshot()
        stats = GlobalBatchStats.gather(batch, self.runtime.is_stop_requested())
        self._count_clips(stats)
        if not stats.token_count:
            return True
        self._update_profiler(self.state.step + 1)
        anomaly_context = detect_anomalies if self.job.settings.detect_anomaly else nullcontext
        with self._record_time("gradients"), anomaly_context(stats.paths):
            windows = self.distillation.get_windows(batch.cursor) + batch.windows
            result = self.gradient_computer.compute(windows, stats.token_count)
        decision = self.guard.check_norm(result.norm if math.isfinite(result.loss) else math.nan)
        if decision.action is not SpikeAction.STEP:
            self._drop_batch(result, decision, stats)
            return True
        with self._record_time("saving"):
            self._save_if_due(previous_state, stats.stop_requested, candidate)
        if stats.stop_requested or self.state.step >= self.job.hyperparameters.max_steps:
            return False
        with self._record_time("optimizer"):
            row = self._update_weights(result, decision, stats, previous_state.guard)
        self._log_step(row)
        return True

    def _is_snapshot_due(self) -> bool:
        job, step = self.job, self.state.step
        is_scheduled = job.is_checkpoint_step(step) or step % job.settings.snapshot_every == 0
        return step != self.snapshot.step and (is_scheduled or step < self._saved_step)

    def _start_snapshot(self) -> Snapshot | None:
        """Start a GPU's copy before the gradient, which it overlaps and which then verifies it."""
        if not self.overlaps_snapshots or not self._is_snapshot_due():
            return None
        with self._record_time("saving"):
            return Snapshot.capture(self.state.step, self.optimizers)

    def _save_if_due(
        self, state: TrainState, stop_requested: bool, candidate: Snapshot | None
    ) -> None:
        """Snapshot and checkpoint the verified weights, with the `state` from before this batch."""
        job, step = self.job, state.step
        is_new = step != self.snapshot.step
        # A rollback can go behind a stop's checkpoint, which must then not remain the latest.
        is_rolled_back = step < self._saved_step
        is_final = step >= job.hyperparameters.max_steps
        needs_final_validation = is_final and (is_new or not self._is_validation_queued)
        is_due = (is_new and job.is_checkpoint_step(step)) or is_rolled_back
        # A fast GPU can reach a checkpoint before the previous one is written. It does not wait.
        if candidate and not (job.is_validation_step(step) or is_rolled_back):
            is_due = is_due and not any(gather_objects(self.runtime.is_saving()))
        is_due |= needs_final_validation
        if candidate:
            self.snapshot = candidate
        elif self._is_snapshot_due():
            # On a CPU, main memory also holds the model, and may not fit a second snapshot.
            self.runtime.wait_for_save()
            self.snapshot = Snapshot.capture(step, self.optimizers, self.snapshot)
        if is_due or (stop_requested and step != self._saved_step):
            validate = job.is_validation_step(step) and (is_new or needs_final_validation)
            self._save_checkpoint(state, validate)

    def _save_checkpoint(self, state: TrainState, validate: bool) -> None:
        self.runtime.wait_for_save()
        if self.log:
            self.log.flush()
        current = self.snapshot
        if current.step != state.step:
            # A stop between snapshots stores both, so a later rollback reaches the same step.
            current = Snapshot.capture(state.step, self.optimizers)
        write = partial(write_checkpoint, self.job, current, state, validate, self.snapshot)
        self.runtime.save(state.step, write)
        self._saved_step, self._is_validation_queued = state.step, validate

    def _update_weights(
        self,
        result: StepResult,
        decision: SpikeDecision,
        stats: GlobalBatchStats,
        previous_guard: GuardState,
    ) -> StepRow:
        """Clip the gradient and step the optimizers. `previous_guard` predates the spike check."""
        state, hparams, guard = self.state, self.job.hyperparameters, self.guard.state
        if decision.statistics_reset:
            message = "The gradient norm stays high after a rollback. Resetting its statistics."
            self._log_event("new_level", message)
        cooldown_scale, start = self.guard.temporary_lr_scale, self.job.provenance.schedule_start
        steps_done, step_count = state.step - start, hparams.max_steps - start
        scale = compute_lr_scale(steps_done, hparams.warmup_steps, step_count)
        scale *= guard.lr_scale * cooldown_scale
        lr_muon = hparams.lr_muon * scale if self.job.settings.optimizer == "turbo_muon" else 0.0
        clip_ratio = self.gradient_computer.clip_norm(result.norm, decision.max_norm)
        self.optimizers.step(lr_muon, hparams.lr_adamw * scale)
        self.guard.count_step()
        state.step += 1
        now = time.monotonic()
        step_sec, self._step_start = now - self._step_start, now
        allocated_bytes, reserved_bytes = get_memory_bytes(self.model.device)
        return StepRow(
            step=state.step,
            epoch=state.cursor // self._epoch_batches,
            loss=result.loss,
            lr_muon=lr_muon,
            lr_adamw=hparams.lr_adamw * scale,
            grad_norm=result.norm,
            clip_ratio=clip_ratio,
            frames=stats.frame_count,
            batch_size=len(stats.paths),
            tok_per_sec=round(stats.token_count / step_sec, 1),
            batches_per_sec=round(1 / step_sec, 5),
            mem_alloc_gb=round(allocated_bytes / 1e9, 2),
            mem_reserved_gb=round(reserved_bytes / 1e9, 2),
            elapsed_sec=round(state.elapsed_sec + now - self._timer_start, 3),
            nan_failures=previous_guard.consecutive_nonfinite,
            lr_scale=guard.lr_scale,
            gn_z=decision.z,
            gn_mu=guard.mean or 0.0,
            gn_sigma=math.sqrt(guard.variance),
            spike_tier=2 if previous_guard.consecutive_severe else decision.tier,
            zclip_cap=decision.max_norm,
            rollbacks=guard.rollbacks,
            lr_temp_scale=cooldown_scale,
            audio_sec=round(stats.audio_sec, 3),
        )

    def _drop_batch(
        self, result: StepResult, decision: SpikeDecision, stats: GlobalBatchStats
    ) -> None:
        """Skip the update, then roll back or abort if `decision` says so."""
        cause = f"gradient norm {result.norm:.3g}, z {decision.z:.1f}"
        message = f"Dropped a batch of {len(stats.paths)} clips ({cause})."
        self._log_event("dropped_batch", message, stats.paths)
        if decision.action is SpikeAction.DROP:
            return
        if decision.action is SpikeAction.ROLL_BACK:
            self._log_event("rollback", f"Rolled back to step {self.snapshot.step}.")
        self.snapshot.restore(self.optimizers)
        self.state.step = self.snapshot.step
        if self.log:
            self.log.rewind(self.state.step, self.state.cursor + 1)
        if decision.action is SpikeAction.ABORT:
            self._abort_training()

    def _abort_training(self) -> None:
        state, settings = self.state, self.guard.settings
        if state.guard.consecutive_nonfinite >= settings.max_grad_retries:
            cause = f"{settings.max_grad_retries} consecutive gradients contained inf or NaN"
            flag = "--max-grad-retries"
        else:
            cause, flag = f"it needed over {settings.max_rollbacks} rollbacks", "--max-rollbacks"
        self._log_event("emergency", f"Stopped because {cause}.")
        guard = replace(state.guard, consecutive_nonfinite=0, consecutive_severe=0)
        self._save_checkpoint(replace(state, cursor=state.cursor + 1, guard=guard), validate=True)
        self.runtime.wait_for_save()
        raise RayAsrError(
            f"Training stopped because {cause}. The last verified weights, of step {state.step}, "
            "are saved, and events.jsonl lists the clips. Lower the learning rates or raise "
            f"{flag}, then rerun the command."
        )

    def _count_clips(self, stats: GlobalBatchStats) -> None:
        state, max_fraction = self.state, min(self.job.settings.max_bad_share, 0.99)
        state.clips_seen += len(stats.paths) + len(stats.unreadable)
        state.clips_unreadable += len(stats.unreadable)
        for path, reason in stats.unreadable.items():
            self._log_event("unreadable", reason, [path])
        max_unreadable = max_fraction * max(state.clips_seen, _MIN_CLIP_COUNT)
        if stats.unreadable and state.clips_unreadable > max_unreadable:
            if self.log:
                self.log.flush()
            path, reason = next(iter(stats.unreadable.items()))
            raise UserError(
                f"{state.clips_unreadable} of {state.clips_seen} clips could not be read, "
                f"such as {path} ({reason}); events.jsonl lists them. Fix the files or raise "
                "--max-bad-share, then rerun the command."
            )

    def _update_profiler(self, step: int) -> None:
        if self._profiler and (trace := self._profiler.start_step(step)):
            self._log_event("profile", f"Wrote the Perfetto trace {trace} and an operator table.")

    def _log_event(self, kind: str, message: str, paths: Sequence[str] = ()) -> None:
        event = Event(kind, self.state.step, self.state.cursor, message, list(paths))
        if self.log:
            self.log.add(event)
        self.runtime.emit_event(event)

    def _log_step(self, row: StepRow) -> None:
        is_final = row.step == self.job.hyperparameters.max_steps
        if self.log and (is_final or row.step % self.job.settings.log_every == 0):
            self.log.add(row)
        self.runtime.emit_event(StepCompleted(row, dict(self.state.seconds)))

    @contextmanager
    def _record_time(self, phase: str) -> Iterator[None]:
        """Add the time since the previous phase ended to `state.seconds[phase]`, a stored key."""
        with torch.profiler.record_function(phase):
            yield
        now, seconds = time.monotonic(), self.state.seconds
        seconds[phase] = seconds.get(phase, 0.0) + now - self._timer_start
        self.state.elapsed_sec += now - self._timer_start
        self._timer_start = now
