"""Turn a table of any format into a corpus: its paths, splits, language, excerpts and durations."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_warning
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import cells as cell_parsers
from ray_asr.data.readers import excerpts, paths
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.listed_splits import parse_split_column, parse_split_directories
from ray_asr.data.readers.names import LJSPEECH_FILE_NAME
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.tables import read_tables
from ray_asr.data.rows import (
    MALFORMED,
    NO_SPLIT,
    Corpus,
    TableSummary,
    drop_rows,
    is_in,
    set_column,
    set_where,
    split_paths,
)
from ray_asr.text.languages import parse_locale

_DURATION_TABLES = ("clip_durations.tsv", "times.txt")
_LOCALE_IN_FILE_NAME = re.compile(r"(?:common_voice_|spontaneous-speech-)([A-Za-z-]+)[_-]\d")
_REPORTED_COLUMNS = ("path", "text", *excerpts.TIME_COLUMNS, "speaker", "language", "split")
_MAX_LINES_SHOWN = 5


def _set_languages(rows: pa.Table, locale: str) -> pa.Table:
    no_language = is_in(rows["language"], [""])
    if not locale and len(locales := pc.unique(rows["language"].filter(~no_language))) == 1:
        locale = locales[0].as_py()
    return set_where(rows, no_language, "language", locale)


def _log_malformed_lines(table: RawTable, rows: pa.Table) -> None:
    if "line" in table.cells and (mask := is_in(rows["reason"], [MALFORMED])).any():
        lines = table.cells["line"].filter(mask)
        listed = ", ".join(map(str, lines[:_MAX_LINES_SHOWN].to_pylist()))
        rest = f" and {len(lines) - _MAX_LINES_SHOWN:,} more" * (len(lines) > _MAX_LINES_SHOWN)
        log_warning(f"{table.source} has a {MALFORMED} at line {listed}{rest}.")


def build_corpus(table: RawTable, split: str, locale: str, context: ReadContext) -> Corpus:
    """`table` must have resolved paths. `split` and `locale` apply where its columns give none."""
    cells, headers = table.cells, table.headers
    rows = _set_languages(cell_parsers.parse_rows(cells), locale)
    rows = drop_rows(rows, pc.equal(rows["recording_id"], ""), MALFORMED)
    unused = set()
    if (splits := parse_split_column(cells, split, context)) is not None:
        unassigned, split = is_in(splits, [NO_SPLIT]), NO_SPLIT
        rows = drop_rows(set_column(rows, "split", splits), unassigned, "in no split")
        rows = set_where(rows, unassigned, "split", "train")
    else:
        splits = None if split else parse_split_directories(rows["recording_id"], context)
        rows, unused = set_column(rows, "split", split if splits is None else splits), {"split"}
    if (cut := excerpts.add_excerpts(table.source, rows, cells, context.unpack)) is not None:
        rows = cut
    else:
        unused |= set(excerpts.TIME_COLUMNS)
    _log_malformed_lines(table, rows)
    used = [name for name in _REPORTED_COLUMNS if name in headers and name not in unused]
    columns = {name.replace("path", "audio"): headers[name] for name in used}
    if splits is not None and "split" in unused:
        columns["split"] = "directory of the audio"
    locale = "" if "language" in columns else locale
    summaries = [TableSummary(table.source, len(rows), columns, split, locale)]
    summaries += [TableSummary(path, 0, {}, NO_SPLIT, "") for path in table.other_files]
    return Corpus(rows, tables=tuple(summaries))


def resolve_table_paths(table: RawTable, directory: StoragePath, context: ReadContext) -> RawTable:
    directories = paths.get_audio_directories(directory, context.settings.clips_dir)
    resolved = paths.resolve_paths(table.cells["path"], directories, context.index)
    return replace(table, cells=table.cells | {"path": resolved})


def _infer_locale(file: StoragePath, names: Any) -> str:
    name = (names[0].as_py() or "") if len(names) else ""
    if match := _LOCALE_IN_FILE_NAME.search(name):
        return match[1]
    return parse_locale(file.parent.name) or ("en" if LJSPEECH_FILE_NAME.search(name) else "")


def read_table_file(file: StoragePath, split: str, context: ReadContext) -> Corpus:
    parts = []
    for table in read_tables(file, context.query):
        locale = _infer_locale(file, table.cells["path"])
        if file.name.startswith("ss-corpus-"):
            # Spontaneous Speech lists untranscribed recordings, and its language column holds a
            # name instead of a code.
            locale = file.name.removeprefix("ss-corpus-").rpartition(".")[0]
            is_empty = pc.equal(pc.utf8_trim_whitespace(table.cells["text"]), "")
            table.cells["reason"] = pc.if_else(is_empty, "empty text", table.cells.get("reason"))
            table.cells.pop("language", None)
            table.headers.pop("language", None)
        resolved = resolve_table_paths(table, file.parent, context)
        parts.append(build_corpus(resolved, table.split or split, locale, context))
    return Corpus.concatenate(parts)


def _get_stems(listed_paths: Any) -> Any:
    names = split_paths(pc.replace_substring(listed_paths, "\\", "/"))[1]
    return pc.replace_substring(names, ".mp3", "")


def fill_durations(corpus: Corpus, directory: StoragePath, context: ReadContext) -> Corpus:
    """Fill in durations from `--durations`, or from the duration table in `directory`."""
    rows, durations = corpus.rows, context.settings.durations
    candidates = (directory / name for name in _DURATION_TABLES if (directory / name).exists())
    file = StoragePath.parse(durations) if durations else next(candidates, None)
    if file is None or not rows["duration"].null_count:
        return corpus
    table = read_tables(file, ColumnQuery(required=("duration_ms", "duration")))[0]
    indices = pc.index_in(_get_stems(rows["path"]), value_set=_get_stems(table.cells["path"]))
    listed = cell_parsers.mask_invalid_durations(cell_parsers.parse_times(table.cells, "duration"))
    rows = set_column(rows, "duration", pc.coalesce(rows["duration"], listed.take(indices)))
    header = table.headers.get("duration_ms") or table.headers["duration"]
    summary = TableSummary(table.source, len(listed), {"duration": header}, NO_SPLIT, "")
    return replace(corpus, rows=rows, tables=(*corpus.tables, summary))
