"""Read JSON Lines files and JSON lists of objects."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, batched
from typing import Any

import pyarrow as pa

from ray_asr.common.credentials import redact_credentials
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import text_files
from ray_asr.data.readers.columns import ColumnQuery, MissingColumnsError
from ray_asr.data.readers.raw_table import BATCH_ROWS, NOT_TEXT, RawTable
from ray_asr.data.rows import MALFORMED

MAX_NESTING = 100
MAX_LIST_BYTES = 100_000_000  # a list is parsed at once, and may be a single line
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|([][{}])')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1, None: 0}
_LIST_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[")


def _parse_json(file: StoragePath, text: str) -> Any:
    if text.count("[") + text.count("{") > MAX_NESTING:
        changes = (_DEPTH_CHANGE[token[1]] for token in _STRING_OR_BRACKET.finditer(text))
        if any(depth > MAX_NESTING for depth in accumulate(changes)):
            raise UserError(f"{file} is nested deeper than the limit of {MAX_NESTING} levels.")
    return json.loads(text)


def iter_json_records(file: StoragePath) -> Iterator[tuple[int, Any]]:
    """Yield each record after its line number, or its position in a list.

    The record of a line that is not valid JSON is the line itself.
    """
    content = text_files.read_content(file, MAX_LIST_BYTES)
    with text_files.open_text(file, content) as text:
        if _LIST_START.match(content):
            if len(content) > MAX_LIST_BYTES:
                raise UserError(
                    f"{file} is a JSON list over the limit of {MAX_LIST_BYTES // 10**6} MB. "
                    "Save it as JSON Lines, with one object on each line."
                )
            try:
                yield from enumerate(_parse_json(file, text.read()), 1)
            except ValueError as error:
                if isinstance(error, UnicodeDecodeError):
                    raise
                raise UserError(f"{file} is not valid JSON: {error}.") from error
            return
        for line_number, line in enumerate(text, 1):
            if len(line) > text_files.MAX_LINE_BYTES:
                raise text_files.make_line_limit_error(file, text_files.MAX_LINE_BYTES)
            if not line.isspace():
                try:
                    yield line_number, _parse_json(file, line.rstrip().removesuffix(","))
                except ValueError:
                    yield line_number, redact_credentials(line)


def convert_to_text(value: Any) -> str:
    if isinstance(value, dict) and "path" in value:  # Hugging Face's audio column
        value = value["path"]
    if isinstance(value, str) or value is None:
        return value or ""
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    return str(value) if is_number else NOT_TEXT


def read_json_records(
    file: StoragePath, records: Iterable[tuple[int, Any]], query: ColumnQuery
) -> RawTable:
    keys: dict[str, None] = {}
    batches: list[dict[int | str, Any]] = []
    for batch in batched(records, BATCH_ROWS, strict=False):
        line_numbers, rows = zip(*batch, strict=True)
        keys |= {key: None for row in rows if isinstance(row, dict) for key in row}
        if not keys:
            hint = '{"path": ..., "text": ...}'
            raise MissingColumnsError(f"{file} needs one JSON object per line: {hint}.")
        if not query.is_header(headers := list(keys)):
            raise query.make_missing_error(file, headers)
        reasons = [None if isinstance(row, dict) else MALFORMED for row in rows]
        # The text of a malformed row identifies it in the list of dropped rows.
        text_keys = [headers[index] for index in query.find_candidates(headers).get("text", [])]
        objects = [row if isinstance(row, dict) else dict.fromkeys(text_keys, row) for row in rows]
        cells: dict[int | str, Any] = {"reason": reasons}
        for index in query.list_indices(headers):
            cells[index] = [convert_to_text(row.get(headers[index])) for row in objects]
        cells = {key: pa.array(values, pa.string()) for key, values in cells.items()}
        batches.append(cells | {"line": pa.array(line_numbers, pa.int32())})
    return RawTable.from_batches(file, list(keys) or ["path", *query.required], batches, query)
