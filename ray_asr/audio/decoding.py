"""Decode audio files to Whisper's input format: mono float32 at 16 kHz."""

import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, BinaryIO

import av
import numpy as np
import soxr

from ray_asr.audio.container import (
    DURATION_TOLERANCE_SEC,
    MIN_GAP_SEC,
    AudioReader,
    convert_frame,
    is_chained_ogg,
)
from ray_asr.audio.errors import EMPTY, NON_FINITE, TRUNCATED, UNREADABLE, AudioError
from ray_asr.audio.errors import MISSING as MISSING
from ray_asr.audio.features import WINDOW_SEC
from ray_asr.audio.files import open_file, read_content
from ray_asr.audio.ogg import split_links
from ray_asr.audio.samples import is_silent, mix_to_mono, normalize_scale
from ray_asr.audio.truncation import is_file_truncated

SAMPLE_RATE = 16000
WINDOW_SAMPLES = WINDOW_SEC * SAMPLE_RATE

_CHUNK_SAMPLES = 2**21
_PREROLL_SEC = 1  # decoded before an excerpt, for codecs whose frames depend on earlier ones
_MAX_PREROLL_SEC = 10  # earlier packets are skipped, when a seek lands far before its target
_MAX_OVERSHOOT_SEC = 1.0


@dataclass(frozen=True)
class Recording:
    samples: np.ndarray
    defect: str | None  # the drop reason, if part of the audio is missing or invalid

    def get_complete_samples(self) -> np.ndarray:
        if self.defect:
            raise AudioError(self.defect)
        return self.samples


def _merge_frames(
    reader: AudioReader, frames: Iterable[Any], position_sec: float | None
) -> Iterator[tuple[float | None, Any]]:
    """Merge frames into chunks, because converting a short frame costs more than decoding it.

    A gap or a change of format starts a new run of chunks. The first chunk of a run is yielded with
    its time, the others with None. Without `position_sec`, the first frame's timestamp is used.
    """
    fifo, run_format, start_sec = av.AudioFifo(), None, None
    for frame in frames:
        time_sec, sample_rate = reader.get_time_sec(frame), frame.rate
        if position_sec is None:
            position_sec = 0.0 if math.isnan(time_sec) else time_sec
        has_gap = time_sec - position_sec > MIN_GAP_SEC
        frame_format = sample_rate, frame.layout, frame.format.name
        if has_gap or frame_format != run_format:
            if fifo.samples:
                yield start_sec, fifo.read()
            start_sec = position_sec = time_sec if has_gap else position_sec
            fifo, run_format = av.AudioFifo(), frame_format
        position_sec += frame.samples / sample_rate
        frame.pts = None
        fifo.write(frame)
        if fifo.samples >= _CHUNK_SAMPLES:
            yield start_sec, fifo.read()
            start_sec = None
    if fifo.samples:
        yield start_sec, fifo.read()


def _resample_frames(
    reader: AudioReader, frames: Iterable[Any], position_sec: float | None
) -> Iterator[tuple[float | None, np.ndarray]]:
    """Yield the chunks of `_merge_frames` as mono samples at 16 kHz."""
    resampler, no_samples = None, np.empty(0, np.float32)
    for start_sec, chunk in _merge_frames(reader, frames, position_sec):
        if start_sec is not None:
            if resampler:
                yield None, resampler.resample_chunk(no_samples, last=True)
            is_native = chunk.rate == SAMPLE_RATE
            resampler = None if is_native else soxr.ResampleStream(chunk.rate, SAMPLE_RATE, 1)
        channels = convert_frame(chunk)
        if not np.isfinite(channels).all():
            reader.defect = reader.defect or NON_FINITE
            channels = np.nan_to_num(channels, posinf=0, neginf=0)
        samples = mix_to_mono(channels, [c.name for c in chunk.layout.channels], chunk.rate)
        yield start_sec, resampler.resample_chunk(samples) if resampler else samples
    if resampler:
        yield None, resampler.resample_chunk(no_samples, last=True)


def _fill_gaps(
    chunks: Iterable[tuple[float | None, np.ndarray]],
    start_sec: float = 0,
    end_sec: float = math.inf,
) -> Iterator[np.ndarray]:
    """Yield the samples from `start_sec` to `end_sec`, with zeros in the gaps."""
    max_count = round((end_sec - start_sec) * SAMPLE_RATE) if end_sec < math.inf else 2**63
    count, index = 0, 0
    for time_sec, samples in chunks:
        if time_sec is not None:
            index = round((time_sec - start_sec) * SAMPLE_RATE)
        if (gap_count := min(index, max_count) - count) > 0:
            yield np.zeros(gap_count, np.float32)
            count += gap_count
        if len(part := samples[max(count - index, 0) :][: max(max_count - count, 0)]):
            yield part
        count, index = count + len(part), index + len(samples)


