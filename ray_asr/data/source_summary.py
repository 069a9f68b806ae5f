"""What `inspect` and `train` print about the tables that they read and left out."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from ray_asr.data.rows import TableSummary

_MAX_TABLES_SHOWN = 12


def _format_table(table: TableSummary) -> str:
    details = [f"{table.rows:,} rows" + f" of {table.split}" * bool(table.split)] * bool(table.rows)
    details += [f"{role}={header}" for role, header in table.columns.items()]
    details += [f"language {table.language} by name"] * bool(table.language)
    return ", ".join(details)


def _format_entries(entries: Mapping[str, str], root: str) -> Iterator[str]:
    for path, details in list(entries.items())[:_MAX_TABLES_SHOWN]:
        yield path.removeprefix(root) + f": {details}" * bool(details)
    if len(entries) > _MAX_TABLES_SHOWN:
        yield f"and {len(entries) - _MAX_TABLES_SHOWN:,} more; `ray-asr inspect --json` lists all"


def format_sources_summary(
    tables: Sequence[TableSummary], ignored: Mapping[str, str], split_rule: str
) -> str:
    """Paths are relative to the directory that contains all of them."""
    prefix = posixpath.commonprefix([*(table.path for table in tables), *ignored])
    root = prefix[: prefix.rfind("/") + 1]
    read = _format_entries({table.path: _format_table(table) for table in tables}, root)
    sections = {
        "Read": [*filter(None, [root]), *read],
        "Left out": list(_format_entries(ignored, root)),
        "Splits": [split_rule],
    }
    return "\n".join(
        f"{'' if index else title:<11}{line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )
