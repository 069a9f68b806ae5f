from hypothesis import given
from hypothesis import strategies as st

from ray_asr.metrics.edits import Confusion, count_edits
from ray_asr.metrics.scores import score_clips

TEXTS = st.text("abA, ", max_size=20)


def test_kinds_and_confusions_are_counted_on_normalized_words():
    texts = [("The cat sat.", "the hat sat down", "en"), ("A cat ran", "hat ran", "en")]
    edits = count_edits([*texts, ("Cat!", "hat", "en")], "wer", "default")
    assert (edits.substitutions, edits.deletions, edits.insertions) == (3, 1, 1)
    assert edits.confusions[0].hypothesis == "hat" and edits.confusions[0].count >= 2
    assert Confusion("", "down", 1) in edits.confusions


@given(TEXTS, TEXTS, st.sampled_from(["en", "ja"]), st.sampled_from(["wer", "cer"]))
def test_the_edits_sum_to_the_scored_errors(reference, hypothesis, language, metric):
    edits = count_edits([(reference, hypothesis, language)], metric, "default")
    (score,) = score_clips([reference], [hypothesis], [language])
    expected = (
        (score.word_errors, score.words) if metric == "wer" else (score.char_errors, score.chars)
    )
    error_count = edits.substitutions + edits.deletions + edits.insertions
    assert (error_count, edits.reference_length) == expected
