from ray_asr.metrics.groups import NOT_GIVEN, compute_group_scores
from ray_asr.metrics.scores import score_clips


def test_group_wer_is_total_errors_over_total_words():
    scores = score_clips(["a b c d", "a", "a b", "a b"], ["a b c d", "x", "a x", "a b"], ["es"] * 4)
    clips = [("Chile", 20), ("Chile ", 3), ("Andino", 2.9), ("", 4)]
    rows = [{"accent": accent, "age": "", "duration": seconds} for accent, seconds in clips]
    groups = compute_group_scores(rows, scores)
    assert list(groups) == ["accent", "duration"]
    accents = [(label, group.clips, group.wer) for label, group in groups["accent"].items()]
    assert accents == [("Chile", 2, 0.2), ("Andino", 1, 0.5), (NOT_GIVEN, 1, 0)]
    durations = [(label, group.clips) for label, group in groups["duration"].items()]
    assert durations == [("under 3 s", 1), ("3 to 5 s", 2), ("15 s or more", 1)]
