"""The study's results table, and its fastest, most accurate and smallest methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, get_args

from ray_asr.common.records import Key
from ray_asr.common.spreadsheet import format_csv
from ray_asr.config.quantize import MethodName
from ray_asr.evaluation.results import Difference
from ray_asr.metrics import scores
from ray_asr.quantization.timing import Measurement

BASELINE = "fp32"
ALL_METHODS: tuple[str, ...] = get_args(MethodName)
SETS = ("clean", "hard")
_COST_COLUMNS = ("rtf", "size_mb", "peak_memory_mb", "peak_gpu_mb", "runtime")


@dataclass(frozen=True)
class MethodResult:
    """A trial's measurement, or the reason that it failed or was skipped."""

    method: Annotated[str, Key("method")]
    device: Annotated[str, Key("device")]
    measurement: Annotated[Measurement | None, Key("timed")] = None
    size_bytes: Annotated[int, Key("size_bytes")] = 0
    reason: Annotated[str, Key("reason")] = ""


@dataclass(frozen=True)
class ErrorRate:
    """One method's error rate on one set. Fields other than `wer` and `cer` use the main metric."""

    wer: float
    cer: float
    value: float
    low: float
    high: float
    difference: Difference | None  # from fp32 on the same device


@dataclass(frozen=True)
class ResultRow:
    method: str
    device: str
    reason: str = ""  # why it was not measured
    error_rates: dict[str, ErrorRate] = field(default_factory=dict)  # by set
    rtf: float = 0.0
    size_mb: float = 0.0
    peak_memory_mb: float = 0.0
    peak_gpu_mb: float | None = None
    runtime: str = ""

    @property
    def mean_error_rate(self) -> float:
        return sum(rate.value for rate in self.error_rates.values()) / len(SETS)

    def is_within_budget(self, budget: float) -> bool:
        diffs = [rate.difference for rate in self.error_rates.values()]
        return bool(diffs) and all(diff and round(diff.value, 9) <= budget for diff in diffs)


_PICK_KEYS: dict[str, Callable[[ResultRow], tuple[float, float]]] = {
    "fastest": lambda row: (row.rtf, row.mean_error_rate),
    "most accurate": lambda row: (row.mean_error_rate, row.rtf),
    "smallest": lambda row: (row.size_mb, row.mean_error_rate),
}


@dataclass(frozen=True)
class StudyResults:
    rows: list[ResultRow]
    metric: str  # wer, or cer for a language that is written without spaces
    budget: float
    clip_counts: dict[str, int]  # by set

    @property
    def picks(self) -> dict[str, dict[str, str]]:
        """For each device, the fastest, most accurate and smallest method within the budget."""
        by_device: dict[str, list[ResultRow]] = {}
        for row in self.rows:
            if row.is_within_budget(self.budget):
                by_device.setdefault(row.device, []).append(row)
        return {
            device: {name: min(rows, key=key).method for name, key in _PICK_KEYS.items()}
            for device, rows in by_device.items()
        }

    def get_pick_names(self, row: ResultRow) -> list[str]:
        picks = self.picks.get(row.device, {})
        return [name for name, method in picks.items() if method == row.method]

    def _get_cells(self, row: ResultRow) -> dict[str, object]:
        cells: dict[str, object] = {"pick": "; ".join(self.get_pick_names(row))}
        for column in ("method", "device", "reason", *(_COST_COLUMNS if row.error_rates else ())):
            cells[column] = getattr(row, column)
        for name, rate in row.error_rates.items():
            cells |= {f"wer_{name}": rate.wer, f"cer_{name}": rate.cer}
            for stem, ci in [(f"{self.metric}_{name}", rate), (f"diff_{name}", rate.difference)]:
                if ci:
                    cells |= {stem: ci.value, f"{stem}_low": ci.low, f"{stem}_high": ci.high}
        return {k: round(v, 5) if isinstance(v, float) else v for k, v in cells.items()}

    def format_csv(self) -> str:
        stems = [f"{prefix}_{name}" for prefix in (self.metric, "diff") for name in SETS]
        other_metric = "cer" if self.metric == "wer" else "wer"
        header = ["method", "device", *(s + end for s in stems for end in ("", "_low", "_high"))]
        header += [*(f"{other_metric}_{name}" for name in SETS), *_COST_COLUMNS, "pick", "reason"]
        return format_csv(header, (map(self._get_cells(row).get, header) for row in self.rows))


def _build_row(result: MethodResult, baseline: Measurement | None, metric: str) -> ResultRow:
    if not (measurement := result.measurement):
        return ResultRow(result.method, result.device, result.reason)
    rates, outputs = {}, measurement.sets.values()
    for name, output in measurement.sets.items():
        total, diff = scores.aggregate_scores(output.scores), None
        if baseline and len((fp32 := baseline.sets[name]).clips) == len(output.clips):
            diff = Difference(*scores.compute_paired_difference(output.scores, fp32.scores, metric))
        interval = scores.compute_bootstrap_interval(output.scores, metric)
        rates[name] = ErrorRate(total.wer, total.cer, getattr(total, metric), *interval, diff)
    return ResultRow(
        result.method,
        result.device,
        error_rates=rates,
        rtf=sum(out.compute_sec for out in outputs) / sum(out.audio_sec for out in outputs),
        size_mb=result.size_bytes / 1e6,
        peak_memory_mb=measurement.peak_memory_bytes / 1e6,
        peak_gpu_mb=measurement.peak_gpu_bytes and measurement.peak_gpu_bytes / 1e6,
        runtime=measurement.sets["clean"].runtime,
    )


def tabulate_results(results: Sequence[MethodResult], metric: str, budget: float) -> StudyResults:
    baselines = {r.device: r.measurement for r in results if r.method == BASELINE}
    sets = next((result.measurement.sets for result in results if result.measurement), {})
    rows = [_build_row(result, baselines.get(result.device), metric) for result in results]
    return StudyResults(rows, metric, budget, {name: len(out.clips) for name, out in sets.items()})
