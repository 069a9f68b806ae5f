from dataclasses import replace

import pytest

from ray_asr.runs.regression_store import Measurement, RegressionCheck
from ray_asr.runs.regression_summary import compare_checks


def make_check(step, name, value, clip_count=6, sample_digest="a"):
    return RegressionCheck(step, "", [Measurement(name, "es", value, clip_count, sample_digest)])


@pytest.mark.parametrize(
    ("name", "before", "after", "clip_count", "expected"),
    [
        ("other_languages", 0.89, 0.01, 3, True),
        ("other_languages", 0.89, 0.79, 3, False),
        ("no_speech", 0.82, 0.63, 4, True),
        ("no_speech", 0.82, 0.76, 4, False),
        ("language", 0.2, 1, 6, False),
        ("punctuation", 1, 0.71, 24, True),
        ("punctuation", 1, 0.67, 6, False),  # within the sampling error
        ("punctuation", 1, 0.9, 500, False),  # within the margin
        ("timestamps", 1, 0.17, 6, True),
        ("timestamps", 0.83, 0.33, 6, False),
    ],
)
def test_only_a_clear_decrease_is_a_regression(name, before, after, clip_count, expected):
    checks = make_check(0, name, before, clip_count), make_check(9, name, after, clip_count)
    summary = compare_checks(*checks)
    assert [row.regressed for row in summary.rows] == [expected]
    assert len(summary.warnings) == expected


def test_values_of_different_audio_are_not_compared():
    summary = compare_checks(make_check(0, "speech", 1), make_check(9, "speech", 0, 6, "b"))
    assert (summary.rows[0].before, summary.rows[0].after, summary.warnings) == (None, 0, [])


def test_a_requested_label_style_is_shown_without_a_warning():
    after = replace(make_check(9, "case", 0), learns_label_style=True)
    summary = compare_checks(make_check(0, "case", 1), after)
    assert (summary.rows[0].format_values(), summary.warnings) == (["100%", "0%"], [])


def test_a_missing_first_check_is_stated():
    summary = compare_checks(None, make_check(9, "speech", 0))
    assert summary.limitations.startswith("The starting model was not checked")
    assert not summary.is_comparison_of(9)
