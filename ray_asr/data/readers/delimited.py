"""Read CSV and TSV tables in their common dialects, with a header or without one."""

import csv
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import batched, islice
from statistics import mean, mode
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import text_files
from ray_asr.data.readers.columns import ColumnQuery, normalize_header
from ray_asr.data.readers.file_index import is_audio_name
from ray_asr.data.readers.names import LJSPEECH_FILE_NAME
from ray_asr.data.readers.raw_table import BATCH_ROWS, RawTable
from ray_asr.data.rows import MALFORMED, to_mask

MAX_HEADER_LINE = 30
_DELIMITERS = "\t,;|"
_MAX_HEADER_CHARS = 10_000
_BLOCK_CHARS = 2**22
_FIRST_CELL = re.compile(rf"([^{_DELIMITERS}]*)([{_DELIMITERS}]).*[^\s{_DELIMITERS}]")

csv.field_size_limit(max(csv.field_size_limit(), text_files.MAX_CELL_BYTES))


@dataclass(frozen=True)
class _Layout:
    skipped_lines: int  # the header and what precedes it
    delimiter: str
    headers: list[str]
    has_header: bool = True


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _is_label_column(cells: list[str], other: list[str]) -> bool:
    """Whether `cells` are speaker names or numbers, given that one of the two columns is text."""
    has_words = any(" " in cell for cell in other) and not any(" " in cell for cell in cells)
    return has_words or len(set(cells)) <= len(set(other)) / 2


def _name_columns(
    file: StoragePath, rows: list[list[str]], delimiter: str, query: ColumnQuery
) -> list[str]:
    """Name the columns of a table without a header. A flag selects a column by its number."""
    # Commas are frequent in text, so there a longer row is more likely a malformed one.
    width = min(map(len, rows)) if delimiter == "," else mode(map(len, rows))
    while width > 2 and not any(cell.strip() for row in rows for cell in row[width - 1 : width]):
        width -= 1
    headers = ["path", *(str(number) for number in range(2, width + 1))]
    if query.text_column in headers[1:]:
        return headers
    if width == 2:
        return ["path", "text"]
    if width == 3:
        rows = [[cell.strip()[:200] for cell in row[:3]] for row in rows if len(row) >= 3]
        _, second, third = map(list, zip(*rows, strict=True))
        # LJSpeech's third column is its second with the numbers and abbreviations spelled out.
        ratios = [SequenceMatcher(None, a.lower(), (b or a).lower()).ratio() for _, a, b in rows]
        if mean(ratios) > 0.5:
            return ["path", "text", "3"]
        labels = _is_label_column(second, third), _is_label_column(third, second)
        if sum(labels) == 1 and delimiter != ",":
            return ["path", "speaker", "text"] if labels[0] else ["path", "text", "speaker"]
    raise UserError(
        f"{file} has no header, and any of its columns 2 to {width} could be the text. "
        "Add a header, or give the column's number, as in --text-column 2."
    )


def _detect_layout(file: StoragePath, text: TextIO, query: ColumnQuery) -> _Layout:
    lines = [line[:_MAX_HEADER_CHARS].strip("\n") for line in islice(text, MAX_HEADER_LINE)]
    for line_number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            if query.is_header(headers := _split_line(line, delimiter)):
                return _Layout(line_number, delimiter, headers)
    # Without a header, the table starts at the first line that has two cells.
    for line_number, line in enumerate(lines):
        if not (match := _FIRST_CELL.match(line)):
            continue
        name, delimiter = match[1].strip(' "'), match[2]
        is_row = is_audio_name(name) or bool(LJSPEECH_FILE_NAME.search(name))
        is_row = is_row or (delimiter == "|" and not query.find_candidates(line.split("|")))
        if not is_row or "text" not in query.required:
            break
        rest = lines[line_number:]
        rows = [
            line.split("|") if delimiter == "|" else _split_line(line, delimiter) for line in rest
        ]
        if rows := [row for row in rows if len(row) > 1]:
            headers = _name_columns(file, rows, delimiter, query)
            return _Layout(line_number, delimiter, headers, has_header=False)
    first = next((line for line in lines if line.strip()), "nothing")
    raise query.make_missing_error(file, re.split(f"[{_DELIMITERS}]", first))


def _uses_quoting(content: bytearray, layout: _Layout) -> bool:
    """Whether quotes delimit cells, as in CSV, or are literal, as in newer Common Voice tables."""
    if layout.delimiter in ",;":
        return True
    # A table like LJSpeech's is unquoted, unless a program re-saved it.
    if b'"' not in content or (not layout.has_header and b'""' not in content):
        return False
    separator = re.escape(layout.delimiter)
    unquoted = rf'[^"{separator}\r\n][^{separator}\r\n]*'
    if {"clientid", "accents"} <= set(map(normalize_header, layout.headers)):
        # Unquoted as released, even if a sentence is in quotes, unless a program re-saved it.
        if b'""' not in content and b'"client_id"' not in content[:1000]:
            return False
        unquoted = rf'[^"{separator}\r\n]*'
    # A cell with both a line break and a delimiter is more likely two stray quotes in two rows.
    cell = rf'("([^"{separator}]|"")*"|"([^"\r\n]|"")*"|{unquoted})?'
    well_formed = rf"^(\xEF\xBB\xBF)?{cell}([{separator}\r\n]{cell})*$"
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    content_view = pa.Array.from_buffers(pa.large_binary(), 1, buffers)  # zero-copy
    return pc.match_substring_regex(content_view, well_formed)[0].as_py()


