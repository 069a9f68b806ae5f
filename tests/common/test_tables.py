from ray_asr.common.tables import format_table, limit_rows


def test_columns_are_aligned_by_display_width_without_trailing_spaces():
    table = format_table([["你好", "1", "x"], ["a", "1,000"]], ["text", "count"], "<>", indent=2)
    assert table.splitlines() == ["  text  count", "  你好      1  x", "  a     1,000"]


def test_cells_are_never_wrapped_truncated_or_read_as_markup(monkeypatch):
    for name, value in {"COLUMNS": "20", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    text = "[bold]a[/red] :smile: " + "/my run" * 100
    assert format_table([["Run", text]], [text]).splitlines()[0] == text
    assert format_table([["Run", text]]) == f"Run  {text}"


def test_rows_beyond_the_limit_are_counted():
    rows = [["1", "a"], ["2", "b"], ["3", "c"]]
    assert limit_rows(rows, 3) == rows
    assert limit_rows(rows, 1) == [["1", "a"], ["", "and 2 more, which --json lists"]]
