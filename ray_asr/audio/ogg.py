"""Checks of an Ogg file's pages (RFC 3533), for the faults that FFmpeg does not report."""

import re
import zlib
from itertools import pairwise

MAX_PAGE_BYTES = 27 + 255 + 255 * 255
_SYNC = b"OggS\0"
_FIRST_PAGE = re.compile(_SYNC + b"\x02" + bytes(8))  # the beginning-of-stream flag, granule 0
_REVERSED_BITS = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


def _get_page_end(content: bytes, offset: int) -> int:
    segment_count = int.from_bytes(content[offset + 26 : offset + 27])
    return offset + 27 + segment_count + sum(content[offset + 27 : offset + 27 + segment_count])


def is_last_page_partial(tail: bytes) -> bool:
    """Ignores the end-of-stream flag, which many voice recorders never set."""
    return _get_page_end(tail, max(tail.rfind(_SYNC), 0)) > len(tail)


def is_chained(header: bytes, tail: bytes) -> bool:
    """Whether the first and the last page have different stream serial numbers."""
    return header[14:18] != tail[tail.rfind(_SYNC) :][14:18]


def has_corrupt_page(content: bytes) -> bool:
    """Verify each page's CRC, which is zlib's with reversed bits and no inversion."""
    offset = 0
    while content.find(_SYNC, offset) >= 0:
        page = content[offset : _get_page_end(content, offset)].translate(_REVERSED_BITS)
        crc = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
        if crc != int.from_bytes(page[22:26]):
            return True
        offset += len(page)
    return False


def split_links(content: bytes) -> list[bytes]:
    """Split concatenated Ogg files. The first pages of one file's streams are adjacent."""
    offsets = [match.start() for match in _FIRST_PAGE.finditer(content)]
    adjacent = {_get_page_end(content, offset) for offset in offsets}
    starts = [offset for offset in offsets if offset not in adjacent]
    return [content[start:end] for start, end in pairwise([*starts, len(content)])]
