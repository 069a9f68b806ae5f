"""TensorBoard logging: scalars, events, and a few validation clips with their hypotheses."""

import shutil
import socket
import tempfile
import textwrap
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from tensorboardX import summary as summaries
from tensorboardX.proto import event_pb2
from tensorboardX.record_writer import RecordWriter

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.errors import AudioError
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import Clip
from ray_asr.monitoring.scalars import get_step_scalars, get_validation_scalars
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import Event, StepRow
from ray_asr.runs.scored_clips import read_scored_clips
from ray_asr.runs.summary import RunSummary
from ray_asr.runs.validation_store import ValidationResult
from ray_asr.training.run_manager import Callback

_CLIP_COUNT = 4
_FLUSH_INTERVAL_SEC = {True: 5, False: 120}  # by `is_local`: an object store cannot append


class _EventFile:
    """SummaryWriter is not used: once a write fails, its queue blocks the process at exit."""

    def __init__(self, directory: StoragePath) -> None:
        local_path = directory.path if directory.is_local else tempfile.mkdtemp(prefix="ray_asr-")
        self._directory, self._local_directory = directory, Path(local_path)
        self._local_directory.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{time.time_ns()}"
        self._writer = RecordWriter(str(self._local_directory / name))
        self.write(0, file_version="brain.Event:2")

    def write(self, step: int, **content: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=step, **content)
        self._writer.write(event.SerializeToString())
        self._is_dirty = True

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self.write(step, summary={"value": scalars})

    def add_text(self, step: int, tag: str, lines: Sequence[str]) -> None:
        # TensorBoard reads text as Markdown, in which an indented block is rendered verbatim.
        block = textwrap.indent("\n".join(" ".join(line.split()) for line in lines), "    ")
        self.write(step, summary=summaries.text(tag, block))

    def flush(self) -> None:
        if self._is_dirty:
            self._writer.flush()
            for file in [] if self._directory.is_local else self._local_directory.iterdir():
                (self._directory / file.name).write(file.read_bytes())
            self._is_dirty = False

    def close(self) -> None:
        with closing(self._writer):  # even on a full disk, or its finalizer prints a traceback
            self.flush()
        if not self._directory.is_local:
            shutil.rmtree(self._local_directory)


class TensorBoardCallback(Callback):
    """Validation results lag training, so they use a directory that a rollback does not purge."""

    def __init__(self, run: RunDirectory, log_every: int = 1) -> None:
        self._run, self._log_every = run, log_every
        self._files: dict[str, _EventFile] = {}
        self._last_step: int | None = None
        self._audio_tags: set[str] = set()
        self._flushed_at = 0.0

    def on_step_end(self, row: StepRow, summary: RunSummary) -> None:
        if self._last_step is None or row.step <= self._last_step:
            # START makes TensorBoard purge steps >= row.step, logged before a rollback or a kill.
            self._open_file("train").write(row.step, session_log={"status": "START"})
        self._last_step = row.step
        if row.step % self._log_every == 0 or row.step == summary.max_steps:
            self._open_file("train").add_scalars(row.step, get_step_scalars(row))

    def on_event(self, event: Event) -> None:
        self._open_file("events").add_text(event.step, event.kind, [event.message, *event.clips])

    def on_validation_end(self, result: ValidationResult, summary: RunSummary) -> None:
        file = self._open_file("validation")
        file.add_scalars(result.step, get_validation_scalars(result))
        for index, clip in list(read_scored_clips(self._run, result).items())[:_CLIP_COUNT]:
            tag = f"clip_{index + 1}"
            lines = [f"File: {clip.name}", f"Reference: {clip.row['text']}"]
            file.add_text(result.step, tag, [*lines, f"Hypothesis: {clip.hypothesis}"])
            if tag not in self._audio_tags:
                self._audio_tags.add(tag)
                with suppress(AudioError):
                    samples = Clip.from_row(clip.row).load_audio().clip(-1, 1)
                    file.write(result.step, summary=summaries.audio(tag, samples, SAMPLE_RATE))

    def on_poll(self, summary: RunSummary, pending_steps: Sequence[int]) -> None:
        if time.monotonic() - self._flushed_at > _FLUSH_INTERVAL_SEC[self._run.root.is_local]:
            self._flushed_at = time.monotonic()
            for file in self._files.values():
                file.flush()

    def on_train_end(self, summary: RunSummary) -> None:
        with ExitStack() as stack:
            while self._files:
                stack.callback(self._files.popitem()[1].close)

    def _open_file(self, name: str) -> _EventFile:
        if name not in self._files:
            self._files[name] = _EventFile(self._run / "tensorboard" / name)
        return self._files[name]
