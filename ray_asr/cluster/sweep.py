"""A sweep on Tune. Each trial supervises one run, and reports its validation results."""

import math
import queue
import tempfile
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from ray_asr.cluster.callbacks import create_callbacks
from ray_asr.cluster.credentials import fetch_credentials, publish_credentials
from ray_asr.cluster.hardware import ClusterHardware
from ray_asr.cluster.placement import count_node_cores, wait_for_placement
from ray_asr.cluster.runtime import override_environment
from ray_asr.cluster.supervisor import Supervisor
from ray_asr.config.data import DataSettings
from ray_asr.config.sweep import SweepSettings
from ray_asr.data.manifest import Manifest, build_manifest
from ray_asr.runs import lock
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.sweeps.ranking import read_trial_result
from ray_asr.sweeps.trials import SweepDirectory, Trial, TrialValues, sample_trials
from ray_asr.training.run_manager import Callback, RunManager
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths

ProgressHandler = Callable[[Trial, dict[str, Any]], None]
_TUNE_ENV = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@dataclass(frozen=True)
class SweepContext:
    settings: SweepSettings
    directory: SweepDirectory
    manifest: Manifest | None  # None if the trials differ in their data
    validator: Any
    one_machine: bool

    def read_corpus(self, settings: DataSettings, vocabulary: Any) -> Manifest:
        return self.manifest or build_manifest(settings, vocabulary, splits=("train", "dev"))


class _TuneReporter(Callback):
    def __init__(self) -> None:
        self.reports: queue.Queue[dict[str, Any]] = queue.Queue()
        self.best: float | None = None

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        if result.step > summary.first_step:
            # Trials may differ in max_steps, so ASHA compares them at equal fractions of it.
            fraction = (result.step - summary.first_step) / (summary.max_steps - summary.first_step)
            score = getattr(result, summary.metric)
            self.best = score if self.best is None else min(score, self.best)
            progress = {"percent": 100 * fraction, "step": result.step}
            self.reports.put(progress | {"score": score, "best": self.best})


class SweepTrial(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: TrialValues) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": 0.01}])  # it only supervises

    def setup(self, config: TrialValues, sweep: SweepContext) -> None:  # type: ignore[override]
        fetch_credentials()
        torch.set_num_threads(count_node_cores())  # for the probe
        self._sweep = sweep
        self._start_trial(config)

    def reset_config(self, new_config: TrialValues) -> bool:
        self.cleanup()
        self._start_trial(new_config)
        return True

    def step(self) -> dict[str, Any]:
        return self._reporter.reports.get()

    def cleanup(self) -> None:
        self._canceled.set()
        self._thread.join()

    def _start_trial(self, config: TrialValues) -> None:
        self._reporter, self._canceled = _TuneReporter(), threading.Event()
        trial = _read_trial(self._sweep.directory, config)
        self._thread = threading.Thread(target=self._run_and_report, args=(trial,), daemon=True)
        self._thread.start()

    def _run_and_report(self, trial: Trial) -> None:
        report = {"done": True, "outcome": "pruned" if trial.outcome == "pruned" else "finished"}
        try:
            self._run_trial(trial)
        except Exception as error:  # a failed trial is a row of the results
            report |= {"outcome": "failed", "failure": str(error) or repr(error)}
        # ASHA has already received the last validation, and ignores a report without `percent`.
        best = self._reporter.best
        self._reporter.reports.put(report | {"best": math.nan if best is None else best})

    def _run_trial(self, trial: Trial) -> None:
        sweep, run_count = self._sweep, self._sweep.settings.parallel
        stored = read_trial_result(sweep.directory, trial)
        for result in stored.validations:
            assert stored.summary
            self._reporter.on_validation_end(result, stored.summary)
        if trial.outcome in ("finished", "pruned"):
            return
        sweep.directory.record(replace(trial, outcome="unfinished", error=""))
        root = sweep.directory.get_run(trial).root
        settings = resolve_run_paths(sweep.settings.make_trial_settings(trial.values, str(root)))
        with lock.hold_lock(root):
            siblings = [sweep.directory.get_run(other) for other in sweep.directory.read_trials()]
            hardware = ClusterHardware(run_count, sweep.one_machine)
            job = prepare_job(settings, sweep.read_corpus, siblings, hardware)
            placement = wait_for_placement(settings, run_count, sweep.one_machine)
            manager = RunManager(job, [self._reporter, *create_callbacks(job)])
            runs_per_machine = run_count if sweep.one_machine else 1
            Supervisor(manager, placement, sweep.validator, self._canceled, runs_per_machine).run()


