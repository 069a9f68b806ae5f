"""Open audio files on a disk or an object store, and read byte ranges of them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av

from ray_asr.audio.errors import EMPTY, MISSING, UNREADABLE, AudioError
from ray_asr.common.errors import RayAsrError
from ray_asr.common.file_systems import retry_short_reads
from ray_asr.common.storage import StoragePath

_READ_BUFFER_BYTES = 2**19


class _RemoteFile(io.RawIOBase):
    """Records a failed read, which a decoder would ignore or report as a defect of the audio."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            is_past_end = self.error or self._file.tell() >= self._file.size()
            return 0 if is_past_end else retry_short_reads(self._file.readinto)(buffer)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def _report_store_errors(source: StoragePath) -> Iterator[None]:
    """An outage must not count as unreadable audio, which would be left out of training."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise RayAsrError(
            f"Can't read {source}: {error}. Check the connection and the credentials, then run "
            "the command again."
        ) from error


@contextmanager
def _open_binary_file(path: str, is_excerpt: bool) -> Iterator[BinaryIO]:
    source = StoragePath.parse(path)
    if source.is_local:
        with Path(source.path).open("rb") as file:
            yield file
    elif is_excerpt:  # the recording may be hours long
        with _report_store_errors(source):
            remote = _RemoteFile(source.fs.open_input_file(source.path))
        try:
            yield io.BufferedReader(remote, _READ_BUFFER_BYTES)
        finally:
            with _report_store_errors(source):
                if remote.error:
                    raise remote.error
    else:
        with _report_store_errors(source):
            content = source.read_bytes()
        yield io.BytesIO(content)


@contextmanager
def open_file(path: str, is_excerpt: bool = False) -> Iterator[BinaryIO]:
    """Open a local or remote file. Read and decoding errors in the block raise `AudioError`."""
    try:
        with _open_binary_file(path, is_excerpt) as file:
            if not get_file_size(file):
                raise AudioError(EMPTY)
            yield file
    except FileNotFoundError:
        raise AudioError(MISSING) from None
    except (av.FFmpegError, OSError, OverflowError, ValueError) as error:
        raise AudioError(UNREADABLE) from error


def get_file_size(file: BinaryIO) -> int:
    position, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(position)
    return size


def read_range(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Read at `offset`, and restore the file position, which FFmpeg relies on."""
    position = file.tell()
    file.seek(max(offset, 0))
    content = file.read(max(byte_count + min(offset, 0), 0))
    file.seek(position)
    return content


def read_content(file: BinaryIO) -> bytes:
    return read_range(file, 0, get_file_size(file))
