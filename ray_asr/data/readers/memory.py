"""Store a Python program's in-memory tables in the cache, so that they are read as any corpus.

A run then names its corpus by a path, which workers can read and a resumed run can check.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ray_asr.common.errors import UserError
from ray_asr.data.readers.cache import get_corpus_cache_directory
from ray_asr.data.readers.huggingface import BASE_DIRECTORY_KEY
from ray_asr.data.readers.names import parse_split_name

_BATCH_ROWS = 1000


def _get_library(table: Any) -> set[str]:
    """Name the libraries that define `table`'s type, without importing any of them."""
    return {base.__module__.partition(".")[0] for base in type(table).__mro__}


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _convert_to_arrow(table: Any) -> tuple[pa.Schema, Iterable[pa.Table]]:
    if "datasets" in _get_library(table):
        if table.features is None or not hasattr(table, "cache_files"):
            raise UserError("`data` can't be a streaming dataset. Load it with streaming=False.")
        # The Arrow format applies `select`, `filter` and `shuffle`, and decodes no audio.
        return table.features.arrow_schema, table.with_format("arrow").iter(_BATCH_ROWS)
    if "pandas" in _get_library(table):
        table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
        objects = [name for name, dtype in table.dtypes.items() if dtype == "object"]
        table = table.assign(**{name: table[name].map(_convert_path) for name in objects})
    table = pa.table(table)
    return table.schema, [table]


def _write_parquet(table: Any, file: Path) -> None:
    try:
        schema, parts = _convert_to_arrow(table)
        metadata = (schema.metadata or {}) | {BASE_DIRECTORY_KEY: os.fsencode(Path.cwd())}
        with pq.ParquetWriter(file, schema.with_metadata(metadata)) as writer:
            for part in parts:
                writer.write_table(part.cast(schema), _BATCH_ROWS)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise UserError(
            f"`data` can't be converted to an Arrow table ({error}). Give each column one type."
        ) from error


def _name_splits(source: Any) -> dict[str, Any]:
    if isinstance(source, Mapping):
        if invalid := [str(name) for name in source if not parse_split_name(str(name))]:
            raise UserError(f"The keys of `data` must be train, dev or test, not {invalid[0]}.")
        return {str(name).replace("/", "_"): table for name, table in source.items()}
    # `load_dataset` calls a dataset without splits "train".
    split = parse_split_name(str(source.split)) if "datasets" in _get_library(source) else ""
    return {split if split in ("dev", "test") else "clips": source}


def _store_source(source: Any) -> str:
    """Return a directory that is named after its content, so that equal tables share it."""
    cache_root = get_corpus_cache_directory("dataset", "").parent
    cache_root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_root) as temporary:
        staging, digests = Path(temporary, "dataset"), []
        staging.mkdir()
        for name, table in sorted(_name_splits(source).items()):
            _write_parquet(table, file := staging / f"{name}.parquet")
            with file.open("rb") as content:
                digests += [name, hashlib.file_digest(content, "sha256").hexdigest()]
        directory = get_corpus_cache_directory("dataset", " ".join(digests))
        if not directory.exists():
            staging.rename(directory)
    return str(directory)


def _is_table(source: Any) -> bool:
    if isinstance(source, Mapping):
        return bool(source) and all(map(_is_table, source.values()))
    return hasattr(source, "__arrow_c_stream__") or "datasets" in _get_library(source)


def store_tables(data: Any) -> Any:
    """Replace each table in `data`, which is one source or a list of them, with a path."""
    if isinstance(data, list | tuple):
        return [store_tables(source) for source in data]
    return _store_source(data) if _is_table(data) else data
