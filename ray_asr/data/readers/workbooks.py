"""Read the sheets of an Excel workbook."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, islice
from typing import Any

import pyarrow as pa

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.delimited import MAX_HEADER_LINE
from ray_asr.data.readers.names import parse_split_name
from ray_asr.data.readers.raw_table import BATCH_ROWS, NOT_TEXT, RawTable

MAX_WORKBOOK_BYTES = 500_000_000  # uncompressed
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def _convert_to_text(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, datetime.date):  # Excel converts text such as 3/4 to a date
        return NOT_TEXT
    from openpyxl.utils.escape import unescape  # _x000D_ is a carriage return

    return "" if value is None else unescape(str(value))


def _iter_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row after its number. A merged cell's value is repeated in each of its rows."""
    from openpyxl.utils import column_index_from_string

    # A read-only sheet has no `merged_cells`, and any other is held in memory cell by cell.
    with sheet._get_source() as source:
        ranges = _MERGED_RANGE.findall(source.read())
    last_rows: dict[int, dict[int, int]] = {}  # by the first row and the column's index
    for column, first, last in ranges:
        index = column_index_from_string(column.decode()) - 1
        last_rows.setdefault(int(first), {})[index] = int(last)
    sheet.reset_dimensions()  # some programs store wrong ones
    merged: dict[int, tuple[int, Any]] = {}
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        merged = {index: item for index, item in merged.items() if item[0] >= number}
        row = [*values, *[None] * (max(merged, default=-1) + 1 - len(values))]
        for index, (_, value) in merged.items():
            row[index] = value
        starting = last_rows.get(number, {}).items()
        merged |= {index: (last, row[index]) for index, last in starting if index < len(row)}
        yield number, row


def _select_cells(
    rows: Sequence[tuple[int, list[Any]]], indices: list[int]
) -> dict[int | str, Any]:
    rows = [(number, row) for number, row in rows if any(str(v or "").strip() for v in row)]
    batch: dict[int | str, Any] = {"line": pa.array([number for number, _ in rows], pa.int32())}
    for index in indices:
        values = (row[index] if index < len(row) else None for _, row in rows)
        batch[index] = pa.array(map(_convert_to_text, values), pa.string())
    return batch


def _iter_sheets(file: StoragePath, workbook: Any, query: ColumnQuery) -> Iterator[RawTable]:
    """Yield each visible sheet that has a header."""
    found, seen = False, list[str]()
    for sheet in workbook.worksheets:
        rows = _iter_rows(sheet)
        for _, row in islice(rows, MAX_HEADER_LINE if sheet.sheet_state == "visible" else 0):
            headers = list(map(_convert_to_text, row))
            seen = seen or list(filter(None, headers))
            if query.is_header(headers):
                source, indices = f"{file}, sheet {sheet.title}", query.list_indices(headers)
                chunks = batched(rows, BATCH_ROWS, strict=False)
                batches = (_select_cells(chunk, indices) for chunk in chunks)
                table = RawTable.from_batches(source, headers, batches, query)
                found = True
                yield replace(table, split=parse_split_name(sheet.title))
                break
    if not found:
        raise query.make_missing_error(file, seen or ["nothing"])


def read_workbook(file: StoragePath, query: ColumnQuery) -> list[RawTable]:
    """Return the only sheet of clips, or several if each is named after a different split."""
    import openpyxl

    try:
        content = io.BytesIO(file.read_bytes())
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_WORKBOOK_BYTES:
            raise UserError(
                f"{file} expands past the limit of {MAX_WORKBOOK_BYTES // 10**6} MB. "
                "Save its sheet as 'CSV UTF-8'."
            )
        # The warnings are about styles and data validation, which are not read.
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = list(_iter_sheets(file, workbook, query))
    except UserError:
        raise
    except Exception as error:  # openpyxl raises whatever zipfile, zlib and its XML parser do
        raise UserError(
            f"{file} is damaged, password-protected or not an .xlsx workbook ({error}). "
            "Save it again, as .xlsx or 'CSV UTF-8'."
        ) from error
    if len(sheets) > 1 and len({sheet.split for sheet in sheets if sheet.split}) < len(sheets):
        titles = ", ".join(sheet.source.removeprefix(f"{file}, sheet ") for sheet in sheets)
        raise UserError(
            f"{file} has several sheets of clips: {titles}. Name them train, dev and test, "
            "or save the one to use as its own file and pass that as --data."
        )
    return sheets
