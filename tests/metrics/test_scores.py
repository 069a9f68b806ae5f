import pytest

from ray_asr.metrics.scores import (
    aggregate_scores,
    compute_bootstrap_interval,
    compute_paired_difference,
    get_main_metric,
    score_clips,
)


def score_texts(references, hypotheses, language="es", **options):
    return score_clips(references, hypotheses, [language] * len(references), **options)


def test_a_wrong_vowel_sign_is_one_error_in_one_word():
    (clip,) = score_texts(["काम"], ["कीम"], "hi")
    assert (clip.word_errors, clip.words, clip.char_errors, clip.chars) == (1, 1, 1, 3)


def test_optional_vowel_marks_count_only_in_the_raw_rates():
    scores = aggregate_scores(score_texts(["ذَهَبَ الوَلَدُ"], ["ذهب الولد"], "ar"))
    assert (scores.wer, scores.cer, scores.wer_raw, scores.cer_raw) == (0, 0, 1, 6 / 15)


def test_insertions_against_an_empty_reference_count_as_errors():
    assert aggregate_scores(score_texts(["", "…"], ["hola", "hola"])).wer == 2
    scores = score_texts(["", "…", "a b c d"], ["hola", "hola", "a b c d"])
    assert aggregate_scores(scores).wer == 0.5
    assert aggregate_scores([]).wer == 0


def test_wer_is_total_errors_over_total_words_and_can_exceed_1():
    assert aggregate_scores(score_texts(["a", "b c d"], ["v w x y z", "b c d"])).wer == 5 / 4


def test_languages_without_spaces_are_ranked_by_cer():
    unspaced = ["zh", "yue", "ja", "th", "lo", "my", "km"]
    assert {get_main_metric(code) for code in unspaced} == {"cer"}
    assert get_main_metric("ko") == get_main_metric("es") == "wer"
    assert get_main_metric("ja", "translate") == "wer"
    scores = aggregate_scores(score_texts(["今日は晴れ"], ["今日は 雨。"], "ja"))
    assert (scores.cer, scores.wer) == (2 / 5, 2)


def test_raw_rates_count_case_and_punctuation():
    scores = aggregate_scores(score_texts(["Hola, mundo"], ["hola  mundo"]))
    assert (scores.wer, scores.cer, scores.wer_raw, scores.cer_raw) == (0, 0, 1 / 2, 2 / 11)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "looped"),
    [
        ("Buenos días", "Buenos días" + ", y luego" * 8, True),
        ("今日は晴れ", "今日は" * 10, True),
        ("Buenos días", "." * 60, True),
        ("No, no, no, no.", "No, no, no, no, no.", False),
        ("Dale que dale, " * 4, "Dale que dale, " * 5, False),
        ("Sí", "Una frase larga y equivocada que no se repite nunca", False),
    ],
)
def test_a_loop_is_a_phrase_repeated_far_beyond_the_reference(reference, hypothesis, looped):
    assert score_texts([reference], [hypothesis])[0].looped is looped


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis", "looped"),
    [
        ("fa", "او به خانه رفت و خوابید", "او به به به", True),
        ("es", "Vino y se fue", "Vino y se, y se, y se.", True),
        ("es", "No, no, no quiero ir", "No, no, no quiero quiero quiero", True),
        ("es", "No, no, no", "No " * 7, True),
        ("zh", "我想回家", "我想想想", True),
        ("ja", "今日は晴れ", "今日はそのそのその", True),
        ("th", "ฉันไปตลาด", "ฉันไป ไป ไป", True),
        ("es", "Vino y se fue", "Vino vino y se fue", False),
        ("es", "Ja, ja, ja", "Ha ha ha ha", False),
        ("es", "Jajaja", "Ja, ja, ja", False),
        ("es", "Mil millones", "1.000.000.000", False),
        ("tr", "gelinin", "gelininin", False),
        ("zh", "一百万", "1000000", False),
        ("zh", "对，对，对", "對對對", False),
        ("ja", "ああ", "あああ", False),
    ],
)
def test_three_repeats_that_the_reference_lacks_are_a_loop(language, reference, hypothesis, looped):
    assert score_texts([reference], [hypothesis], language)[0].looped is looped


def test_hitting_the_token_limit_counts_as_a_loop():
    scores = score_texts(["a", "b"], ["a", "b"], hit_token_limit=[True, False])
    assert aggregate_scores(scores).loop_rate == 0.5


def test_interval_is_binomial_for_single_word_clips():
    clips = score_texts(["a"] * 400, ["a", "b"] * 200)
    assert compute_bootstrap_interval(clips, "wer") == pytest.approx((0.451, 0.549), abs=0.005)
    assert compute_bootstrap_interval(clips, "wer") == compute_bootstrap_interval(clips, "wer")


def test_paired_difference_detects_a_constant_gap_despite_clip_variance():
    references = ["a b c d"] * 20
    better = score_texts(references, ["a b c d", "x x x d"] * 10)
    worse = score_texts(references, ["a b c x", "x x x x"] * 10)
    assert compute_paired_difference(better, worse, "wer") == (-0.25, -0.25, -0.25)
    with pytest.raises(ValueError, match="same clips"):
        compute_paired_difference(better, worse[1:], "wer")
