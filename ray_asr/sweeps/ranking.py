"""Ranking a sweep's trials, and writing results.csv, results.png and best_config.yaml."""

import io
import math
from dataclasses import dataclass
from operator import attrgetter

from matplotlib.figure import Figure

from ray_asr.common.spreadsheet import format_csv
from ray_asr.config.sweep import SearchSpace
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import (
    ValidationResult,
    ValidationStore,
    get_rank_key,
    rank_results,
)
from ray_asr.sweeps.trials import SweepDirectory, Trial


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    summary: RunSummary | None  # None if the trial never started
    validations: list[ValidationResult]

    @property
    def metric(self) -> str:
        return self.summary.metric if self.summary else "wer"

    @property
    def best(self) -> ValidationResult | None:
        """Excludes the base model's validation, which is the same for every trial."""
        return next(iter(rank_results(self.validations[1:], self.metric)), None)

    @property
    def score(self) -> float:
        return getattr(self.best, self.metric) if self.best else math.inf


@dataclass(frozen=True)
class SweepResults:
    output_dir: str
    trials: list[TrialResult]  # best first

    @property
    def winner(self) -> TrialResult | None:
        return next((r for r in self.trials if r.best and r.trial.outcome != "failed"), None)


def read_trial_result(directory: SweepDirectory, trial: Trial) -> TrialResult:
    run = directory.get_run(trial)
    summary = RunSummary.read(run) if run.read_summary() else None
    curve = ValidationStore(run, summary.metric).by_step if summary else []
    return TrialResult(trial, summary, curve)


def rank_trials(directory: SweepDirectory, space: SearchSpace) -> SweepResults:
    ranked = sorted(
        (read_trial_result(directory, trial) for trial in directory.read_trials()),
        key=lambda r: (
            r.trial.outcome == "failed",
            get_rank_key(r.best, r.metric) if r.best else (math.inf,),
        ),
    )
    results, root = SweepResults(str(directory.root), ranked), directory.root
    (root / "results.csv").write(_format_results_csv(ranked, space))
    if winner := results.winner:
        (root / "results.png").write(_plot_results([r for r in ranked if r.best], space))
        settings = directory.get_run(winner.trial).read_settings()
        best_settings = settings.model_copy(update={"output_dir": None})
        (root / "best_config.yaml").write(best_settings.to_yaml())
    return results


def _format_results_csv(results: list[TrialResult], space: SearchSpace) -> str:
    scores = ["wer", "cer", "loop_rate", "val_loss"]
    header = ["rank", "trial", "outcome", *space, *scores, "best_step", "steps", "rollbacks"]
    rows = []
    for rank, result in enumerate(results, 1):
        trial = result.trial
        row = [rank, trial.name, trial.outcome, *(trial.values[name] for name in space)]
        row += [getattr(result.best, name, "") for name in [*scores, "step"]]
        row += [getattr(result.summary, name, "") for name in ["step", "rollbacks"]]
        rows.append([*row, trial.error])
    return format_csv([*header, "error"], rows)


def _plot_results(results: list[TrialResult], space: SearchSpace) -> bytes:
    metric = results[0].metric
    figure = Figure(figsize=(5.5 + 3 * len(space), 4), dpi=120, layout="constrained")
    curves, *by_setting = figure.subplots(1, 1 + len(space), width_ratios=[1.8] + [1] * len(space))
    for rank, result in enumerate(results, 1):
        style = ":" if result.trial.outcome == "pruned" else "-"
        points = map(attrgetter("step", metric), result.validations)
        label = f"{rank}. {result.trial}".replace("$", r"\$") if rank <= 10 else None
        (line,) = curves.plot(*zip(*points, strict=True), style, marker=".", label=label)
        marker, marker_size = ("*", 12) if rank == 1 else ("o", 6)
        for axes, name in zip(by_setting, space, strict=True):
            value = result.trial.values[name]
            is_numeric = all(type(option) in (int, float) for option in space[name][1])
            x = value if is_numeric else str(value).replace("$", r"\$")
            axes.plot(x, result.score, marker, color=line.get_color(), ms=marker_size)
    ylabel = f"validation {metric.upper()}"
    curves.set(xlabel="step", ylabel=ylabel, title="Trials (dotted: pruned)")
    curves.legend(fontsize=7)
    for axes, (name, (kind, _)) in zip(by_setting, space.items(), strict=True):
        axes.set(xlabel=name, title=f"Best {metric.upper()}")
        if kind == "loguniform":
            axes.set_xscale("log")
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()
