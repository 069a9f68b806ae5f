"""A table as a file format's reader returns it: canonical columns of unparsed text cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.readers.columns import ColumnQuery, choose_columns
from ray_asr.data.readers.text_files import MAX_CELL_BYTES, make_cell_limit_error

BATCH_ROWS = 50_000
# Stands for a value that is not text or a number, such as a list. The text check drops its row.
NOT_TEXT = "#VALUE!"


@dataclass(frozen=True)
class RawTable:
    source: str  # names the table in messages
    # By canonical column. `reason` is a row's drop reason, and `line` its line number.
    cells: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)  # the header of each canonical column
    split: str | None = None  # the split that the name of a sheet implies
    other_files: tuple[str, ...] = ()  # the other tables that were read to build this one

    @classmethod
    def from_batches(
        cls,
        source: object,
        headers: Sequence[str],
        batches: Iterable[Mapping[int | str, Any]],
        query: ColumnQuery,
    ) -> RawTable:
        """A batch holds columns by their index in `headers`, and may hold `reason` and `line`."""
        indices = query.list_indices(headers)
        empty = pa.table({str(index): pa.array([], pa.string()) for index in indices})
        parts = [pa.table({str(key): cells for key, cells in batch.items()}) for batch in batches]
        table = pa.concat_tables([empty, *parts], promote_options="default")
        data = {index: table[str(index)] for index in indices}
        for cells in data.values():
            if (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_BYTES:
                raise make_cell_limit_error(source)
        chosen = choose_columns(source, headers, data, query)
        cells = {name: table[name] for name in ["reason", "line"] if name in table.column_names}
        cells |= {column: data[index] for column, index in chosen.items()}
        return cls(str(source), cells, {name: headers[i].strip() for name, i in chosen.items()})

    @classmethod
    def from_records(cls, source: object, records: Sequence[Mapping[str, Any]]) -> RawTable:
        """Build a table from rows that are keyed by canonical column, with text or None."""
        names = dict.fromkeys(["path", "text", *(name for record in records for name in record)])
        cells = {name: [record.get(name) for record in records] for name in names}
        columns = {name: pa.chunked_array([values], pa.string()) for name, values in cells.items()}
        if (pc.max(pc.binary_length(columns["text"])).as_py() or 0) > MAX_CELL_BYTES:
            raise make_cell_limit_error(source)
        return cls(str(source), columns)
