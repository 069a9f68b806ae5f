"""A clip: a recording or an excerpt of one, with its text. Compare Lhotse's cuts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from ray_asr.audio.decoding import WINDOW_SAMPLES, load_audio
from ray_asr.audio.errors import SILENT, AudioError
from ray_asr.audio.features import WINDOW_SEC
from ray_asr.audio.samples import is_silent
from ray_asr.audio.segmentation import mute_other_speech
from ray_asr.common.records import Key

# The manifest columns that locate a clip's audio, in the order of `load_audio`'s parameters.
AUDIO_COLUMNS = ["recording_id", "start_sec", "end_sec"]
# The columns that a Clip needs, and its `path`.
CLIP_COLUMNS = ["path", "text", "duration", "language", *AUDIO_COLUMNS, "segments"]


PREVIOUS_TEXT = "previous_text"  # an optional column: see data/timeline.py


def format_clip_path(recording_id: str, start_sec: float | None, end_sec: float | None) -> str:
    """Return a clip's identifier in tables and logs. For an excerpt: `talk.wav#t=12.5,17`."""
    if start_sec is None:
        return recording_id
    times = ("" if time is None else str(time).removesuffix(".0") for time in (start_sec, end_sec))
    return f"{recording_id}#t={','.join(times)}"


@dataclass(frozen=True)
class Supervision:
    """A timed segment of a clip's text. Times are relative to the start of the clip."""

    start_sec: Annotated[float, Key("start_sec")]
    duration_sec: Annotated[float, Key("duration_sec")]
    text: Annotated[str, Key("text")]


@dataclass(frozen=True)
class Clip:
    recording_id: Annotated[str, Key("path")]  # the audio file's path or URI
    text: Annotated[str, Key("text")]
    duration_sec: Annotated[float, Key("duration_sec")]  # measured, and divided by `speed`
    language: Annotated[str, Key("language")]
    # The excerpt as the corpus lists it. None means the recording's own start or end.
    start_sec: Annotated[float | None, Key("start_sec")] = None
    end_sec: Annotated[float | None, Key("end_sec")] = None
    segments: Annotated[tuple[Supervision, ...], Key("segments")] = ()  # empty if `text` is untimed
    speed: Annotated[float, Key("speed")] = 1.0  # the factor of speed perturbation
    # Not None if the clip was cut from a timeline. Its last segment is then truncated if empty.
    previous_text: Annotated[str | None, Key("previous_text")] = None

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Clip:
        segments = tuple(Supervision(**segment) for segment in row["segments"] or ())
        text, duration_sec, language = row["text"], row["duration"], row["language"]
        excerpt = row["start_sec"], row["end_sec"]
        return cls(
            row["recording_id"],
            text,
            duration_sec,
            language,
            *excerpt,
            segments,
            previous_text=row.get(PREVIOUS_TEXT),
        )

    @property
    def path(self) -> str:
        return format_clip_path(self.recording_id, self.start_sec, self.end_sec)

    @property
    def is_timeline(self) -> bool:
        return self.previous_text is not None and bool(self.segments or not self.text)

    @property
    def is_long(self) -> bool:
        return self.is_timeline and self.duration_sec > WINDOW_SEC

    def load_audio(self, long_form: bool = False) -> np.ndarray:
        """Decode at the original speed. Over 30 s is an error, unless `long_form` is set."""
        samples = load_audio(self.recording_id, self.start_sec, self.end_sec)
        if len(samples) > WINDOW_SAMPLES and not long_form:
            raise AudioError(f"longer than {WINDOW_SEC} s")
        if self.text and is_silent(samples):
            raise AudioError(SILENT)
        if self.is_timeline:
            covered = [(s.start_sec, s.start_sec + s.duration_sec) for s in self.segments]
            return mute_other_speech(samples, covered)
        return samples


def select_clip_columns(table: pa.Table) -> pa.Table:
    return table.select([x for x in [*CLIP_COLUMNS, PREVIOUS_TEXT] if x in table.column_names])


def make_clips(table: pa.Table) -> list[Clip]:
    return [Clip.from_row(row) for row in select_clip_columns(table).to_pylist()]


def load_clips(
    clips: Sequence[Clip], long_form: bool = False
) -> tuple[dict[Clip, np.ndarray], dict[str, str]]:
    """Return the audio of each readable clip, and the drop reason of each other clip by path."""
    audios, unreadable = {}, {}
    for clip in clips:
        try:
            audios[clip] = clip.load_audio(long_form)
        except AudioError as error:
            unreadable[clip.path] = str(error)
    return audios, unreadable
