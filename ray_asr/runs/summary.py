"""summary.json: a run's status, progress, and base and best error rates."""

import platform
import time
from dataclasses import dataclass, field
from importlib import metadata
from typing import Annotated, Literal

from ray_asr.common.errors import UserError
from ray_asr.common.records import Key, dump_record, format_versioned_json, parse_record
from ray_asr.common.version import __version__
from ray_asr.runs.directory import SUMMARY_VERSION, RunDirectory
from ray_asr.runs.regression_store import find_first_check, read_checks
from ray_asr.runs.regression_summary import RegressionSummary, compare_checks
from ray_asr.runs.validation_store import ValidationStore

Status = Literal["running", "finished", "early_stopped", "stopped", "failed"]


def _get_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("ray", "torch", "transformers")}
    return {"ray_asr": __version__, "python": platform.python_version(), **libraries}


@dataclass
class RunSummary:
    output_dir: Annotated[str, Key("output_dir")]
    model: Annotated[str, Key("model")]
    language: Annotated[str, Key("language")]
    metric: Annotated[str, Key("metric")]  # the error rate that ranks checkpoints: wer or cer
    first_step: Annotated[int, Key("first_step")]
    max_steps: Annotated[int, Key("max_steps")]
    step: Annotated[int, Key("step")]
    status: Annotated[Status, Key("status")] = "running"
    message: Annotated[str, Key("message")] = ""
    best_step: Annotated[int | None, Key("best_step")] = None
    base_wer: Annotated[float | None, Key("base_wer")] = None
    best_wer: Annotated[float | None, Key("best_wer")] = None
    base_cer: Annotated[float | None, Key("base_cer")] = None
    best_cer: Annotated[float | None, Key("best_cer")] = None
    regression_check: Annotated[RegressionSummary | None, Key("regression_check")] = None
    rollbacks: Annotated[int, Key("rollbacks")] = 0
    skipped_validations: Annotated[list[int], Key("skipped_validations")] = field(
        default_factory=list
    )
    device: Annotated[str, Key("device")] = ""
    precision: Annotated[str, Key("precision")] = ""
    elapsed_sec: Annotated[float, Key("elapsed_sec")] = 0.0
    seconds: Annotated[dict[str, float], Key("seconds")] = field(default_factory=dict)  # by phase
    updated_at: Annotated[float, Key("updated_at")] = 0.0
    versions: Annotated[dict[str, str], Key("versions")] = field(default_factory=_get_versions)

    def update_scores(self, validations: ValidationStore) -> None:
        self.skipped_validations = validations.skipped
        if not validations.ranked:
            return
        base, best = validations.by_step[0], validations.ranked[0]
        self.base_wer, self.base_cer = base.wer, base.cer
        self.best_step, self.best_wer, self.best_cer = best.step, best.wer, best.cer
        checks = read_checks(validations.run)
        ranked = (checks.get((result.step, result.weights)) for result in validations.ranked)
        after = next((check for check in ranked if check and check.step != self.first_step), None)
        self.regression_check = compare_checks(find_first_check(checks, self.first_step), after)

    def verdict(self) -> str:
        """One sentence that compares the best checkpoint with the base model on `metric`."""
        base, best = (getattr(self, f"{prefix}_{self.metric}") for prefix in ("base", "best"))
        name = self.metric.upper()
        if base is None:
            return "No validation has finished yet."
        if best < base:
            return (
                f"Validation {name} fell from {base:.4f} to {best:.4f} "
                f"({1 - best / base:.0%} fewer errors), at step {self.best_step}."
            )
        relation = "is" if self.best_step == self.first_step else "only equals"
        outcome = "has not helped yet" if self.status in ("running", "stopped") else "did not help"
        return (
            f"Training {outcome}: no checkpoint improved on the base model's validation {name} of "
            f"{base:.4f}, so best_model {relation} the base model."
        )

    def write(self, run: RunDirectory) -> None:
        self.updated_at = time.time()
        content = format_versioned_json(dump_record(self), SUMMARY_VERSION, indent=1)
        (run / "summary.json").write(content)

    @classmethod
    def read(cls, run: RunDirectory) -> RunSummary:
        if not (content := run.read_summary()):
            raise UserError(f"{run.root} has no summary.json yet. Start or resume the run first.")
        return parse_record(cls, content)
