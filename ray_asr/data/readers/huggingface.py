"""Hugging Face datasets: saved to a directory, or as Parquet files.

Their Arrow tables are read directly, so `datasets` never decodes audio and needs no torchcodec.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.cache import get_corpus_cache_directory, get_file_signature, open_atomic
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.excerpts import TIME_COLUMNS
from ray_asr.data.readers.metadata import build_corpus, resolve_table_paths
from ray_asr.data.readers.raw_table import BATCH_ROWS, RawTable
from ray_asr.data.rows import Corpus
from ray_asr.text.languages import parse_locale

# Schema metadata that names the base of a Parquet file's relative paths, if not its own directory.
BASE_DIRECTORY_KEY = b"ray_asr.base_directory"
# Copies of Common Voice include tables that duplicate its splits or failed validation.
EXCLUDED_SHARDS = re.compile(r"(other|invalidated|validated)\b")
_AUDIO_BATCH_SIZE = 64


@dataclass(frozen=True)
class Shard:
    """A Parquet file, or one split of a dataset."""

    name: str
    source: str  # names the shard in messages
    identity: str
    directory: StoragePath  # the base of relative paths
    schema: pa.Schema
    read: Callable[[list[str], int], Iterator[pa.RecordBatch]]  # takes columns and a batch size


def is_saved_dataset(names: list[str]) -> bool:
    return "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= set(names)


def _get_child_names(field: pa.Field) -> set[str]:
    return {child.name for child in field.type} if pa.types.is_struct(field.type) else set()


def _holds_audio(field: pa.Field, features: dict[str, Any]) -> bool:
    keys, feature = _get_child_names(field), features.get(field.name)
    if isinstance(feature, dict) and feature.get("_type") in ("Image", "Pdf"):
        return False
    is_bytes = field.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return "bytes" in keys or {"array", "sampling_rate"} <= keys or is_bytes


def _find_audio_column(shard: Shard, features: dict[str, Any], named: str | None) -> str | None:
    """Return the column of embedded audio, unless there is none or `named` is another column."""
    names = [field.name for field in shard.schema if _holds_audio(field, features)]
    if named in shard.schema.names:
        return named if named in names else None
    if len(names) > 1:
        raise UserError(
            f"{shard.source} has several audio columns: {', '.join(names)}. "
            "Choose one with --audio-column NAME."
        )
    return next(iter(names), None)


def _cast_to_text(column: Any, feature: Any) -> Any:
    if isinstance(feature, dict) and "names" in feature:  # a ClassLabel, where -1 is unknown
        return pa.array(feature["names"]).take(pc.if_else(pc.less(column, 0), None, column))
    if pa.types.is_struct(column.type):
        column = pc.struct_field(column, "path")
    elif pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    return column.cast(pa.string())


def _write_audio(audio: Any, target: Path, directory: StoragePath) -> None:
    if isinstance(audio, dict) and audio.get("array") is not None:
        import soundfile

        # As floats, which the decoder scales if they are integers. Channels are the shorter axis.
        samples = np.atleast_2d(np.asarray(audio["array"], np.float32))
        samples = samples.T if len(samples) < samples.shape[1] or not samples.size else samples
        with open_atomic(target) as file:
            soundfile.write(file, samples, audio["sampling_rate"], "FLOAT", format="WAV")
        return
    content = audio.get("bytes") if isinstance(audio, dict) else audio
    if content is None and audio and (path := audio.get("path")):
        source = StoragePath.parse(path) if "://" in path else directory / path
        content = source.read_bytes() if source.exists() else None
    if content is not None:
        with open_atomic(target) as file:
            file.write(content)


def _extract_clips(shard: Shard, column: str, root: Path, clip_paths: Sequence[str]) -> None:
    files = (Path(path) for path in clip_paths if path.startswith(f"{root}/"))
    targets = {int(file.stem): file for file in files if not file.exists()}
    if not targets:
        return
    log_info(f"Extracting {len(targets):,} clips of {shard.name} to the cache at {root}.")
    clips = (clip for batch in shard.read([column], _AUDIO_BATCH_SIZE) for clip in batch[column])
    for index, clip in zip(range(max(targets) + 1), clips, strict=False):
        if index in targets:
            _write_audio(clip.as_py(), targets[index], shard.directory)


def _lists_recordings(shard: Shard, column: str, context: ReadContext) -> bool:
    """Whether the rows are excerpts of files that `column` names but does not embed."""
    if context.query.find_candidates(shard.schema.names).keys().isdisjoint(TIME_COLUMNS):
        return False
    first = next(iter(shard.read([column], 1)), None)
    audio = first[column][0].as_py() if first else None
    return isinstance(audio, dict) and audio.keys() == {"bytes", "path"} and not audio["bytes"]


def _read_shard(shard: Shard, split: str, locale: str, context: ReadContext) -> Corpus:
    metadata = json.loads((shard.schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    audio = _find_audio_column(shard, features, context.settings.audio_column)
    query = replace(context.query, audio_column=audio) if audio else context.query
    headers = [
        field.name
        for field in shard.schema
        if field.name == audio
        or not pa.types.is_nested(field.type)
        or "path" in _get_child_names(field)
    ]
    if not query.is_header(headers):
        raise query.make_missing_error(shard.source, shard.schema.names)
    embedded = audio if audio and not _lists_recordings(shard, audio, context) else None
    names = {i: headers[i] for i in query.list_indices(headers) if headers[i] != embedded}
    schema = pa.schema([shard.schema.field(name) for name in names.values()])
    data = pa.Table.from_batches(shard.read(list(names.values()), BATCH_ROWS), schema)
    batch: dict[int | str, Any] = {
        index: _cast_to_text(data[name], features.get(name)) for index, name in names.items()
    }
    if not embedded:
        table = RawTable.from_batches(shard.source, headers, [batch], query)
        table = resolve_table_paths(table, shard.directory, context)
        return build_corpus(table, split, locale, context)
    # Only the column's first choice keeps the cache directory that has no column in its identity.
    is_first = embedded == next(f.name for f in shard.schema if _holds_audio(f, features))
    identity = shard.identity if is_first else f"{shard.identity} {embedded}"
    root = get_corpus_cache_directory(PurePosixPath(shard.name).stem, identity)
    files = [f"{root}/{n // 10_000}/{n:07d}.audio" for n in range(len(data))]
    batch[headers.index(embedded)] = pa.array(files, pa.string())
    unpack = partial(_extract_clips, shard, embedded, root)
    table = RawTable.from_batches(shard.source, headers, [batch], query)
    return replace(
        build_corpus(table, split, locale, replace(context, unpack=unpack)), unpack=unpack
    )


def read_shards(shards: list[Shard], locale: str, context: ReadContext) -> Corpus:
    shards = [shard for shard in shards if not EXCLUDED_SHARDS.match(shard.name)] or shards
    splits = context.parse_split_names(shard.name for shard in shards)
    context = context.add_named_splits(splits.values())
    return Corpus.concatenate([_read_shard(s, splits[s.name], locale, context) for s in shards])


def open_parquet_shard(name: str, source: str, files: Sequence[StoragePath]) -> Shard:
    def read(names: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        for file in files:
            with pq.ParquetFile(file.path, filesystem=file.fs) as parquet:
                yield from parquet.iter_batches(batch_size, columns=names)

    for file in files:
        try:
            schema = pq.read_schema(file.path, filesystem=file.fs)
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(f"{file} is not a complete Parquet file. Download it again.") from error
    base = (schema.metadata or {}).get(BASE_DIRECTORY_KEY)
    directory = StoragePath.parse(base.decode()) if base else files[0].parent
    return Shard(name, source, " ".join(map(get_file_signature, files)), directory, schema, read)


def read_parquet(files: list[StoragePath], context: ReadContext) -> Corpus:
    # The Hub's own conversions are named train/0000.parquet.
    names = [f"{f.parent.name}-{f.name}" if f.name[0].isdigit() else f.name for f in files]
    shards = [open_parquet_shard(n, str(f), [f]) for n, f in zip(names, files, strict=True)]
    return read_shards(shards, parse_locale(files[0].parent.name), context)


def make_dataset_shard(name: str, source: str, dataset: Any, directory: StoragePath) -> Shard:
    def read(names: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        yield from dataset.data.table.select(names).to_batches(batch_size)

    files = [get_file_signature(StoragePath.parse(f["filename"])) for f in dataset.cache_files]
    identity = " ".join([name, *files])
    return Shard(name, source, identity, directory, dataset.features.arrow_schema, read)


def _ensure_local_copy(directory: StoragePath) -> str:
    """`datasets` memory-maps its files, so they must be on a local disk."""
    if directory.is_local:
        return directory.path
    signature = get_file_signature(directory / "state.json")
    copy = StoragePath.parse(get_corpus_cache_directory(directory.name, signature))
    if not copy.exists():
        directory.copy_directory(copy)
    return copy.path


def read_saved_dataset(directory: StoragePath, context: ReadContext) -> Corpus:
    import datasets

    index = directory / "dataset_dict.json"
    try:
        splits = json.loads(index.read_bytes())["splits"] if index.exists() else [""]
        saved = [directory / split for split in splits]
        loaded = {path: datasets.load_from_disk(_ensure_local_copy(path)) for path in saved}
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{directory} is not a complete saved dataset: {error}") from error
    shards = [make_dataset_shard(p.name, str(p), data, directory) for p, data in loaded.items()]
    return read_shards(shards, parse_locale(directory.name), context)