def _iter_quoted_rows(
    file: StoragePath, text: TextIO, layout: _Layout
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row after the line number on which it starts."""
    reader = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    # Two stray quotes merge all the rows between them into one valid cell.
    delimiter = re.escape(layout.delimiter)
    merged_row = re.compile(rf"\n.*\.(wav|mp3|flac|ogg|opus|m4a) *({delimiter}|$)")
    last_line = 0
    try:
        for row in reader:
            if reader.line_num > last_line + 1 and any(map(merged_row.search, row)):
                raise csv.Error("it spans other rows")
            yield layout.skipped_lines + last_line + 1, row
            last_line = reader.line_num
    except csv.Error as error:
        location = f"{file}, line {layout.skipped_lines + last_line + 1}"
        if "field limit" in str(error):
            raise text_files.make_cell_limit_error(location) from error
        raise UserError(
            f"{location}: a cell has an unclosed quote ({error}). "
            'Wrap the cell in quotes and double those inside: """Hola"", dijo."'
        ) from error


def _iter_quoted_batches(
    file: StoragePath, text: TextIO, layout: _Layout
) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    """Yield the line numbers and the cells of a batch of rows."""
    for batch in batched(_iter_quoted_rows(file, text, layout), BATCH_ROWS, strict=False):
        line_numbers, rows = zip(*batch, strict=True)
        yield np.array(line_numbers), pa.array(rows, pa.list_(pa.string()))


def _iter_unquoted_batches(
    text: TextIO, layout: _Layout
) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    line_number = layout.skipped_lines + 1
    while block := text.read(_BLOCK_CHARS):
        lines = pc.split_pattern(pa.array([block + text.readline()], pa.string()), "\n").values
        yield np.arange(len(lines)) + line_number, pc.split_pattern(lines, layout.delimiter)
        line_number += len(lines) - 1  # the last is the empty one after the final line break


def _select_cells(
    row_batch: tuple[np.ndarray, pa.ListArray], headers: list[str], query: ColumnQuery
) -> dict[int | str, Any]:
    """Take the candidate columns of the rows that are not blank, and mark the shifted rows."""
    line_numbers, rows = row_batch
    offsets = rows.offsets.to_numpy()
    starts, ends = offsets[:-1], offsets[1:]
    filled = (pc.binary_length(rows.values).to_numpy() > 0) & ~to_mask(
        pc.utf8_is_space(rows.values)
    )
    filled_before = np.concatenate([[0], np.cumsum(filled)])
    is_row = filled_before[ends] > filled_before[starts]
    starts, ends = starts[is_row], ends[is_row]
    batch: dict[int | str, Any] = {"line": pa.array(line_numbers[is_row], pa.int32())}
    for index in query.list_indices(headers):
        positions = pa.array(starts + index, mask=starts + index >= ends)
        batch[index] = rows.values.take(positions).fill_null("")
    # An unquoted delimiter inside a cell shifts the rest of its row: text passes the last named
    # column, or, if the last cell is empty, the row has more cells than the others.
    named_count = max(index for index, header in enumerate(headers) if header.strip()) + 1
    shifted = filled_before[ends] > filled_before[np.minimum(starts + named_count, ends)]
    if len(starts) and query.find_candidates(headers).get("text") != [named_count - 1]:
        shifted |= ends - starts > max(len(headers), (ends - starts).min())
    return batch | {"reason": pc.if_else(shifted, MALFORMED, None)}


def read_delimited(file: StoragePath, query: ColumnQuery) -> RawTable:
    content = text_files.read_content(file)
    with text_files.open_text(file, content) as text:
        layout = _detect_layout(file, text, query)
    with text_files.open_text(file, content) as text:
        for _ in range(layout.skipped_lines):
            text.readline()
        if _uses_quoting(content, layout):
            rows = _iter_quoted_batches(file, text, layout)
        else:
            rows = _iter_unquoted_batches(text, layout)
        # Arrow releases the GIL, so one batch's cells are selected while the next is split.
        with ThreadPoolExecutor(1) as pool:
            batches = pool.map(
                lambda batch: _select_cells(batch, layout.headers, query), rows, buffersize=2
            )
            table = RawTable.from_batches(file, layout.headers, batches, query)
    if layout.has_header:
        return table
    numbers = {
        name: str(layout.headers.index(header) + 1) for name, header in table.headers.items()
    }
    return replace(table, headers=numbers)
