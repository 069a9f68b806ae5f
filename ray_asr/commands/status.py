"""`ray-asr status`: the state and progress of a run."""

import json
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict

from ray_asr.common.console import format_duration
from ray_asr.common.tables import format_table
from ray_asr.config.status import StatusSettings
from ray_asr.reporting.status import RunStatus, read_status


def run_command(settings: StatusSettings) -> RunStatus:
    return read_status(settings.run)


def _format_rows(status: RunStatus) -> Iterator[tuple[str, str]]:
    yield "Run", status.run
    if not (summary := status.summary):
        yield "State", "starting: reading the corpus and the model"
        return
    age = format_duration(max(time.time() - summary.updated_at, 0))
    yield "State", f"{status.state.replace('_', ' ')}; last update {age} ago"
    if summary.message:
        yield "Cause", summary.message
    yield "Model", ", ".join(filter(None, [summary.model, summary.device, summary.precision]))
    eta = f", about {format_duration(status.seconds_left)} remaining" if status.seconds_left else ""
    elapsed = format_duration(summary.elapsed_sec)
    yield "Step", f"{summary.step:,} of {summary.max_steps:,}, after {elapsed}{eta}"
    if status.loss is not None:
        throughput = f"throughput {status.speech_per_sec or 0:.1f} audio s/s"
        yield "Training", f"loss {status.loss:.3f}, {throughput}, rollbacks {summary.rollbacks}"
    if last := status.last_validation:
        scores = f"WER {last.wer:.4f}, CER {last.cer:.4f}, loss {last.val_loss:.3f}"
        yield "Validation", f"step {last.step:,}: {scores}, loop rate {last.loop_rate:.1%}"
    if pending_steps := status.waiting_for_validation:
        yield "Pending", f"validation of step {', '.join(map(str, pending_steps))}"
    yield "Verdict", summary.verdict()
    for warning in status.concerns:
        yield "Warning", warning
    if status.state in ("interrupted", "stopped", "failed") and status.saved_step is not None:
        command = shlex.join(["ray-asr", "train", "--output-dir", status.run])
        yield "Resume", f"from step {status.saved_step:,}: {command}"


def print_result(status: RunStatus, settings: StatusSettings) -> None:
    if settings.as_json:
        # A loss can be NaN, which JSON lacks: print null instead.
        content = json.loads(json.dumps(asdict(status)), parse_constant=lambda _: None)
        print(json.dumps(content, indent=2))
    else:
        print(format_table(_format_rows(status)))
        if check := status.summary and status.summary.regression_check:
            print(f"\n{check.format_text()}")
