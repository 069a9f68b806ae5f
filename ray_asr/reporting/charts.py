"""Chart layout for the report's inline SVG.

No plotting library is used: the report is rendered during training, so it must take milliseconds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ray_asr.runs.history import RunHistory

Points = Sequence[tuple[float, float]]

LEFT, RIGHT, TOP, BOTTOM = 84, 470, 12, 200
_MAX_POINTS = 600
_LOG_RATIO = 20  # above this max/min ratio, a linear axis would flatten all but the peak


@dataclass(frozen=True)
class Series:
    label: str
    css_class: str
    points: Points
    has_line: bool = True
    has_markers: bool = False


@dataclass(frozen=True)
class Marker:
    x: float
    y: float
    tooltip: str


@dataclass(frozen=True)
class RenderedSeries:
    series: Series
    polyline: str  # the SVG `points` attribute
    markers: list[Marker]


@dataclass(frozen=True)
class Chart:
    title: str
    rendered: list[RenderedSeries]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    event_lines: dict[str, list[float]]  # x coordinates of vertical lines, by label


def downsample_points(points: Points) -> Points:
    """Keep each bucket's minimum and maximum, so that no spike is lost."""
    size = math.ceil(len(points) / (_MAX_POINTS // 2))
    if size <= 2:
        return points
    buckets = (points[start : start + size] for start in range(0, len(points), size))
    return sorted(
        {select(bucket, key=lambda p: p[1]) for bucket in buckets for select in (min, max)}
    )


def _choose_tick_interval(span: float) -> float:
    power = 10 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= span)


def _compute_y_ticks(values: Sequence[float], allow_log: bool) -> tuple[list[float], bool]:
    """The tick values, and whether the axis is logarithmic."""
    low, high = min(values), max(values)
    if allow_log and low > 0 and high > _LOG_RATIO * low:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        stride = math.ceil((last - first) / 6)
        return [10.0**power for power in range(first, last + stride, stride)], True
    interval = _choose_tick_interval(high if high > 0 else 1)
    return [interval * index for index in range(max(math.ceil(high / interval), 1) + 1)], False


def layout_chart(
    title: str,
    series: Sequence[Series],
    step_range: tuple[int, int],
    event_steps: dict[str, list[int]],
    format_value: Callable[[float], str] = "{:.3g}".format,
    allow_log: bool = True,
) -> Chart | None:
    finite = [downsample_points([p for p in s.points if math.isfinite(p[1])]) for s in series]
    if not any(finite):
        return None
    ticks, is_log = _compute_y_ticks([y for points in finite for _, y in points], allow_log)
    scale: Callable[[float], float] = math.log10 if is_log else float
    first, last = step_range

    def to_x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step - first) / (last - first), 1)

    def to_y(value: float) -> float:
        fraction = (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return round(BOTTOM - (BOTTOM - TOP) * fraction, 1)

    def render_series(curve: Series, points: Points) -> RenderedSeries:
        polyline = " ".join(f"{to_x(x)},{to_y(y)}" for x, y in points if curve.has_line)
        marked = points if curve.has_markers or len(points) == 1 else []
        markers = [Marker(to_x(x), to_y(y), f"step {x:,}: {format_value(y)}") for x, y in marked]
        return RenderedSeries(curve, polyline, markers)

    stride = max(int(_choose_tick_interval(last - first)), 1)
    return Chart(
        title + " (log scale)" * is_log,
        [render_series(s, points) for s, points in zip(series, finite, strict=True) if points],
        [(to_x(x), f"{x:,}") for x in range(-(-first // stride) * stride, last + 1, stride)],
        [(to_y(tick), format_value(tick)) for tick in ticks],
        {label: sorted(set(map(to_x, steps))) for label, steps in event_steps.items() if steps},
    )


def smooth_points(points: Points) -> Points:
    if (width := len(points) // 50 * 2 + 1) == 1:
        return points
    steps, values = np.array(points).T
    window = np.ones(width)
    means = np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")
    return list(zip(steps.astype(int).tolist(), means.tolist(), strict=True))


def _format_scientific(value: float) -> str:
    return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-") if value else "0"


def build_charts(history: RunHistory) -> list[Chart]:
    rows, results, summary = history.steps, history.validations.by_step, history.summary
    dropped = [event.step for event in history.events if event.kind == "dropped_batch"]
    rollbacks = {"rollback": [event.step for event in history.events if event.kind == "rollback"]}
    steps = [summary.first_step, summary.step, *dropped, *rollbacks["rollback"]]
    steps += [row.step for row in rows] + [result.step for result in results]
    span = min(steps), max(*steps, min(steps) + 1)

    def get_train_points(column: str) -> Points:
        return [(row.step, getattr(row, column)) for row in rows]

    def make_val_series(label: str, css_class: str, column: str) -> Series:
        points = [(result.step, getattr(result, column)) for result in results]
        return Series(label, css_class, points, has_markers=True)

    errors = [make_val_series("WER", "first", "wer"), make_val_series("CER", "second", "cer")]
    loss = [Series("training", "second", smooth_points(get_train_points("loss")))]
    loss += [make_val_series("validation", "first", "val_loss")]
    spikes = [(row.step, row.grad_norm) for row in rows if row.spike_tier == 1]
    norm = [Series("norm", "second", get_train_points("grad_norm"))]
    norm += [Series("spike", "spike", spikes, has_line=False, has_markers=True)]
    loops = [make_val_series("fraction of clips", "first", "loop_rate")]
    lr = [Series("AdamW", "second", get_train_points("lr_adamw"))]
    lr += [Series("Turbo-Muon", "first", [p for p in get_train_points("lr_muon") if p[1]])]
    speeds = smooth_points(get_train_points("speech_per_sec"))
    throughput = [Series("audio seconds per second", "second", speeds)]
    charts = [
        layout_chart("Validation error rate", errors, span, rollbacks),
        layout_chart("Loss", loss, span, rollbacks),
        layout_chart("Gradient norm", norm, span, {"dropped batch": dropped} | rollbacks),
        layout_chart("Repetition loops", loops, span, {}, allow_log=False),
        layout_chart("Learning rate", lr, span, rollbacks, _format_scientific, allow_log=False),
        layout_chart("Throughput", throughput, span, {}, allow_log=False),
    ]
    return [chart for chart in charts if chart]
