"""Resolve the audio paths in a table to absolute paths or URIs."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.file_index import FileIndex
from ray_asr.data.rows import to_mask

AUDIO_DIRECTORIES = ("clips", "audios", "audio", "wavs", "wav")
_ABSOLUTE_PATTERN = r"^(/|[A-Za-z]:/|[a-z][a-z0-9]*://)"
_ROOT = StoragePath.parse("/")
_SAMPLE_SIZE = 20
# Above this, paths are not looked up one by one if a sample of them is found as written.
_MAX_PATHS_TO_LOOK_UP = 100_000


def _sample_paths(paths: Any) -> list[str]:
    indices = np.linspace(0, len(paths) - 1, min(len(paths), _SAMPLE_SIZE)).astype(int)
    return paths.take(indices).to_pylist()


def _join_paths(directory: StoragePath, names: Any) -> Any:
    before, _, after = str(directory / "\0").partition("\0")  # a URI may end in a query string
    return pc.binary_join_element_wise(before, names, after, "")


def _find_paths(paths: Any, directory: StoragePath, index: FileIndex) -> Any:
    """Return the absolute path of each file that `directory` has, and null for the others."""
    found = [index.find(directory, path) for path in paths.to_pylist()]
    return _join_paths(directory, pa.chunked_array([found], pa.string()))


def _resolve_relative(paths: Any, directories: Sequence[StoragePath], index: FileIndex) -> Any:
    """A path as written wins. The others all start from the one directory that has the most."""
    if pc.any(pc.starts_with(paths, "./")).as_py():
        paths = pc.replace_substring_regex(paths, r"^(\./+)+", "")
    is_costly = len(paths) > _MAX_PATHS_TO_LOOK_UP or not directories[0].is_local
    if is_costly and pc.all(pc.string_is_ascii(paths)).as_py():
        for directory in directories:
            if any(found := [index.exists(directory / path) for path in _sample_paths(paths)]):
                if all(found):
                    return _join_paths(directory, paths)
                break
    first, *others = directories
    as_written = _find_paths(paths, first, index)
    if as_written.null_count < len(paths):
        # A file of the same name outside the corpus is not the one that is missing from it.
        others = [path for path in others if path.parent == first and as_written.null_count]
    candidates = [(first, pa.nulls(len(paths), pa.string()))]
    for directory in others:
        if candidates[-1][1].null_count:
            candidates.append((directory, _find_paths(paths, directory, index)))
    directory, found = min(candidates, key=lambda candidate: candidate[1].null_count)
    return pc.coalesce(as_written, found, _join_paths(directory, paths))


def _resolve_absolute(paths: Any, directories: Sequence[StoragePath], index: FileIndex) -> Any:
    """Rebase absolute paths onto one of `directories` if they were written on another machine."""
    samples = _sample_paths(paths)
    if any("://" in path for path in samples):
        return paths
    if any(path[0] == "/" and index.find(_ROOT, path.lstrip("/")) for path in samples):
        resolved = _resolve_relative(pc.utf8_ltrim(paths, "/"), [_ROOT], index)
        return pc.if_else(pc.starts_with(paths, "/"), resolved, paths)
    for path, directory in product(samples, directories):
        for prefix in (path[: slash.end()] for slash in re.finditer("/+", path[:1000])):
            if index.find(directory, path.removeprefix(prefix)):
                tails = pc.utf8_ltrim(pc.utf8_slice_codeunits(paths, len(prefix)), "/")
                rebased = _resolve_relative(tails, [directory], index)
                return pc.if_else(pc.starts_with(paths, prefix), rebased, paths)
    return paths


def get_audio_directories(parent: StoragePath, clips_dir: str | None) -> list[StoragePath]:
    """Return the candidate audio directories of a table in `parent`, in order of preference."""
    if clips_dir:
        return [StoragePath.parse(clips_dir)]
    children = [parent / name for name in AUDIO_DIRECTORIES if (parent / name).is_dir()]
    # The paths of NeMo, Kaldi and Lhotse start from the directory in which a recipe was run.
    fallbacks = [parent.parent, StoragePath.parse("."), parent.parent.parent]
    return [parent, *children, *(fallbacks if parent.is_local else [])]


def resolve_paths(listed_paths: Any, directories: Sequence[StoragePath], index: FileIndex) -> Any:
    """Resolve each path against `directories`. An empty path stays empty."""
    paths = pc.replace_substring(pc.utf8_trim_whitespace(listed_paths.fill_null("")), "\\", "/")
    if pc.any(pc.match_substring(paths, "#t=")).as_py():
        parts = pc.extract_regex(paths, r"(?s)^(?P<file>.*?)(?P<times>#t=[\d.]+,[\d.]*)?$")
        files, times = pc.struct_field(parts, 0), pc.struct_field(parts, 1)
        return pc.binary_join_element_wise(_resolve_files(files, directories, index), times, "")
    return _resolve_files(paths, directories, index)


def _resolve_files(paths: Any, directories: Sequence[StoragePath], index: FileIndex) -> Any:
    absolute = to_mask(pc.match_substring_regex(paths, _ABSOLUTE_PATTERN))
    relative = ~absolute & to_mask(pc.not_equal(paths, ""))
    for mask, resolve in [(absolute, _resolve_absolute), (relative, _resolve_relative)]:
        if mask.all() and len(mask):
            return resolve(paths, directories, index)
        if mask.any():
            resolved = resolve(paths.filter(mask), directories, index).combine_chunks()
            paths = pc.replace_with_mask(paths, pa.array(mask), resolved)
    return paths
