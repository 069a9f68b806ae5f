"""Parse MP3 (MPEG audio Layer III) frame headers, for durations and truncation checks."""

from dataclasses import dataclass
from functools import lru_cache

MAX_FRAME_BYTES = 1441
# Bitrates by index, and sample rates by version bits and index.
_MPEG1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_ID3V1_BYTES = 128


@dataclass(frozen=True)
class FrameHeader:
    size_bytes: int
    sample_count: int
    sample_rate: int


@lru_cache(1024)
def _parse_header(header: bytes) -> FrameHeader | None:
    """Parse the first 3 bytes of a frame. None unless it is Layer III with a listed bitrate."""
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return None
    version, rate_index, padding = header[1] >> 3 & 3, header[2] >> 2 & 3, header[2] >> 1 & 1
    kbps = (_MPEG1_KBPS if version == 3 else _MPEG2_KBPS)[header[2] >> 4]
    if version not in _SAMPLE_RATES or rate_index == 3 or not kbps:
        return None
    sample_count, sample_rate = 1152 if version == 3 else 576, _SAMPLE_RATES[version][rate_index]
    return FrameHeader(
        sample_count * kbps * 125 // sample_rate + padding, sample_count, sample_rate
    )


def has_signature(content: bytes) -> bool:
    return content.startswith(b"ID3") or _parse_header(content[:3]) is not None


def is_partial_frame(frame: bytes) -> bool:
    header = _parse_header(frame[:3])
    return len(frame) < header.size_bytes if header else len(frame) < 3 and frame[:1] == b"\xff"


def parse_xing_frame_count(content: bytes) -> int | None:
    """Return the frame count of the last Xing length header in `content`, if there is one."""
    index = max(content.rfind(b"Xing\0\0\0"), content.rfind(b"Info\0\0\0"))
    return int.from_bytes(content[index + 8 : index + 12]) if index >= 0 else None


def split_frames(content: bytes) -> tuple[list[bytes], float] | None:
    """Return the audio frames and their duration in seconds.

    None unless `content` is complete frames of one sample rate, apart from ID3 tags at its ends.
    """
    offset, frames = 0, []
    if content.startswith(b"ID3"):
        offset = 10 + sum(byte << 7 * index for index, byte in enumerate(content[9:5:-1]))
    if not (first := _parse_header(content[offset : offset + 3])):
        return None
    while header := _parse_header(content[offset : offset + 3]):
        if header.sample_rate != first.sample_rate:
            return None
        frames.append(content[offset : offset + header.size_bytes])
        offset += header.size_bytes
    if content.startswith(b"TAG", offset):
        offset += _ID3V1_BYTES
    if offset != len(content) or len(frames) < 3 or b"VBRI" in frames[0]:
        return None
    if (frame_count := parse_xing_frame_count(frames[0])) is not None:
        del frames[0]
        if abs(frame_count - len(frames)) > 1:  # some encoders count the header's own frame
            return None
    return frames, len(frames) * first.sample_count / first.sample_rate
