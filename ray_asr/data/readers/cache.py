"""The cache of audio files extracted from archives and datasets."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ray_asr.common.errors import UserError
from ray_asr.common.storage import PARTIAL_PREFIX, StoragePath, get_cache_directory

_VERSION = 1


def get_file_signature(file: StoragePath) -> str:
    """Return the path, size and modification time, which change when the file does."""
    info = file.fs.get_file_info(file.path)
    return f"{file.path} {info.size} {info.mtime_ns}"


def get_corpus_cache_directory(name: str, identity: str) -> Path:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    root = StoragePath.parse(get_cache_directory()).path
    return Path(root, f"corpora-v{_VERSION}", f"{name[:60]}-{digest}")


@contextmanager
def open_atomic(target: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that is renamed to `target` once it is complete."""
    partial = target.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        hint = "Set RAY_ASR_CACHE to a directory with enough free space."
        raise UserError(f"Can't extract {target}: {error}. {hint}") from error
