"""Detect a truncated file from its container's structure. FFmpeg reports it as a normal EOF."""

from typing import BinaryIO

from ray_asr.audio import ogg
from ray_asr.audio.files import get_file_size, read_range

_STREAMING_SIZE = 0x7FFF0000  # recorders that write WAV to a pipe declare at least this size
_SIZE_TOLERANCE_BYTES = 64  # writers disagree on whether the declared size includes the header
_TS_PACKET_BYTES = 188


def read_ogg_tail(file: BinaryIO) -> bytes:
    """Read enough of the end of the file to include its last page."""
    return read_range(file, get_file_size(file) - ogg.MAX_PAGE_BYTES, ogg.MAX_PAGE_BYTES)


def _is_matroska_truncated(file: BinaryIO, size: int) -> bool:
    """Skip each EBML element of known size, and enter those of unknown size (live recordings)."""
    offset = 0
    while offset < size:
        header = read_range(file, offset, 12).ljust(12, b"\x80")
        id_length = 9 - header[0].bit_length()
        if id_length > 4 or not header[id_length]:  # padding or trailing data
            return False
        size_length = 9 - header[id_length].bit_length()
        unknown_size = (1 << 7 * size_length) - 1
        element_size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        offset += id_length + size_length
        if element_size != unknown_size:
            offset += element_size
            if header.startswith(b"\x18\x53\x80\x67"):  # the Segment holds all the media
                break
    return offset > size


def is_file_truncated(file: BinaryIO) -> bool:
    """Whether the file ends before the size that its header, or its last page, declares."""
    header, size = read_range(file, 0, 2 * _TS_PACKET_BYTES + 1), get_file_size(file)
    match header[:4]:
        case b"OggS":
            return ogg.is_last_page_partial(read_ogg_tail(file))
        case b"\x1a\x45\xdf\xa3":
            return _is_matroska_truncated(file, size)
        case b"RIFF":  # WAV and AVI
            declared_size = int.from_bytes(header[4:8], "little")
        case b"RF64":
            declared_size = int.from_bytes(header[20:28], "little")
        case b"riff":  # Wave64
            declared_size = int.from_bytes(header[16:24], "little")
        case _:
            return header[::_TS_PACKET_BYTES] == b"GGG" and size % _TS_PACKET_BYTES > 0
    return size + _SIZE_TOLERANCE_BYTES < declared_size < _STREAMING_SIZE


def is_partial_adts_frame(frame: bytes) -> bool:
    """Whether an AAC frame is shorter than the length in its header."""
    declared_size = int.from_bytes(frame[3:6]) >> 5 & 0x1FFF
    return frame.startswith(b"\xff") and len(frame) < max(declared_size, 7)
