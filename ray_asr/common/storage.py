"""Files and directories on a local disk, a shared disk or an object store."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs as arrow_fs

from ray_asr.common.credentials import extract_uri_credentials, find_credentials
from ray_asr.common.file_systems import open_file_system, retry_short_reads

PARTIAL_PREFIX = ".partial-"
_PARTIAL_NAME = re.compile(rf"{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{8}}-.+")
# Exists in a directory while its files are being replaced one by one, and after a kill.
INCOMPLETE_FILE = ".ray_asr-incomplete"
_MAX_COPY_BYTES = 5 * 2**30  # S3 copies no larger object in one request
_COPY_CHUNK_BYTES = 64 * 2**20


def get_cache_directory() -> Path:
    """The cache of extracted corpora, measured durations and downloaded files."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray_asr"
    return Path(os.environ.get("RAY_ASR_CACHE") or default)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class StoragePath:
    """A path on one of pyarrow's file systems. It pickles as strings and connects lazily."""

    path: str
    root_uri: str = ""  # scheme, bucket and public options; empty for a local or mounted disk

    @classmethod
    def parse(cls, location: str | Path | StoragePath) -> StoragePath:
        if isinstance(location, StoragePath):
            return location
        text = extract_uri_credentials(str(location).removeprefix("file://"))
        if "://" not in text:
            return cls(os.path.normpath(Path(text).expanduser().absolute()))
        address, separator, options = text.partition("?")
        scheme, _, rest = address.partition("://")
        authority, _, key = rest.partition("/")
        bucket = authority.rpartition("@")[2]
        return cls(f"{bucket}/{key}".rstrip("/"), f"{scheme}://{authority}{separator}{options}")

    def __str__(self) -> str:
        """The inverse of `parse`."""
        if self.is_local:
            return self.path
        root = urlsplit(self.root_uri)
        options = f"?{root.query}" if root.query else ""
        return f"{root.scheme}://{root.netloc}/{self.path.partition('/')[2]}{options}"

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(str(PurePosixPath(self.path, name)), self.root_uri)

    @property
    def is_local(self) -> bool:
        return not self.root_uri

    @property
    def fs(self) -> Any:
        if self.is_local:
            return arrow_fs.LocalFileSystem()
        return open_file_system(self.root_uri, find_credentials(str(self).partition("?")[0]))

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> StoragePath:
        return StoragePath(str(PurePosixPath(self.path).parent), self.root_uri)

    def exists(self) -> bool:
        return self.fs.get_file_info(self.path).type != arrow_fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.fs.get_file_info(self.path).type == arrow_fs.FileType.Directory

    def get_size(self) -> int:
        return self.fs.get_file_info(self.path).size

    def list_children(self, prefix: str = "") -> list[StoragePath]:
        """The entries whose names start with `prefix`, sorted; empty unless a directory."""
        return [self / name for name in self.list_names() if name.startswith(prefix)]

    def list_names(self, ordered: bool = True) -> list[str]:
        """Only the entries' names, which is fast even for a directory of a million clips."""
        if not self.is_dir():
            return []
        if self.is_local:
            # pyarrow would stat every entry, and fail on one that is being removed.
            names = os.listdir(self.path)  # noqa: PTH208
        else:
            names = [i.base_name for i in self.fs.get_file_info(arrow_fs.FileSelector(self.path))]
        return sorted(names) if ordered else names

    @retry_short_reads
    def read_bytes(self) -> bytes:
        with self.fs.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def write(self, content: str | bytes) -> None:
        """Replace the file atomically: a reader sees either the old or the new content."""
        data = content.encode() if isinstance(content, str) else content
        if not self.is_local:
            with self.fs.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)
            return
        partial = Path(self.make_partial_path().path)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            _fsync_path(partial)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def append(self, text: str) -> None:
        if not self.is_local:
            self.write((self.read_text() if self.exists() else "") + text)
            return
        with Path(self.path).open("a", encoding="utf-8", newline="") as file:
            file.write(text)

    def remove(self) -> None:
        """Delete a file, or a directory with all of its content, if it exists."""
        with suppress(FileNotFoundError):
            if not self.is_dir():
                self.fs.delete_file(self.path)
            elif self.is_local:
                # Rename first, so that a kill leaves no incomplete directory under the real name.
                shutil.rmtree(Path(self.path).rename(self.make_partial_path().path))
            else:
                self.fs.delete_dir(self.path)

    def remove_files(self, names: Collection[str], first: str) -> None:
        """Delete `first`, then `names`, then this directory unless it has other entries."""
        existing, own = set(self.list_names()), {first, *names, INCOMPLETE_FILE}
        if existing <= own and not (self.is_local and Path(self.path).is_symlink()):
            self.remove()
            return
        for name in sorted(existing & own, key=lambda name: name != first):
            (self / name).remove()

    def remove_partial_writes(self, name: str = "") -> None:
        """Delete this directory's leftovers of killed writers, or only the leftovers of `name`."""
        for partial in self.list_children(PARTIAL_PREFIX):
            if _PARTIAL_NAME.fullmatch(partial.name) and partial.name.endswith(name):
                partial.remove()

    def move(self, target: StoragePath) -> None:
        """Move a file or a directory within one file system."""
        if self.is_local:
            self.fs.create_dir(target.parent.path)
            self.fs.move(self.path, target.path)
        elif self.is_dir():
            for child in self.list_children():
                child.move(target / child.name)
            self.remove()
        else:
            self._copy_within_store(target)
            self.fs.delete_file(self.path)

    def make_unused_path(self) -> StoragePath:
        """This path, with `+` appended until nothing exists there."""
        return (self.parent / f"{self.name}+").make_unused_path() if self.exists() else self

    def make_partial_path(self) -> StoragePath:
        """A unique sibling path, which `remove_partial_writes` deletes."""
        return self.parent / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{self.name}"

    @contextmanager
    def write_directory_atomically(
        self, last: str = "", replaces: Collection[str] = ()
    ) -> Iterator[Path]:
        """Yield an empty local directory, whose files become this one's if the block succeeds.

        A new directory on a disk is committed by a rename. Otherwise the file named `last` marks
        the directory as complete. `replaces` names the files of an earlier write, which are deleted
        even if they are not written again. All other entries are the user's, and stay in place.
        """
        if self.is_local:
            # Resolved, so that it is on the file system of a symbolic link's target.
            staging = Path(StoragePath(os.path.realpath(self.path)).make_partial_path().path)
            staging.mkdir(parents=True)
        else:
            staging = Path(tempfile.mkdtemp(prefix="ray_asr-"))
        try:
            yield staging
            source = StoragePath.parse(staging)
            if not self.is_local:
                self._replace_files(source.list_children(), StoragePath._copy_to, last, replaces)
                return
            for file in staging.iterdir():
                # safetensors creates files with mode 0600, regardless of the umask.
                file.chmod(staging.stat().st_mode & 0o666)
                _fsync_path(file)
            if self.exists():
                self._replace_files(source.list_children(), StoragePath.move, last, replaces)
            else:
                staging.rename(os.path.realpath(self.path))
            _fsync_path(Path(self.path))
            _fsync_path(staging.parent)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _replace_files(
        self,
        files: list[StoragePath],
        transfer: Callable[[StoragePath, StoragePath], None],
        last: str,
        replaces: Collection[str],
    ) -> None:
        """`last` is deleted first and transferred last, so it never accompanies mixed files."""
        existing, names = set(self.list_names()), {file.name for file in files}
        if last and existing.isdisjoint({last, INCOMPLETE_FILE}):
            for name in existing & names:  # no earlier write created these
                (self / name).move((self / f"{name}.backup").make_unused_path())
            existing = set()
        self.fs.open_output_stream((self / INCOMPLETE_FILE).path).close()
        stale = existing & ({last} | set(replaces) - names)
        for name in sorted(stale, key=lambda name: name != last):
            (self / name).remove()
        for file in sorted(files, key=lambda file: file.name == last):
            transfer(file, self / file.name)
        (self / INCOMPLETE_FILE).remove()

    def copy_directory(
        self,
        target: StoragePath,
        last: str = "",
        contents: Mapping[str, str | None] | None = None,
        replaces: Collection[str] = (),
    ) -> None:
        """Copy immutable files, as hard links where they are supported.

        `contents` maps each name to its new text, or to None to copy the file. By default, every
        file is copied, and no subdirectory.
        """
        if contents is None:
            entries = self.fs.get_file_info(arrow_fs.FileSelector(self.path, allow_not_found=True))
            contents = {entry.base_name: None for entry in entries if entry.is_file}

        def copy_file(file: StoragePath, copy: StoragePath) -> None:
            if (text := contents[file.name]) is not None:
                copy.write(text)
            elif copy.is_local:
                file._link_or_copy(Path(copy.path))
            else:
                file._copy_within_store(copy)

        files = [self / name for name in contents]
        if not self.is_local and self.fs is target.fs:
            target._replace_files(files, copy_file, last, replaces)
            return
        with target.write_directory_atomically(last, replaces) as staging:
            for file in files:
                copy_file(file, StoragePath.parse(staging / file.name))

    @contextmanager
    def open_local(self) -> Iterator[Path]:
        """Yield this file, or this flat directory, as a local path; download it if remote."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="ray_asr-") as directory:
            target = StoragePath.parse(directory) / self.name
            if self.is_dir():
                self.copy_directory(target)
            else:
                self._copy_to(target)
            yield Path(target.path)

    def _link_or_copy(self, target: Path) -> None:
        if self.is_local:
            with suppress(OSError):
                target.hardlink_to(self.path)
                return
        self._copy_to(StoragePath.parse(target))

    def _copy_within_store(self, target: StoragePath) -> None:
        if self.get_size() <= _MAX_COPY_BYTES:
            self.fs.copy_file(self.path, target.path)
            return
        with (
            self.fs.open_input_stream(self.path, compression=None) as source,
            self.fs.open_output_stream(target.path, compression=None) as destination,
        ):
            shutil.copyfileobj(source, destination, _COPY_CHUNK_BYTES)

    @retry_short_reads
    def _copy_to(self, target: StoragePath) -> None:
        arrow_fs.copy_files(
            self.path, target.path, source_filesystem=self.fs, destination_filesystem=target.fs
        )
