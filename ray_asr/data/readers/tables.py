"""Read a table in the format that its suffix names."""

from itertools import chain, islice

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import lhotse
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.delimited import MAX_HEADER_LINE, read_delimited
from ray_asr.data.readers.json_tables import iter_json_records, read_json_records
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.workbooks import read_workbook

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_TEXT_SUFFIXES = (".tsv", ".csv", *_JSON_SUFFIXES)
SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".xlsx")


def _read_json(file: StoragePath, query: ColumnQuery) -> RawTable:
    records = iter_json_records(file)
    head = list(islice(records, MAX_HEADER_LINE))
    first = next((record for _, record in head if isinstance(record, dict)), {})
    try:
        if lhotse.is_lhotse_record(file, first):
            return lhotse.read_lhotse(file, chain(head, records), first)
        return read_json_records(file, chain(head, records), query)
    except UnicodeEncodeError as error:
        raise UserError(f"{file} has an invalid \\u escape in {error.object[:80]!r}.") from error


def read_tables(file: StoragePath, query: ColumnQuery) -> list[RawTable]:
    """Return one table, or for a workbook one for each sheet."""
    name = file.name.lower().removesuffix(".gz")
    if name.endswith(".xlsx"):
        return read_workbook(file, query)
    return [
        _read_json(file, query) if name.endswith(_JSON_SUFFIXES) else read_delimited(file, query)
    ]
