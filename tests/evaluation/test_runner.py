import pyarrow as pa

from ray_asr.data.clips import Clip
from ray_asr.evaluation.runner import (
    DecodedClip,
    EvaluationOutput,
    make_batches,
    make_recordings,
    rescore_output,
)
from ray_asr.evaluation.samples import sample_clips
from ray_asr.metrics.scores import score_clips


def test_recordings_last_a_minute_have_one_language_and_cover_all_clips():
    clips = pa.table({"row": range(9), "duration": [25.0] * 9, "language": ["es", "es", "en"] * 3})
    rows = [recording["row"].to_pylist() for recording in make_recordings(clips)]
    assert rows == [[0, 1, 3], [2, 5, 8], [4, 6, 7]]


def test_a_translation_is_scored_by_english_rules():
    clips = [Clip("a.wav", "It is", 1.0, language) for language in ("tr", "ja")]
    scores = score_clips(["It is"] * 2, ["it is"] * 2, ["tr", "ja"])
    assert [(score.word_errors, score.chars) for score in scores] == [(1, 5), (0, 4)]
    output = EvaluationOutput(
        list(map(DecodedClip, clips, ["it is"] * 2, scores, strict=True)), {}, 0.0, ""
    )
    assert rescore_output(output, "transcribe", "default") == output
    translated = rescore_output(output, "translate", "default").scores
    assert [(score.word_errors, score.chars) for score in translated] == [(0, 5), (0, 5)]


def test_batches_contain_clips_of_similar_length():
    batches = make_batches(pa.table({"token_limit": [9, 1, 8, 2, 5]}), 2)
    assert [batch["token_limit"].to_pylist() for batch in batches] == [[1, 2], [5, 8], [9]]


def test_sample_depends_only_on_the_seed_and_is_disjoint_from_the_remainder():
    clips = pa.table({"row": range(50)})
    sample, remainder = sample_clips(clips, 10, seed=1)
    assert sample == sample_clips(clips, 10, seed=1)[0] != sample_clips(clips, 10, seed=2)[0]
    assert sorted(sample["row"].to_pylist() + remainder["row"].to_pylist()) == list(range(50))
    assert sample_clips(clips, None, seed=1)[0] == sample_clips(clips, 99, seed=1)[0] == clips