def _join_parts(parts: Iterable[np.ndarray]) -> np.ndarray:
    parts = list(parts)
    return normalize_scale(np.concatenate(parts)) if parts else np.empty(0, np.float32)


def check_excerpt_end(file: BinaryIO, sample_count: int, start_sec: float, end_sec: float) -> None:
    """Raise unless `sample_count` samples at 16 kHz cover the excerpt, apart from an overshoot."""
    if not sample_count:
        raise AudioError(TRUNCATED if end_sec > start_sec else EMPTY)
    overshoot_sec = end_sec - start_sec - sample_count / SAMPLE_RATE
    if overshoot_sec <= DURATION_TOLERANCE_SEC:
        return
    is_too_far = overshoot_sec > min(_MAX_OVERSHOOT_SEC, (end_sec - start_sec) / 2)
    if (is_too_far and end_sec < math.inf) or is_file_truncated(file):
        raise AudioError(TRUNCATED)


def _take_frames(reader: AudioReader, frames: Iterable[Any], end_sec: float) -> Iterator[Any]:
    """Yield frames up to `end_sec`. If that is in a gap, also yield the frame that ends the gap."""
    position_sec = -math.inf
    for frame in frames:
        if (time_sec := reader.get_time_sec(frame)) > end_sec:
            if time_sec - position_sec > MIN_GAP_SEC:
                yield frame
            return
        position_sec = time_sec + frame.samples / frame.rate
        yield frame


def decode_excerpt(file: BinaryIO, start_sec: float, end_sec: float) -> np.ndarray:
    with AudioReader(file) as reader:
        packets = reader.read_packets_from(start_sec - _PREROLL_SEC)
        min_sec = start_sec - _MAX_PREROLL_SEC
        packets = dropwhile(lambda packet: reader.get_time_sec(packet) < min_sec, packets)
        frames = _take_frames(reader, reader.decode_packets(packets), end_sec)
        chunks = _resample_frames(reader, frames, None)
        samples = _join_parts(_fill_gaps(chunks, start_sec, end_sec))
    if reader.defect == UNREADABLE and is_chained_ogg(file):
        samples = decode_recording(file).get_complete_samples()
        samples = _join_parts(_fill_gaps([(0, samples)], start_sec, end_sec))
    elif reader.defect:
        raise AudioError(reader.defect)
    check_excerpt_end(file, len(samples), start_sec, end_sec)
    return samples


class RecordingStream:
    """Iterates over a file's samples in chunks. `defect` is final after the last one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.defect: str | None = None

    def _decode_link(self, file: BinaryIO) -> Iterator[np.ndarray]:
        with AudioReader(file) as reader:
            frames = reader.decode_packets(reader.read_all_packets())
            yield from _fill_gaps(_resample_frames(reader, frames, 0.0))
            self.defect = self.defect or reader.defect

    def decode_chunks(self) -> Iterator[np.ndarray]:
        """Without `normalize_scale`. Raises AudioError at the end if there was no valid audio."""
        # FFmpeg stops at a link of a chained Ogg file that has another sample rate or layout.
        links: Iterable[BinaryIO] = [self._file]
        if is_chained_ogg(self._file):
            links = map(io.BytesIO, split_links(read_content(self._file)))
        has_samples = has_signal = False
        for link in links:
            for chunk in self._decode_link(link):
                has_samples, has_signal = True, has_signal or not is_silent(chunk)
                yield chunk
        if not has_samples or (self.defect and not has_signal):
            raise AudioError(self.defect or EMPTY)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(normalize_scale, self.decode_chunks())


def decode_recording(file: BinaryIO) -> Recording:
    stream = RecordingStream(file)
    return Recording(_join_parts(stream.decode_chunks()), stream.defect)


def load_recording(path: str) -> Recording:
    """Decode as much of a file as a player would play, even if it is truncated or corrupt."""
    with open_file(path) as file:
        return decode_recording(file)


def load_audio(
    path: str, start_sec: float | None = None, end_sec: float | None = None
) -> np.ndarray:
    """Decode a local or remote file to float32 mono samples at 16 kHz. A defect is an error.

    With `start_sec`, decode only the excerpt up to `end_sec` (None: the end of the recording).
    """
    if start_sec is not None:
        with open_file(path, is_excerpt=True) as file:
            return decode_excerpt(file, start_sec, math.inf if end_sec is None else end_sec)
    return load_recording(path).get_complete_samples()
