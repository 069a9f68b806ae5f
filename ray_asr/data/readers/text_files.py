"""Read a corpus's text files as UTF-8, within the limits on their lines and cells."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import pyarrow as pa

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath

MAX_LINE_BYTES = 16_000_000
MAX_CELL_BYTES = 1_000_000
_BLOCK_BYTES = MAX_LINE_BYTES  # so that a longer line always crosses a block boundary
_ENCODING_HINT = "Save it as UTF-8 (in Excel, as 'CSV UTF-8')."


def make_cell_limit_error(location: object) -> UserError:
    return UserError(
        f"{location} has a cell longer than the limit of {MAX_CELL_BYTES // 10**6} MB. "
        "Shorten the cell, or close its quote."
    )


def make_line_limit_error(file: StoragePath, max_bytes: int) -> UserError:
    return UserError(
        f"{file} has a line longer than the limit of {max_bytes // 10**6} MB. "
        "Put each row on its own line."
    )


def read_content(file: StoragePath, max_line_bytes: int = MAX_LINE_BYTES) -> bytearray:
    """Read and decompress `file`. Reading stops at the first line over `max_line_bytes`."""
    content, line_start = bytearray(), 0
    try:
        with file.fs.open_input_stream(file.path, compression="detect") as stream:
            while block := stream.read(_BLOCK_BYTES if content else 2**16):
                breaks = [index for mark in b"\n\r" if (index := block.find(mark)) >= 0]
                if len(content) + min(breaks, default=len(block)) - line_start > max_line_bytes:
                    raise make_line_limit_error(file, max_line_bytes)
                if breaks:
                    line_start = len(content) + max(map(block.rfind, b"\n\r")) + 1
                content += block
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Can't read {file}: {error}") from error
    # UTF-16 in a Latin, Greek, Cyrillic or Arabic script is valid UTF-8, with control characters.
    if (head := content[:400]) and sum(byte < 9 for byte in head) > len(head) / 4:
        raise UserError(f"{file} is not UTF-8 text; it appears to be UTF-16. {_ENCODING_HINT}")
    return content


@contextmanager
def open_text(file: StoragePath, content: bytearray) -> Iterator[TextIO]:
    """Decode the `content` of `file` without copying it, with universal newlines."""
    try:
        yield io.TextIOWrapper(io.BufferedReader(pa.BufferReader(content), 2**16), "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. {_ENCODING_HINT}") from error


def read_lines(file: StoragePath) -> list[str]:
    """Return the stripped lines of `file`, blank ones included."""
    with open_text(file, read_content(file, MAX_LINE_BYTES)) as text:
        return [line.strip() for line in text]
