"""`ray-asr train`."""

from contextlib import ExitStack

from ray_asr.cluster.launch import Launcher
from ray_asr.cluster.train_launch import launch_training
from ray_asr.common.console import format_duration
from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table
from ray_asr.config.base import Settings
from ray_asr.config.train import TrainSettings
from ray_asr.monitoring.weights_and_biases import check_wandb_installed
from ray_asr.reporting.group_scores import format_group_scores
from ray_asr.runs import lock
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory
from ray_asr.runs.summary import RunSummary
from ray_asr.training.dry_run import DryRun, DryRunEstimate, use_temporary_run_directory
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths


def run_command(settings: TrainSettings) -> RunSummary | DryRunEstimate:
    """Return an estimate for the full run if `settings.dry_run` is set."""
    settings = resolve_run_paths(settings)
    check_wandb_installed(settings)
    with ExitStack() as stack:
        if settings.dry_run:
            settings = stack.enter_context(use_temporary_run_directory(settings))
        stack.enter_context(lock.hold_lock(StoragePath.parse(settings.output_dir or "")))
        launcher = Launcher(stack, settings, verbose=settings.verbose)
        job = prepare_job(settings, launcher.read_corpus, hardware=launcher.get_hardware())
        if not settings.dry_run:
            return launch_training(job, launcher)
        dry_run = DryRun(job)
        return dry_run.estimate(launch_training(dry_run.job, launcher))


def print_result(summary: RunSummary | DryRunEstimate, settings: Settings) -> None:
    if isinstance(summary, DryRunEstimate):
        print(f"\nThe dry run passed, and saved nothing. Estimate for the full run:\n{summary}")
        return
    outcome = "Stopped early" if summary.status == "early_stopped" else "Finished"
    root, elapsed = StoragePath.parse(summary.output_dir), format_duration(summary.elapsed_sec)
    print(f"\n{outcome} at step {summary.step}, after {elapsed} of training.")
    if summary.message:
        print(summary.message)
    print(summary.verdict())
    if groups := format_group_scores(RunHistory.read(RunDirectory(root))):
        print(groups)
    if summary.rollbacks:
        print(f"Rollbacks: {summary.rollbacks}; see events.jsonl.")
    if skipped := summary.skipped_validations:
        print(f"{len(skipped)} validations were skipped. Raise --val-every or lower --val-samples.")
    if check := summary.regression_check:
        print(f"\n{check.format_text()}\n")
        for warning in check.warnings:
            print(f"Warning: {warning}")
    outputs = {"Best model": "best_model", "Report": "report.html"}
    print(format_table((title, str(root / name)) for title, name in outputs.items()))
