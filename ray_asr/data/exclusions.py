"""Dropping the clips that the files of --exclude list."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.digests import compute_digests
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.discovery import resolve_existing_path
from ray_asr.data.readers.tables import read_tables
from ray_asr.data.rows import drop_rows, is_in

EXCLUDED = "excluded"


def _read_paths(path: str) -> pa.Array:
    if (file := resolve_existing_path(path)).is_dir():
        raise UserError(f"--exclude {path} is a directory. Pass a CSV file with a path column.")
    cells = read_tables(file, ColumnQuery(required=("path",)))[0].cells["path"].drop_null()
    return pc.unique(pc.replace_substring(pc.utf8_trim_whitespace(cells), "\\", "/"))


def _get_suffixes(paths: pa.Array, depth: int) -> pa.Array:
    """The last `depth` components of each path."""
    return pc.replace_substring_regex(paths, rf"^.*/((?:[^/]*/){{{depth - 1}}}[^/]*)$", r"\1")


def _is_other_file(listed: str, path: str) -> bool:
    """Whether `listed` is a file of its own that only has the same name as the clip at `path`."""
    files = [x.partition("#t=")[0] for x in (listed, path)]
    is_absolute = listed.startswith("/") or "://" in listed
    exists = is_absolute and StoragePath.parse(files[0]).exists()
    return exists and len(pc.unique(compute_digests(files))) > 1


def _match_paths(listed: pa.Array, paths: pa.Array) -> list[str]:
    """A path that is not in `paths` matches by its longest suffix that exactly one of them has."""
    matches = listed.filter(is_found := is_in(listed, paths)).to_pylist()
    for depth in (3, 2, 1):
        if not len(listed := listed.filter(~is_found)):
            break
        keys, suffixes = _get_suffixes(paths, depth), _get_suffixes(listed, depth)
        counts = pc.value_counts(keys)
        is_found = is_in(
            suffixes, counts.field("values").filter(pc.equal(counts.field("counts"), 1))
        )
        found = paths.take(pc.index_in(suffixes.filter(is_found), value_set=keys)).to_pylist()
        pairs = zip(listed.filter(is_found).to_pylist(), found, strict=True)
        matches += [path for name, path in pairs if not _is_other_file(name, path)]
    return matches


def drop_excluded_rows(rows: pa.Table, files: Sequence[str]) -> pa.Table:
    """Finds the clips of a moved corpus too. A recording's path matches all of its segments."""
    for file in files:
        listed, mask = _read_paths(file), np.zeros(len(rows), bool)
        for column in (rows["path"], rows["recording_id"]):
            mask |= is_in(column, _match_paths(listed, pc.unique(column)))
        if len(listed) and not mask.any():
            log_warning(f"None of the {len(listed):,} clips in {file} is among those read.")
        rows = drop_rows(rows, mask, EXCLUDED)
    return rows
