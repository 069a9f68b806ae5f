"""A run's gauges on Ray's Prometheus endpoint, which prefixes each name with `ray_`."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ray_asr.runs.logs import StepRow
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training.run_manager import Callback

GAUGES = {
    "step": "The last optimizer step.",
    "max_steps": "The step at which the run ends.",
    "loss": "The training loss of the last step.",
    "grad_norm": "The gradient norm before clipping.",
    "grad_z": "The z-score of the gradient norm.",
    "rollbacks": "Rollbacks since the run started.",
    "speech_per_second": "Training throughput, in audio seconds per second.",
    "data_wait_share": "The fraction of recent training time spent waiting for data.",
    "wer": "The word error rate of the last validation.",
    "cer": "The character error rate of the last validation.",
    "best_wer": "The word error rate of the best checkpoint.",
    "val_loss": "The loss of the last validation.",
    "loop_rate": "The fraction of the last validation's clips with a repetition loop.",
    "validation_lag_steps": "Steps since the oldest checkpoint pending validation.",
    "validations_waiting": "The number of checkpoints pending validation.",
}
_PUBLISH_INTERVAL_SEC = 2


class PrometheusCallback(Callback):
    def __init__(self, run_name: str) -> None:
        self._run_name, self._published_at = run_name, 0.0
        self._values: dict[str, float | None] = {}
        self._previous_seconds: dict[str, float] = {}

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None:
        self._values |= {"loss": row.loss, "grad_norm": row.grad_norm, "grad_z": row.gn_z}
        self._values["speech_per_second"] = row.speech_per_sec

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        for name in ("wer", "cer", "val_loss", "loop_rate"):
            self._values[name] = getattr(result, name)

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        if time.monotonic() - self._published_at < _PUBLISH_INTERVAL_SEC:
            return
        self._published_at = time.monotonic()
        for name in ("step", "max_steps", "rollbacks", "best_wer"):
            self._values[name] = getattr(summary, name)
        self._values["validations_waiting"] = len(pending_steps)
        self._values["validation_lag_steps"] = summary.step - min([summary.step, *pending_steps])
        previous, self._previous_seconds = self._previous_seconds, summary.seconds
        deltas = {phase: total - previous.get(phase, 0) for phase, total in summary.seconds.items()}
        if sum(deltas.values()) > 0:
            self._values["data_wait_share"] = deltas.get("data_wait", 0) / sum(deltas.values())
        # Set every gauge: Ray drops one that is not set between two scrapes.
        for name, value in self._values.items():
            if value is not None and math.isfinite(value):
                self._gauges[name].set(value, {"run": self._run_name})

    @cached_property
    def _gauges(self) -> dict[str, Any]:
        # Only a connected supervisor polls, so Ray's environment is set before this import.
        from ray.util.metrics import Gauge

        return {name: Gauge(f"asr_{name}", text, ("run",)) for name, text in GAUGES.items()}
