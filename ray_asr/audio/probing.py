"""Measure and check clips without decoding all of their audio."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import av
import numpy as np
import soundfile

from ray_asr.audio import mp3
from ray_asr.audio.container import AudioReader, convert_frame, is_wav
from ray_asr.audio.decoding import (
    SAMPLE_RATE,
    check_excerpt_end,
    decode_excerpt,
    decode_recording,
)
from ray_asr.audio.errors import EMPTY, NON_FINITE, SILENT, TRUNCATED, AudioError
from ray_asr.audio.files import open_file, read_content, read_range
from ray_asr.audio.samples import is_silent
from ray_asr.audio.truncation import is_file_truncated

_FLOAT_SUBTYPES = {"FLOAT", "DOUBLE"}
_PCM_SUBTYPES = {"PCM_U8", "PCM_16", "PCM_24", "PCM_32", "ULAW", "ALAW", *_FLOAT_SUBTYPES}
_FIRST_BLOCK_SAMPLES = 2**11
_BLOCK_SAMPLES = 2**16
_PREROLL_SEC = 0.1  # flushes the decoder's state from the previous excerpt
_MIN_SEEK_SEC = 60  # demuxing a shorter distance is as fast as a seek

# (start_sec, end_sec), as `load_audio` takes them. (None, None) is the whole recording.
type TimeRange = tuple[float | None, float | None]


@dataclass(frozen=True)
class ProbeResult:
    """`reason` is a drop reason. Only silent audio has both fields: it is valid without a text."""

    duration_sec: float | None = None
    reason: str | None = None


def _catch_audio_error(probe: Callable[..., ProbeResult], *arguments: Any) -> ProbeResult:
    try:
        return probe(*arguments)
    except AudioError as error:
        return ProbeResult(reason=str(error))


def _probe_samples(samples: np.ndarray) -> ProbeResult:
    return ProbeResult(len(samples) / SAMPLE_RATE, SILENT if is_silent(samples) else None)


def _scan_wav(wav: soundfile.SoundFile, start_index: int, end_index: int) -> str | None:
    """Return a drop reason. Integer PCM has no NaN, so it is read only up to its first signal."""
    is_float, reason = wav.subtype in _FLOAT_SUBTYPES, SILENT
    index, block_size = wav.seek(start_index), _BLOCK_SAMPLES if is_float else _FIRST_BLOCK_SAMPLES
    while index < end_index:
        block = wav.read(min(block_size, end_index - index), "float32", always_2d=True)
        index, block_size = index + block_size, _BLOCK_SAMPLES
        if is_float and not np.isfinite(block).all():
            raise AudioError(NON_FINITE)
        if reason and not is_silent(np.ascontiguousarray(block.T)):
            reason = ""
            if not is_float:
                break
    return reason or None


def _probe_wav_range(
    file: BinaryIO, wav: soundfile.SoundFile, start_sec: float | None, end_sec: float | None
) -> ProbeResult:
    total_sec = wav.frames / wav.samplerate
    if start_sec is None:
        if is_file_truncated(file):
            raise AudioError(TRUNCATED)
        return ProbeResult(total_sec, _scan_wav(wav, 0, wav.frames))
    end_sec = math.inf if end_sec is None else end_sec
    sample_count = max(round((min(end_sec, total_sec) - start_sec) * SAMPLE_RATE), 0)
    check_excerpt_end(file, sample_count, start_sec, end_sec)
    indices = (max(round(min(t, total_sec) * wav.samplerate), 0) for t in (start_sec, end_sec))
    return ProbeResult(sample_count / SAMPLE_RATE, _scan_wav(wav, *indices))


def _probe_wav(file: BinaryIO, ranges: Sequence[TimeRange]) -> list[ProbeResult] | None:
    """libsndfile opens a WAV several times faster than FFmpeg. None unless it is valid PCM."""
    with suppress(soundfile.SoundFileError), soundfile.SoundFile(file.name) as wav:
        if wav.frames and wav.subtype in _PCM_SUBTYPES:
            return [_catch_audio_error(_probe_wav_range, file, wav, *times) for times in ranges]
    return None


def _has_signal(frames: Iterable[Any] | None) -> bool:
    return any(not is_silent(convert_frame(frame)) for frame in frames or () if frame.samples)


def _probe_mp3(file: BinaryIO) -> ProbeResult | None:
    """Counting frames is faster than opening FFmpeg's demuxer. None unless the MP3 is valid."""
    if mp3.has_signature(read_range(file, 0, 3)) and (
        parsed := mp3.split_frames(read_content(file))
    ):
        (frames, duration_sec), decoder = parsed, av.AudioCodecContext.create("mp3", "r")
        with suppress(av.FFmpegError):
            if any(_has_signal(decoder.decode(av.Packet(frame))) for frame in frames):
                return ProbeResult(duration_sec)
    return None


