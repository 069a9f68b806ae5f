from itertools import count

from ray_asr.common.console import console, show_progress


def test_progress_is_logged_at_intervals_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(console, "get_time", count(0, 4).__next__)  # 4 s per call
    with show_progress("Checking", 7000) as advance:
        for _ in range(7):
            advance(1000)
    expected = ["Checking: 3,000 of 7,000 in 12 s", "Checking: 6,000 of 7,000 in 24 s"]
    assert capsys.readouterr().err.splitlines() == expected
