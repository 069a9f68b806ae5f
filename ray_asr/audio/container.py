"""Read a media file's audio stream as packets and frames on the container's clock.

PyAV's wheels bundle FFmpeg. libsndfile is slightly faster, but it silently truncates a
variable-bitrate MP3 that has no length header.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, BinaryIO

import av
import numpy as np

from ray_asr.audio import mp3, ogg, truncation
from ray_asr.audio.errors import EMPTY, TRUNCATED, UNREADABLE, AudioError
from ray_asr.audio.files import read_content, read_range

DURATION_TOLERANCE_SEC = 0.25  # codecs pad both ends, so headers and samples never agree exactly
MIN_GAP_SEC = 0.1  # a smaller difference between a timestamp and the sample count is jitter
# A timestamp jump over either limit is a discontinuity: the audio continues without a gap.
_MAX_GAP_SEC = 600
_MAX_TOTAL_GAP_SEC = 1200  # in excess of the duration of the preceding audio
_MAX_MP4_PACKET_SEC = 1  # MP4 stores a gap as a long packet
# Matroska and MP4 clocks start at 0. A first timestamp below this range is codec delay, and one
# above it comes from a capture of a live stream.
_START_OFFSET_RANGE_SEC = (0.3, 60)

# Exclude playlist formats, which make FFmpeg open any file or URL that they list.
_FORMATS = (
    "mp3,wav,w64,flac,ogg,mov,aac,matroska,aiff,caf,au,nistsphere,amr,asf,"
    "mpegts,mpeg,avi,flv,ac3,eac3,wv"
)
# In other formats FFmpeg estimates a stream's duration, or copies that of the longest stream.
_FORMATS_WITH_DURATION = {"mp3", "flac", "ogg", "mov", "aiff", "caf", "au", "nistsphere", "wv"}
_ADTS_SAMPLE_RATES = dict(
    enumerate([96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000])
)


def is_wav(file: BinaryIO) -> bool:
    return read_range(file, 8, 4) == b"WAVE"


def is_chained_ogg(file: BinaryIO) -> bool:
    header = read_range(file, 0, 18)
    return header.startswith(b"OggS") and ogg.is_chained(header, truncation.read_ogg_tail(file))


def convert_frame(frame: Any) -> np.ndarray:
    """Return float32 [channels, samples], with integer formats scaled to ±1."""
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32, order="C") / 2 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def _retime_adts_packets(packets: Iterable[Any]) -> Iterator[Any]:
    """Raw AAC has no timestamps, and FFmpeg derives them all from the first sample rate."""
    first_rate, pts = None, 0
    for packet in packets:
        rate = _ADTS_SAMPLE_RATES.get(int.from_bytes(bytes(packet)[2:3]) >> 2 & 15)
        first_rate = first_rate or rate
        if rate and first_rate and rate != first_rate:
            packet.duration = round(1024 / rate / packet.time_base)
        packet.pts = packet.dts = pts
        pts += packet.duration or 0
        yield packet


class AudioReader:
    """The default audio stream of a file. Times are seconds on the clock that a player shows."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # The drop reason of a file that can be decoded only in part. Reading sets it.
        self.defect: str | None = None
        # The sum of packet durations once `read_all_packets` ends, or 0 if there are gaps.
        self.packet_duration_sec = 0.0
        self._open_container()

    def __enter__(self) -> AudioReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def _open_container(self) -> None:
        options = {"format_whitelist": _FORMATS}
        if is_wav(self._file):  # probing PCM for an embedded codec costs more than decoding it
            options["max_probe_packets"] = "1"
        self._file.seek(0)
        self._container: Any = av.open(self._file, "r", options=options)
        streams = [stream for stream in self._container.streams.audio if stream.codec_context]
        if not streams:
            self._container.close()
            raise AudioError(UNREADABLE)
        self._stream = max(streams, key=lambda s: av.stream.Disposition.default in s.disposition)
        for stream in self._container.streams:
            if stream is not self._stream:
                stream.discard = av.stream.Discard.all
        self._format = self._container.format.name.partition(",")[0]
        self._tick_sec = float(self._stream.time_base)
        self._origin_sec = self._get_origin_sec()
        self._max_packet_sec = _MAX_MP4_PACKET_SEC if self._format == "mov" else math.inf

    def _get_origin_sec(self) -> float:
        """Return the timestamp at which the clock is 0."""
        origin_sec = (self._container.start_time or 0) / av.time_base
        min_sec, max_sec = _START_OFFSET_RANGE_SEC
        if self._format in ("matroska", "mov") and min_sec < origin_sec <= max_sec:
            return 0.0
        stream_start_sec = float((self._stream.start_time or 0) * self._stream.time_base)
        return stream_start_sec if abs(stream_start_sec - origin_sec) < MIN_GAP_SEC else origin_sec

    @property
    def header_duration_sec(self) -> float:
        return (self._container.duration or 0) / av.time_base

    @property
    def is_float_pcm(self) -> bool:
        return self._stream.codec_context.name.startswith("pcm_f")

    def get_time_sec(self, item: Any) -> float:
        """Return the time of a packet or a frame, or NaN if it has no timestamp."""
        return math.nan if item.pts is None else item.pts * self._tick_sec - self._origin_sec

    def _demux_packets(self) -> Iterator[Any]:
        packets = (packet for packet in self._container.demux(self._stream) if packet.size)
        try:
            yield from _retime_adts_packets(packets) if self._format == "aac" else packets
        except av.FFmpegError:
            self.defect = self.defect or UNREADABLE

    def _repair_timestamps(self, packets: Iterable[Any], start_sec: float) -> Iterator[Any]:
        """Shift timestamps so that they never go back, and so that the gaps are bounded."""
        shift, gap_budget_sec = 0, float(_MAX_TOTAL_GAP_SEC)
        previous_sec, duration_sec = start_sec, 0.0
        padded: Iterable[Any] = chain(packets, [None])
        for packet, next_packet in pairwise(padded):
            if (pts := packet.pts) is None:
                time_sec = previous_sec + duration_sec
            else:
                time_sec = (pts + shift) * self._tick_sec - self._origin_sec
                gap_sec = time_sec - previous_sec - duration_sec
                if gap_sec > MIN_GAP_SEC:
                    # One corrupt timestamp is not a gap: the next packet goes back again.
                    is_outlier = next_packet is not None and (next_packet.pts or pts) < pts
                    is_discontinuity = is_outlier or gap_sec > min(_MAX_GAP_SEC, gap_budget_sec)
                    gap_budget_sec -= 0 if is_discontinuity else gap_sec
                else:  # packets before 0 are codec delay, or precede an MP4 edit list's start
                    is_discontinuity = duration_sec > 0 and time_sec < previous_sec - MIN_GAP_SEC
                if is_discontinuity:
                    shift -= round(gap_sec / self._tick_sec)
                    time_sec -= gap_sec
                if shift:
                    packet.pts = packet.dts = pts + shift
            previous_sec = time_sec
            if (packet_sec := (packet.duration or 0) * self._tick_sec) <= self._max_packet_sec:
                duration_sec = packet_sec or duration_sec or self._tick_sec
            gap_budget_sec += duration_sec
            yield packet

    def _is_last_packet_partial(self, packet: Any) -> bool:
        if self._format == "mp3" and not self._stream.start_time:  # no length header
            return mp3.is_partial_frame(bytes(packet))
        if self._format == "aac":
            return truncation.is_partial_adts_frame(bytes(packet))
        return self._format in ("flv", "mov") and packet.is_corrupt

    def _check_header_duration(
        self, first: Any, last: Any, packet_count: int, duration_sec: float
    ) -> str | None:
        """Return a drop reason if the packets from `first` to `last` are short of the header."""
        is_audio_only_asf = self._format == "asf" and len(self._container.streams) == 1
        if self._format not in _FORMATS_WITH_DURATION and not is_audio_only_asf:
            return None
        if self._format == "mov":  # the header includes the gaps between fragments
            duration_sec = max(duration_sec, self.get_time_sec(last) - self.get_time_sec(first))
        if duration_sec >= (self._stream.duration or 0) * self._tick_sec - DURATION_TOLERANCE_SEC:
            return None
        if self._format == "ogg":  # the duration is the last page's timestamp
            return UNREADABLE if ogg.has_corrupt_page(read_content(self._file)) else None
        if self._format == "mp3":  # the duration is an estimate, unless the header is valid
            header = read_range(self._file, first.pos - mp3.MAX_FRAME_BYTES, mp3.MAX_FRAME_BYTES)
            frame_count = mp3.parse_xing_frame_count(header)
            if not self._stream.start_time or (frame_count and frame_count <= packet_count):
                return None
        return TRUNCATED

    def read_all_packets(self) -> Iterator[Any]:
        """Yield every packet of a new reader, then set `defect` and `packet_duration_sec`."""
        if truncation.is_file_truncated(self._file):
            self.defect = TRUNCATED
        first = last = end_pts = None
        count, duration, gap_duration = 0, 0, 0.0
        for count, last in enumerate(self._repair_timestamps(self._demux_packets(), 0), 1):  # noqa: B007
            first = last if first is None else first
            pts, packet_duration = last.pts, last.duration or 0
            duration += packet_duration
            if packet_duration * self._tick_sec > self._max_packet_sec:
                gap_duration = math.inf
            if pts is not None and end_pts is not None and abs(pts - end_pts) > 1:  # not rounding
                gap_duration += pts - end_pts
            end_pts = None if pts is None else pts + packet_duration
            yield last
        if first is None:
            raise AudioError(self.defect or EMPTY)
        duration_sec = float(duration * self._stream.time_base)
        if self._is_last_packet_partial(last):
            self.defect = self.defect or TRUNCATED
        self.defect = self.defect or self._check_header_duration(first, last, count, duration_sec)
        has_gaps = abs(gap_duration) * self._tick_sec > MIN_GAP_SEC
        if not (has_gaps or self.get_time_sec(first) > MIN_GAP_SEC):
            self.packet_duration_sec = duration_sec

    @property
    def is_seekable(self) -> bool:
        """False if the file's timestamps can restart or be wrong, so that a seek would miss."""
        return self._format not in ("mpegts", "mpeg", "aac") and not is_chained_ogg(self._file)

    def read_packets_from(self, start_sec: float) -> Iterator[Any]:
        """Yield packets from `start_sec` or earlier. Only a new reader may start at 0."""
        if start_sec <= 0:
            return self._repair_timestamps(self._demux_packets(), 0)
        if self.is_seekable:
            try:
                pts = int((self._origin_sec + start_sec) / self._stream.time_base)
                self._container.seek(pts, stream=self._stream)
            except av.FFmpegError:  # `start_sec` is past the end, or the file has no index
                pass
            else:
                packets = self._demux_packets()
                first = next(packets, None)
                if first is not None and self.get_time_sec(first) <= start_sec + MIN_GAP_SEC:
                    return self._repair_timestamps(
                        chain([first], packets), self.get_time_sec(first)
                    )
        self._container.close()
        self._open_container()
        return self.read_packets_from(0)

    def decode_packet(self, packet: Any) -> list[Any] | None:
        """Return the frames of `packet`, or None if it is corrupt."""
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:  # often only a tag at the end of an MP3
            return None

    def decode_packets(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Yield frames. Sets `defect` if corrupt packets exceed `DURATION_TOLERANCE_SEC`."""
        corrupt_sec = 0.0
        for packet in packets:
            if (frames := self.decode_packet(packet)) is not None:
                yield from frames
                continue
            corrupt_sec += (packet.duration or 0) * self._tick_sec
            if corrupt_sec > DURATION_TOLERANCE_SEC:
                self.defect = self.defect or UNREADABLE
        yield from self.decode_packet(None) or ()
