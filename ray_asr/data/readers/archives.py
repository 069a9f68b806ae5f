"""A corpus in a tar file: its tables are extracted to the cache first, and its clips on demand."""

import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from tarfile import TarFile, TarInfo

from filelock import FileLock

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import kaldi, tables, transcript_files
from ray_asr.data.readers.cache import get_corpus_cache_directory, get_file_signature, open_atomic

SUFFIXES = (".tar.gz", ".tgz", ".tar")
_TEXT_SUFFIXES = (*tables.SUFFIXES, *transcript_files.SUFFIXES)


class Archive:
    def __init__(self, file: StoragePath) -> None:
        self._file = file
        cache_directory = get_corpus_cache_directory(file.name, get_file_signature(file))
        self.root = cache_directory / "files"
        # Lists the other files. It is written last, so it also marks the tables as complete.
        self._index = cache_directory / "members.txt"
        self._lock = FileLock(cache_directory / "lock")

    def unpack_tables(self) -> Iterator[str]:
        """Extract the tables and transcripts. Returns the paths that the other files will have."""
        with self._lock:
            if not self._index.exists():
                self._write_index()
            return (f"{self.root}/{name}" for name in self._read_index())

    def _read_index(self) -> list[str]:
        return self._index.read_text(encoding="utf-8").split("\n")

    def _write_index(self) -> None:
        log_info(f"Extracting the tables in {self._file} to the cache.")
        audio_names = []
        for name, extract in self._iter_members():
            if name.lower().endswith(_TEXT_SUFFIXES) or name.rpartition("/")[2] in kaldi.FILE_NAMES:
                extract()
            else:
                audio_names.append(name)
        for directory in {"", *(name.rpartition("/")[0] for name in audio_names)}:
            (self.root / directory).mkdir(parents=True, exist_ok=True)
        StoragePath.parse(self._index).write("\n".join(audio_names))

    def unpack(self, paths: Sequence[str]) -> None:
        with self._lock:
            pending = {path.removeprefix(f"{self.root}/") for path in paths}
            pending.intersection_update(self._read_index())
            pending = {name for name in pending if not (self.root / name).exists()}
            if not pending:
                return
            log_info(f"Extracting {len(pending):,} clips to the cache at {self.root}.")
            for name, extract in self._iter_members():
                if name in pending:
                    extract()
                    pending.remove(name)
                if not pending:
                    break

    def _iter_members(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Yield each regular file whose path is inside `root`, and a function that extracts it."""
        with (
            self._translate_errors(),
            self._file.fs.open_input_stream(self._file.path, None, 1 << 22) as stream,
            # stream=True keeps no TarInfo in memory for the members that have been read.
            tarfile.open(  # type: ignore[call-overload]
                fileobj=stream, mode="r|*", encoding="utf-8", errors="replace", stream=True
            ) as archive,
        ):
            while member := archive.next():
                path = PurePosixPath(member.name)
                if member.isfile() and not path.is_absolute() and ".." not in path.parts:
                    yield str(path), partial(self._extract_member, archive, member, path)

    def _extract_member(self, archive: TarFile, member: TarInfo, path: PurePosixPath) -> None:
        content = archive.extractfile(member)
        assert content is not None
        with self._translate_errors(), open_atomic(self.root / path) as file:
            shutil.copyfileobj(content, file)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, zlib.error, EOFError) as error:
            cause = f"{self._file} is truncated or is not a tar archive ({error})"
            raise UserError(f"{cause}. Download it again.") from error
