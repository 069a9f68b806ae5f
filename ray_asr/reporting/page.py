"""Rendering report.html: one file with no scripts, which makes no network request."""

import time
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any

import jinja2
import yaml

from ray_asr.common.console import format_duration
from ray_asr.common.credentials import redact_credentials
from ray_asr.common.storage import StoragePath
from ray_asr.reporting import audio, charts
from ray_asr.reporting.comparison import Comparison, compare_validations
from ray_asr.reporting.group_scores import compare_groups
from ray_asr.reporting.warnings import collect_warnings
from ray_asr.runs.history import RunHistory

REPORT_FILE = "report.html"
_MIN_CLIPS = 10  # with fewer, the bootstrap confidence interval is far too narrow
_PHASE_LABELS = {
    "gradients": "Forward and backward passes",
    "optimizer": "Optimizer",
    "data_wait": "Waiting for data",
    "saving": "Snapshots and checkpoints",
}

# The best checkpoint changes far less often than the report is rendered.
_compare_cached = lru_cache(maxsize=8)(compare_validations)


@cache
def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ray_asr.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "rate": "{:.4f}".format,
        "signed": lambda rate: f"{rate:+.4f}".replace("-", "−"),
        "thousands": "{:,}".format,
        "duration": lambda sec: f"{sec:.1f} s" if sec < 10 else format_duration(sec),
    }
    return environment.get_template(name)


def _make_headline(history: RunHistory, comparison: Comparison | None) -> tuple[str, str]:
    """The CSS class and the text. It is green only if the regression check passed too."""
    css_class, text = _compare_error_rates(history, comparison)
    check, best = history.summary.regression_check, history.best_trained
    if check and check.warnings:
        return "bad" if css_class == "bad" else "caution", f"{text}, with regressions"
    if css_class == "good" and not (check and best and check.is_comparison_of(best.step)):
        return "caution", f"{text}, but not checked for regressions"
    return css_class, text


def _compare_error_rates(history: RunHistory, comparison: Comparison | None) -> tuple[str, str]:
    """The CSS class and the text. A change counts only if its confidence interval excludes 0."""
    if not comparison or not comparison.difference:
        is_running = history.state == "running"
        return "caution", f"Nothing to compare with the base model{' yet' * is_running}"
    if comparison.result.clips < _MIN_CLIPS:
        return "caution", "Too few validation clips to compare"
    _, low, high = comparison.difference
    if high < 0:
        return "good", "Better than the base model"
    if low > 0:
        return "bad", "Worse than the base model"
    return "caution", "No clear change from the base model"


def read_settings(history: RunHistory) -> tuple[str, dict[str, Any]]:
    try:
        text = redact_credentials((history.run / "config.yaml").read_text())
        return text, dict(yaml.safe_load(text))
    except OSError, ValueError, TypeError, yaml.YAMLError:
        return "", {}


def render_report(history: RunHistory, embed_audio: bool = False) -> str:
    summary, (settings_text, settings) = history.summary, read_settings(history)
    comparison = None
    if result := history.best_trained or history.base:
        rules = settings.get("normalizer", "default"), settings.get("task", "transcribe")
        comparison = _compare_cached(history.run, result, history.base, summary.metric, *rules)
    seconds = {_PHASE_LABELS.get(name, name): sec for name, sec in summary.seconds.items()}
    is_path = summary.model.startswith("/") or "://" in summary.model
    return load_template("report.html.jinja").render(
        history=history,
        summary=summary,
        name=history.run.root.name,
        model=PurePosixPath(summary.model.partition("?")[0]).name if is_path else summary.model,
        message=redact_credentials(summary.message),
        metric=summary.metric,
        comparison=comparison,
        group_scores=compare_groups(history),
        embed_audio=embed_audio,
        get_audio_uri=audio.encode_audio_uri if embed_audio else audio.get_audio_link,
        headline=_make_headline(history, comparison),
        warnings=collect_warnings(history),
        charts=charts.build_charts(history),
        layout=charts,
        seconds=sorted(seconds.items(), key=lambda item: -item[1]),
        events=[event for event in history.events if event.kind != "unreadable"],
        settings=settings_text,
        written_at=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
    )


def write_report(history: RunHistory, embed_audio: bool = False) -> StoragePath:
    (file := history.run / REPORT_FILE).write(render_report(history, embed_audio))
    return file
