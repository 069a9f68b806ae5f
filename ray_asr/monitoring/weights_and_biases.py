"""Weights & Biases logging.

W&B drops a row unless its step increases, and a rollback decreases the training step. So W&B's
step is only a row index, and the charts use a separate `step` column as their x axis.
"""

import json
import secrets
import shlex
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.credentials import redact_credentials
from ray_asr.common.errors import UserError
from ray_asr.common.storage import get_cache_directory
from ray_asr.config.train import LogSettings, TrainSettings
from ray_asr.monitoring.scalars import get_step_scalars, get_validation_scalars
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import StepRow
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training.run_manager import Callback

REQUIREMENT = "wandb>=0.32,<1"
STATE_FILE = "wandb.json"
_RESERVED_ROWS = 1000
_TIMEOUT_SEC = 15


def check_wandb_installed(settings: LogSettings) -> None:
    if settings.wandb and not find_spec("wandb"):
        raise UserError(f"--wandb requires the wandb package. Run: pip install '{REQUIREMENT}'")


def get_unavailable_reason(wandb: Any, server: str) -> str:
    """Why W&B can't be used online; empty if it can. Avoids W&B's login prompt and long retries."""
    if not wandb.login(prompt=False, verify=False):
        return "not logged in: run `wandb login` or set WANDB_API_KEY"
    try:
        urllib.request.urlopen(server, timeout=_TIMEOUT_SEC).close()
    except urllib.error.HTTPError:
        pass  # any HTTP response shows that the server is reachable
    except OSError:
        return f"{server} can't be reached"
    return ""


@contextmanager
def _redact_argv() -> Iterator[None]:
    """`wandb.init` records `sys.argv`."""
    argv, sys.argv = sys.argv, [redact_credentials(argument) for argument in sys.argv]
    try:
        yield
    finally:
        sys.argv = argv


class WandbCallback(Callback):
    def __init__(self, run: RunDirectory, settings: TrainSettings) -> None:
        self._run, self._settings = run, settings
        self._run_id = ""
        self._next_row = self._reserved_until = 0

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None:
        if row.step % self._settings.log_every == 0 or row.step == summary.max_steps:
            self._log_row({"step": row.step} | get_step_scalars(row))

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        self._log_row({"step": result.step} | get_validation_scalars(result))

    def on_train_end(self, summary: RunSummary) -> None:
        if not (self._run_id and self._wandb_run):
            return
        self._reserve_rows(self._next_row)
        names = ["status", "best_step", "base_wer", "best_wer", "rollbacks"]
        with self._handle_service_exit():
            self._wandb_run.summary.update({name: getattr(summary, name) for name in names})
            self._wandb_run.finish(exit_code=int(summary.status == "failed"))

    def _log_row(self, values: dict[str, float]) -> None:
        if not self._wandb_run:
            return
        if self._next_row >= self._reserved_until:
            self._reserve_rows(self._next_row + _RESERVED_ROWS)
        with self._handle_service_exit():
            self._wandb_run.log(values, step=self._next_row, commit=True)
        self._next_row += 1

    @contextmanager
    def _handle_service_exit(self) -> Iterator[None]:
        """`ray job stop` signals every process of the job, so W&B's service process exits early."""
        import wandb

        try:
            yield
        except ConnectionError:
            self._wandb_run = None
            log_info("W&B's service process has exited, so logging to W&B has stopped.")
            with suppress(Exception):
                wandb.teardown()  # otherwise its atexit hook prints a traceback

    def _reserve_rows(self, next_row: int) -> None:
        """Persist `next_row` in advance, so that a restart after a kill reuses no row index."""
        (self._run / STATE_FILE).write(json.dumps({"id": self._run_id, "next_row": next_row}))
        self._reserved_until = next_row

    @cached_property
    def _wandb_run(self) -> Any:
        file = self._run / STATE_FILE
        state = json.loads(file.read_bytes()) if file.exists() else {}
        self._run_id = self._settings.wandb_resume_id or state.get("id") or secrets.token_hex(4)
        try:
            with _redact_argv():
                wandb_run = self._open_run()
        except Exception as error:  # warn once, instead of retrying at every step
            log_warning(f"W&B could not start ({error}). Training continues without it.")
            return None
        wandb_run.define_metric("*", step_metric="step")
        self._next_row = max(wandb_run.step, state.get("next_row", 0))
        return wandb_run

    def _open_run(self) -> Any:
        import wandb

        defaults, reason = wandb.setup().settings, ""
        if defaults.mode == "disabled":
            return self._init_run(wandb, mode="disabled")
        if defaults.mode not in ("offline", "dryrun"):
            try:
                if not (reason := get_unavailable_reason(wandb, defaults.base_url)):
                    wandb_run = self._init_run(wandb, resume="allow")
                    log_info(f"W&B        {wandb_run.url}")
                    return wandb_run
            except wandb.Error as error:
                reason = str(error).splitlines()[0].rstrip(".")
        wandb_run = self._init_run(wandb, mode="offline")
        command = f"wandb sync {shlex.quote(str(Path(wandb_run.dir).parent))}"
        log, suffix = (log_warning, f" ({reason})") if reason else (log_info, "")
        log(f"W&B logs offline{suffix}. To upload later: {command}")
        return wandb_run

    def _init_run(self, wandb: Any, **options: str) -> Any:
        settings, root = self._settings, self._run.root
        directory = Path(root.path) if root.is_local else get_cache_directory()
        directory.mkdir(parents=True, exist_ok=True)
        return wandb.init(
            project=settings.wandb_project,
            name=settings.wandb_run_name or root.name,
            id=self._run_id,
            dir=directory,
            config=json.loads(redact_credentials(settings.model_dump_json())),
            allow_val_change=True,
            reinit="create_new",  # a sweep has several runs in one process
            settings=wandb.Settings(
                console="off",
                silent=True,
                init_timeout=_TIMEOUT_SEC * 2,
                finish_timeout=_TIMEOUT_SEC * 2,
                x_disable_stats=True,  # system stats would describe the driver, not the trainer
            ),
            **options,
        )
