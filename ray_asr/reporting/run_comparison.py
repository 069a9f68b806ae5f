"""Several runs side by side: their results, differing settings, paired differences and curves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ray_asr.common.console import format_duration
from ray_asr.config.base import ensure_list
from ray_asr.metrics.scores import ClipScore, compute_paired_difference, describe_difference
from ray_asr.reporting import charts
from ray_asr.reporting.page import load_template, read_settings
from ray_asr.runs.history import RunHistory
from ray_asr.runs.scored_clips import read_scored_clips

_COLOR_COUNT = 6  # in head.html.jinja


@dataclass(frozen=True)
class PairedDifference:
    """A run's best error rate minus the first run's, on their common validation clips."""

    clips: int
    value: float
    low: float  # of the 95% confidence interval
    high: float


@dataclass(frozen=True)
class RunComparison:
    metric: str  # the first run's
    histories: dict[str, RunHistory] = field(repr=False)  # by name, as below
    settings: dict[str, list[Any]]  # of those that differ, each run's value
    differences: dict[str, PairedDifference | None]  # None without common clips

    def _format_result(self, name: str, history: RunHistory) -> list[str]:
        summary, best = history.summary, next(iter(history.validations.ranked), None)
        rates = [f"{getattr(r, self.metric):.4f}" if r else "" for r in (history.base, best)]
        times = str(summary.step), format_duration(summary.elapsed_sec)
        return [name, history.state, *times, *rates, str(best.step) if best else ""]

    def format_tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Each table's title and rows. The first row is the header."""
        metric, names = self.metric.upper(), list(self.histories)
        header = ["run", "status", "steps", "time", f"base {metric}", f"best {metric}", "at step"]
        yield "Validation", [header, *(self._format_result(*x) for x in self.histories.items())]
        rows = [["run", "clips", "difference", "95% interval", ""]]
        for name, change in self.differences.items():
            if not change:
                rows.append([name, "0", "", "", "no validation clips in common"])
                continue
            verdict = describe_difference(change.low, change.high)
            interval = f"{change.low:+.4f} to {change.high:+.4f}"
            rows.append([name, str(change.clips), f"{change.value:+.4f}", interval, verdict])
        if self.differences:
            yield f"Best {metric} minus that of {names[0]}, on the same clips", rows
        if self.settings:
            rows = [[key, *map(_format_value, values)] for key, values in self.settings.items()]
            yield "Settings that differ", [["setting", *names], *rows]

    def _build_charts(self) -> Iterator[charts.Chart | None]:
        histories = self.histories.values()
        curves = {
            f"Validation {self.metric.upper()}": self.metric,
            "Validation loss": "val_loss",
            "Training loss": "",
        }
        first = min(history.summary.first_step for history in histories)
        steps = [row.step for history in histories for row in history.steps]
        steps += [result.step for history in histories for result in history.validations.by_step]
        for title, column in curves.items():
            series = []
            for index, (name, history) in enumerate(self.histories.items()):
                points: charts.Points
                if column:
                    points = [(r.step, getattr(r, column)) for r in history.validations.by_step]
                else:
                    points = charts.smooth_points([(r.step, r.loss) for r in history.steps])
                css_class = f"color-{index % _COLOR_COUNT}"
                series.append(charts.Series(name, css_class, points, has_markers=bool(column)))
            yield charts.layout_chart(title, series, (first, max([first + 1, *steps])), {})

    def render_page(self) -> str:
        curves = list(filter(None, self._build_charts()))
        template = load_template("run_comparison.html.jinja")
        return template.render(tables=self.format_tables(), charts=curves, layout=charts)


def _format_value(value: Any) -> str:
    return "" if value is None else ", ".join(map(str, ensure_list(value)))


def _read_best_scores(history: RunHistory) -> dict[tuple[Any, ...], ClipScore]:
    """Keyed so that a clip matches only if its reference was normalized to the same lengths."""
    with suppress(OSError, ValueError, IndexError):
        clips = read_scored_clips(history.run, history.validations.ranked[0]).values()
        return {
            (c.name, c.row["text"], c.score.words, c.score.chars): c.score
            for c in clips
            if c.row["weight"]
        }
    return {}


def compare_runs(histories: Sequence[RunHistory]) -> RunComparison:
    named = {history.run.root.name: history for history in histories}
    if len(named) < len(histories):
        named = {str(history.run.root): history for history in histories}
    values = [read_settings(history)[1] for history in named.values()]
    keys = dict.fromkeys(key for settings in values for key in settings if key != "output_dir")
    columns = {key: [settings.get(key) for settings in values] for key in keys}
    differing = {key: row for key, row in columns.items() if row.count(row[0]) < len(row)}
    metric, differences = histories[0].summary.metric, {}
    baseline, *others = map(_read_best_scores, named.values())
    for name, scores in zip(list(named)[1:], others, strict=True):
        common = [key for key in baseline if key in scores]
        a, b = ([side[key] for key in common] for side in (scores, baseline))
        change = PairedDifference(len(a), *compute_paired_difference(a, b, metric)) if a else None
        differences[name] = change
    return RunComparison(metric, named, differing, differences)
