import pytest

from ray_asr.reporting.comparison import Span, align_texts, compare_validations
from tests.support.synthetic_runs import SyntheticRun


def test_clips_are_paired_despite_an_unreadable_clip_and_a_moved_corpus(tmp_path):
    texts = ["a b", "c d", "e f"]
    base = SyntheticRun(tmp_path, texts, path=[f"/old/{n}.mp3" for n in "123"]).add_validation(
        0, texts
    )
    moved = SyntheticRun(tmp_path, texts, path=[f"/new/{n}.mp3" for n in "123"])
    result = moved.add_validation(9, ["a b", None, "e x"])
    comparison = compare_validations(moved.directory, result, base, "wer", "default")
    assert comparison.difference[0] == pytest.approx(0.25)
    assert [(c.clip.row["text"], c.base_hypothesis) for c in comparison.worst] == [("e f", "e f")]


def test_without_errors_the_worst_clips_are_those_of_the_base_model(tmp_path):
    run = SyntheticRun(tmp_path, ["a b", "c d", "e f"])
    base, perfect = run.add_validation(0, ["a x", "c d", "x x"]), run.add_validation(9, run.texts)
    worst = compare_validations(run.directory, perfect, base, "wer", "default").worst
    assert [(c.error_count, c.base_hypothesis) for c in worst] == [(0, "x x"), (0, "a x")]


def test_unspaced_text_is_aligned_by_character():
    spans = [Span("今天", "今天"), Span("很", "不"), Span("好", "好")]
    assert align_texts("今天很好", "今天 不好", by_character=True) == spans


def test_an_empty_reference_or_hypothesis_gives_one_span():
    assert align_texts("a b", "", by_character=False) == [Span("a b", "")]
    assert align_texts("", "a b", by_character=False) == [Span("", "a b")]