class _TrialRecorder(tune.Callback):
    def __init__(self, directory: SweepDirectory, on_progress: ProgressHandler) -> None:
        self._directory, self._on_progress = directory, on_progress

    def on_trial_result(self, *, trial: Any, result: dict, **info: Any) -> None:
        if "outcome" not in result:
            self._on_progress(_read_trial(self._directory, trial.config), result)

    def on_trial_complete(self, *, trial: Any, **info: Any) -> None:
        result, stored = trial.last_result, _read_trial(self._directory, trial.config)
        # A trial that reported no outcome was pruned by ASHA.
        outcome = "finished" if stored.outcome == "finished" else result.get("outcome", "pruned")
        self._record_outcome(stored, outcome, result.get("failure", ""))

    def on_trial_error(self, *, trial: Any, **info: Any) -> None:
        stored = _read_trial(self._directory, trial.config)
        self._record_outcome(stored, "failed", "Its process died.")

    def _record_outcome(self, trial: Trial, outcome: Any, error: str) -> None:
        self._directory.record(trial := replace(trial, outcome=outcome, error=error))
        self._on_progress(trial, {})


def _read_trial(directory: SweepDirectory, config: dict[str, Any]) -> Trial:
    """Random search nests the values in Tune's `config`; Optuna does not."""
    return directory.read_trial(config.get("values", config))


def _configure_search(sweep: SweepContext) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return Tune's `param_space`, and keyword arguments for `TuneConfig`."""
    settings = sweep.settings
    if settings.searcher == "random":
        trials = sample_trials(settings.space, settings.sample_count, settings.seed)
        return {"values": tune.grid_search(trials)}, {}
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.disable_default_handler()
    space: dict[str, Any] = {}
    for name, (kind, values) in settings.space.items():
        if kind in ("grid", "choice"):
            space[name] = CategoricalDistribution(values)
        else:
            distribution = IntDistribution if isinstance(values[0], int) else FloatDistribution
            space[name] = distribution(values[0], values[1], log=kind == "loguniform")
    stored = [trial.values for trial in sweep.directory.read_trials()]
    searcher = OptunaSearch(space, "best", "min", stored, seed=settings.seed + len(stored))
    return {}, {"search_alg": searcher, "num_samples": max(settings.sample_count, len(stored))}


class _EventStopper(tune.Stopper):
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its stopper for `Tuner.restore`, which is never called."""
        return tune.stopper.NoopStopper, ()

    def __call__(self, trial_id: str, result: dict) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stop.is_set()


class _AshaScheduler(ASHAScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        """Never prune a trial whose last step is validated: that would save no compute."""
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if result.get("percent", 0) >= 100 else decision


@override_environment(_TUNE_ENV)
def run_trials(sweep: SweepContext, stop: threading.Event, on_progress: ProgressHandler) -> None:
    """Calls `on_progress(trial, metrics)` per validation, and with `{}` when the trial ends."""
    # A trial that reads its own corpus may find credentials in it, and the store must outlive it.
    publish_credentials(create_store=sweep.manifest is None)
    space, options = _configure_search(sweep)
    if sweep.settings.asha:
        options["scheduler"] = _AshaScheduler(
            "percent", "score", "min", max_t=101, grace_period=20, reduction_factor=2
        )
    trainable = tune.with_parameters(SweepTrial, sweep=sweep)
    with tempfile.TemporaryDirectory(prefix="ray_asr-") as storage_path, redirect_stdout(None):
        tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(
                max_concurrent_trials=sweep.settings.parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                **options,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=storage_path,
                callbacks=[_TrialRecorder(sweep.directory, on_progress)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                stop=_EventStopper(stop),
                verbose=0,
            ),
        ).fit()
