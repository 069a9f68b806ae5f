"""The study's plot: error rate, real-time factor and size side by side, one row per method."""

import io

from matplotlib.figure import Figure

from ray_asr.quantization.results import SETS, StudyResults

_SET_COLORS = ("#1f6fb2", "#d1701c")
_PICKED, _WITHIN, _OVER = "#1b7f4b", "#8fb8a2", "#c9c9c9"  # bar colors, by the WER budget


def plot_results(results: StudyResults) -> bytes:
    """Render the plot as a PNG."""
    rows = [row for row in results.rows if row.error_rates]
    positions, metric, budget = range(len(rows)), results.metric.upper(), results.budget
    figure = Figure(figsize=(12, 1.7 + 0.34 * len(rows)), dpi=120, layout="constrained")
    error_ax, speed_ax, size_ax = figure.subplots(1, 3, sharey=True, width_ratios=[3, 2, 2])
    for name, color, offset in zip(SETS, _SET_COLORS, (-0.15, 0.15), strict=True):
        rates, ys = [row.error_rates[name] for row in rows], [y + offset for y in positions]
        error_ax.hlines(ys, [r.low for r in rates], [r.high for r in rates], color, lw=1)
        label = f"{name}, {results.clip_counts[name]} clips"
        error_ax.plot([rate.value for rate in rates], ys, "o", color=color, ms=4, label=label)
        error_ax.axvline(rates[0].value, color=color, lw=0.6, ls=":")
    error_ax.set(title=f"{metric}, with 95% confidence intervals", xlim=(0, None))
    has_several_devices = len({row.device for row in rows}) > 1
    colors, labels = [], []
    for row in rows:
        picks = results.get_pick_names(row)
        colors.append(_PICKED if picks else _WITHIN if row.is_within_budget(budget) else _OVER)
        notes = [row.device] * has_several_devices + picks
        labels.append(row.method + f" ({', '.join(notes)})" * bool(notes))
    for ax, title, values, format in [
        (speed_ax, "Real-time factor (lower is faster)", [row.rtf for row in rows], "%.3f"),
        (size_ax, "Size on disk (MB)", [row.size_mb for row in rows], "%.0f"),
    ]:
        ax.bar_label(ax.barh(positions, values, color=colors), fmt=format, padding=3, fontsize=8)
        ax.set(title=title, xmargin=0.16)
        ax.tick_params(left=False)
    error_ax.set_yticks(positions, labels)
    error_ax.set_ylim(len(rows) - 0.4, -0.6)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    within = f"within {budget:g} {metric} of fp32"
    for color, label in [(_PICKED, "picked"), (_WITHIN, within), (_OVER, "over that budget")]:
        size_ax.plot([], [], "s", color=color, label=label)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
