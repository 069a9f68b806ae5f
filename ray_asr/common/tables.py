"""Plain-text tables for the results that commands print."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Independent of the terminal's size, so that paths and commands are never wrapped or truncated.
_UNLIMITED = 10**9


def _make_cell(text: str) -> Text:
    """`Text` bypasses markup. rich mismeasures tabs, and line separators other than newline."""
    return Text("\n".join(text.expandtabs().splitlines()))


def format_table(
    rows: Iterable[Sequence[str]], header: Sequence[str] = (), align: str = "", indent: int = 0
) -> str:
    """`align` has `<` (left, the default) or `>` (right) for each column. Rows may be short."""
    table = Table(box=None, show_header=bool(header), padding=(0, 2, 0, 0))
    for title, alignment in zip_longest(header, align, fillvalue=""):
        table.add_column(_make_cell(title), justify="right" if alignment == ">" else "left")
    for row in rows:
        table.add_row(*map(_make_cell, row))
    lines = Console(width=_UNLIMITED, height=_UNLIMITED).render_lines(table, pad=False)
    texts = ("".join(segment.text for segment in line) for line in lines)
    return "\n".join((" " * indent + text).rstrip() for text in texts)


def limit_rows(rows: list[list[str]], max_rows: int) -> list[list[str]]:
    """Replace the rows beyond `max_rows` with their count, in the last column."""
    if len(rows) <= max_rows:
        return rows
    note = f"and {len(rows) - max_rows} more, which --json lists"
    return [*rows[:max_rows], [""] * (len(rows[0]) - 1) + [note]]
