"""Running a sweep's trials on Ray, and ranking them."""

from contextlib import ExitStack
from typing import Any

from ray_asr.cluster.launch import Launcher, handle_stop_signals
from ray_asr.common.console import log_info
from ray_asr.common.errors import RayAsrError, StoppedError
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import DataSettings
from ray_asr.config.sweep import SweepSettings
from ray_asr.runs import lock
from ray_asr.sweeps.ranking import SweepResults, rank_trials
from ray_asr.sweeps.trials import SweepDirectory, Trial, sample_trials
from ray_asr.training.setup.resume import DEFAULT_MODEL, ResumeSource


def _log_trial(trial: Trial, metrics: dict[str, Any]) -> None:
    if metrics:
        log_info(f"{trial}: step {metrics['step']}, error rate {metrics['score']:.4f}")
    else:
        log_info(f"{trial}: {trial.outcome}{f' ({trial.error})' if trial.error else ''}")


def _log_sweep(settings: SweepSettings, directory: SweepDirectory) -> None:
    trial_count, names = settings.sample_count, ", ".join(settings.space)
    if settings.searcher == "random":
        trial_count = len(sample_trials(settings.space, trial_count, settings.seed))
    log_info(f"Sweep      {trial_count} trials over {names}, {settings.parallel} at a time")
    log_info(f"Trials     {directory.root / 'trials'}, each a run that `ray-asr status` can show")


def launch_sweep(settings: SweepSettings) -> SweepResults:
    directory = SweepDirectory(StoragePath.parse(settings.output_dir or ""))
    with lock.hold_lock(directory.root), ExitStack() as stack:
        launcher = Launcher(stack, settings, settings.parallel, settings.verbose)
        # Read the first trial's corpus even if trials don't share it, so that bad data fails early.
        first_values = sample_trials(settings.space, 1, settings.seed)[0]
        first_trial = settings.model_copy(update=settings.expand_variant(first_values))
        vocabulary = ResumeSource(first_trial.model or DEFAULT_MODEL).check_model().vocabulary
        manifest = launcher.read_corpus(first_trial, vocabulary)
        corpus_varies = settings.varied_names & {*DataSettings.model_fields, "model", "resume"}
        directory.claim(settings)
        placement = launcher.resolve_placement(settings)
        launcher.check_shared_storage(directory.root / "sweep.json", manifest.clips)
        _log_sweep(settings, directory)
        # Import after connecting: Ray reads its environment variables on first import.
        from ray_asr.cluster.sweep import SweepContext, run_trials
        from ray_asr.cluster.validator import start_validator

        validator = stack.enter_context(start_validator(placement))
        shared = None if corpus_varies else manifest
        context = SweepContext(settings, directory, shared, validator, placement.one_machine)
        with handle_stop_signals() as stop:
            run_trials(context, stop, _log_trial)
        results = rank_trials(directory, settings.space)
    if stop.is_set():
        raise StoppedError("the trials so far are saved. Run the same command to resume.")
    if not results.winner:
        error = next((result.trial.error for result in results.trials if result.trial.error), "")
        raise RayAsrError(f"No trial reached a validation. {error}")
    return results