def _probe_whole_file(file: BinaryIO) -> ProbeResult:
    """Sum the packet durations, and decode only up to the first signal."""
    with AudioReader(file) as reader:
        has_signal = False
        for packet in reader.read_all_packets():
            has_signal = has_signal or _has_signal(reader.decode_packet(packet))
        if reader.defect == TRUNCATED:
            raise AudioError(TRUNCATED)
        duration_sec = 0 if reader.defect else reader.packet_duration_sec
        if has_signal and duration_sec and not reader.is_float_pcm:
            return ProbeResult(duration_sec)
    result = _probe_samples(decode_recording(file).get_complete_samples())
    return ProbeResult(duration_sec or result.duration_sec, result.reason)


def _find_valid_excerpts(
    reader: AudioReader, excerpts: Iterable[tuple[float, float]]
) -> set[tuple[float, float]]:
    """Return the excerpts that have a signal and end within the recording, in one forward pass."""
    packets: Iterator[Any] = reader.read_packets_from(0)
    time_sec, is_seekable = 0.0, reader.is_seekable
    signal_sec = -math.inf  # the time of the last packet with a signal

    def read_until(start_sec: float, end_sec: float) -> Iterator[Any]:
        """Yield the unread packets from `start_sec` to the first one after `end_sec`."""
        nonlocal packets, time_sec, is_seekable
        if is_seekable and start_sec > time_sec + _MIN_SEEK_SEC:
            packets = reader.read_packets_from(start_sec)
        while time_sec <= end_sec:
            if (packet := next(packets, None)) is None:
                is_seekable = False  # every later excerpt is past the end too
                return
            time_sec = max(time_sec, reader.get_time_sec(packet))
            if time_sec >= start_sec:
                yield packet

    with_signal = []
    for start_sec, end_sec in sorted(excerpts):
        if signal_sec < start_sec:
            for packet in read_until(start_sec - _PREROLL_SEC, end_sec):
                frames = reader.decode_packet(packet)
                if time_sec >= start_sec and _has_signal(frames):
                    signal_sec = time_sec
                    break
        if start_sec <= signal_sec < end_sec:
            with_signal.append((start_sec, end_sec))
    last_sec = max((end_sec for _, end_sec in with_signal), default=0)
    for _ in read_until(last_sec - _PREROLL_SEC, last_sec):
        pass
    return {excerpt for excerpt in with_signal if excerpt[1] <= time_sec}


def _probe_container(file: BinaryIO, ranges: Sequence[TimeRange]) -> list[ProbeResult]:
    valid = set()
    if excerpts := [(start, end) for start, end in ranges if start is not None and end is not None]:
        with AudioReader(file) as reader:
            valid = set() if reader.is_float_pcm else _find_valid_excerpts(reader, excerpts)

    def probe_range(start_sec: float | None, end_sec: float | None) -> ProbeResult:
        if start_sec is None:
            return _probe_mp3(file) or _probe_whole_file(file)
        end_sec = math.inf if end_sec is None else end_sec
        if (start_sec, end_sec) in valid:
            return ProbeResult(round((end_sec - start_sec) * SAMPLE_RATE) / SAMPLE_RATE)
        return _probe_samples(decode_excerpt(file, start_sec, end_sec))

    return [_catch_audio_error(probe_range, *times) for times in ranges]


def probe_clips(path: str, ranges: Sequence[TimeRange]) -> list[ProbeResult]:
    """Return the duration or the drop reason of each of `ranges` of one local or remote file."""
    try:
        with open_file(path, is_excerpt=ranges[0][0] is not None) as file:
            results = _probe_wav(file, ranges) if "://" not in path and is_wav(file) else None
            return results or _probe_container(file, ranges)
    except AudioError as error:
        return [ProbeResult(reason=str(error))] * len(ranges)


def read_duration_sec(path: str) -> float:
    """Return the duration of a whole file, or raise its drop reason. Silence is not an error."""
    (result,) = probe_clips(path, [(None, None)])
    if result.duration_sec is None:
        raise AudioError(result.reason)
    return result.duration_sec


def estimate_duration_sec(path: str) -> float:
    """From the header, or 0. Raises unless the file has an audio stream with a packet."""
    with open_file(path, is_excerpt=True) as file, AudioReader(file) as reader:
        if next(reader.read_packets_from(0), None) is None:
            raise AudioError(reader.defect or EMPTY)
        return reader.header_duration_sec
