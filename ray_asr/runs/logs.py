"""train_log.csv and events.jsonl, which record each step once, however often a run is resumed."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, field, fields
from typing import Annotated

from ray_asr.common.credentials import redact_credentials
from ray_asr.common.records import Key, dump_record, parse_record
from ray_asr.common.storage import StoragePath
from ray_asr.runs.directory import RunDirectory

# Keyed by `is_local`. An object store cannot append, so each flush there rewrites the file.
_FLUSH_INTERVAL_SEC = {True: 1.0, False: 60.0}


@dataclass(frozen=True)
class StepRow:
    step: int
    epoch: int
    loss: float
    lr_muon: float
    lr_adamw: float
    grad_norm: float
    clip_ratio: float
    frames: int
    batch_size: int
    tok_per_sec: float
    batches_per_sec: float
    mem_alloc_gb: float
    mem_reserved_gb: float
    elapsed_sec: float
    nan_failures: int
    lr_scale: float
    gn_z: float
    gn_mu: float
    gn_sigma: float
    spike_tier: int
    zclip_cap: float
    rollbacks: int
    lr_temp_scale: float
    audio_sec: float

    @property
    def speech_per_sec(self) -> float:
        return self.audio_sec * self.batches_per_sec


@dataclass(frozen=True)
class Event:
    kind: Annotated[str, Key("kind")]
    step: Annotated[int, Key("step")]
    cursor: Annotated[int, Key("cursor")]
    message: Annotated[str, Key("message")]
    clips: Annotated[list[str], Key("clips")] = field(default_factory=list)


_HEADER = ",".join(column.name for column in fields(StepRow))


def _parse_lines[T](file: StoragePath, parse: Callable[[str], T]) -> list[T]:
    text = file.read_bytes().decode(errors="replace") if file.exists() else ""
    entries = []
    for line in text.split("\n")[:-1]:  # an unterminated last line was truncated by a kill
        with suppress(ValueError, TypeError):  # the header, or a line corrupted by a power failure
            entries.append(parse(line))
    return entries


def _parse_row(line: str) -> StepRow:
    cells = zip(fields(StepRow), line.split(","), strict=True)
    return StepRow(*(column.type(cell) for column, cell in cells))  # type: ignore[operator]


def _format_row(row: StepRow) -> str:
    return ",".join(f"{v:.9g}" if isinstance(v, float) else str(v) for v in astuple(row)) + "\n"


def _parse_event(line: str) -> Event:
    return parse_record(Event, json.loads(redact_credentials(line)))


def _format_event(event: Event) -> str:
    return json.dumps(dump_record(event), ensure_ascii=False) + "\n"


def read_steps(run: RunDirectory) -> list[StepRow]:
    return _parse_lines(run / "train_log.csv", _parse_row)


def read_events(run: RunDirectory) -> list[Event]:
    return _parse_lines(run / "events.jsonl", _parse_event)


class TrainLog:
    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._buffers: dict[str, list[str]] = {"train_log.csv": [], "events.jsonl": []}
        self._flushed_at = 0.0

    def rewind(self, step: int, cursor: int) -> None:
        """Drop the rows after `step` and the events from `cursor` on, which will be replayed."""
        self.flush()
        rows = [_format_row(row) for row in read_steps(self._run) if row.step <= step]
        events = [_format_event(event) for event in read_events(self._run) if event.cursor < cursor]
        (self._run / "train_log.csv").write("".join([_HEADER, "\n", *rows]))
        (self._run / "events.jsonl").write("".join(events))

    def add(self, entry: StepRow | Event) -> None:
        if isinstance(entry, StepRow):
            self._buffers["train_log.csv"].append(_format_row(entry))
        else:
            self._buffers["events.jsonl"].append(_format_event(entry))
        if time.monotonic() - self._flushed_at > _FLUSH_INTERVAL_SEC[self._run.root.is_local]:
            self.flush()

    def flush(self) -> None:
        for name, lines in self._buffers.items():
            if lines:
                (self._run / name).append("".join(lines))
                lines.clear()
        self._flushed_at = time.monotonic()
