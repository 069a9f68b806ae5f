"""`ray-asr sweep`."""

import shlex

from ray_asr.cluster.sweep_launch import launch_sweep
from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table
from ray_asr.config.sweep import SweepSettings
from ray_asr.monitoring.weights_and_biases import check_wandb_installed
from ray_asr.sweeps.ranking import SweepResults
from ray_asr.sweeps.setup import check_searcher_installed, resolve_sweep_paths


def run_command(settings: SweepSettings) -> SweepResults:
    check_searcher_installed(settings.searcher)
    check_wandb_installed(settings)
    return launch_sweep(resolve_sweep_paths(settings))


def print_result(results: SweepResults, settings: SweepSettings) -> None:
    assert results.winner and results.winner.summary
    metric, root = results.winner.metric.upper(), StoragePath.parse(results.output_dir)
    rows = []
    for rank, result in enumerate(results.trials, 1):
        best = [f"{result.score:.4f}", str(result.best.step)] if result.best else ["", ""]
        rollbacks = str(result.summary.rollbacks) if result.summary else ""
        values = result.trial.formatted_values.values()
        rows.append([str(rank), *values, *best, rollbacks, result.trial.outcome])
    header = ["rank", *settings.space, f"best {metric}", "at step", "rollbacks", "outcome"]
    print(format_table(rows, header))
    print(f"\nBest trial: {results.winner.summary.verdict()}")
    print(f"Table and plot: {root / 'results.csv'}, results.png")
    config = shlex.quote(str(root / "best_config.yaml"))
    print(f"To train with it: ray-asr train --config {config} --output-dir RUN")
