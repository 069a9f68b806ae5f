import csv

import pytest

from ray_asr.data.clips import Clip
from ray_asr.evaluation.runner import DecodedClip, EvaluationOutput
from ray_asr.metrics.scores import score_clips
from ray_asr.quantization.plot import plot_results
from ray_asr.quantization.results import MethodResult, tabulate_results
from ray_asr.quantization.timing import Measurement

WORDS = list("abcdefghij")


def make_output(error_count, compute_sec):
    """Ten one-second clips of ten words. The first `error_count` have one deletion each."""
    clip = Clip("clip.wav", " ".join(WORDS), 1.0, "es")
    hypotheses = [" ".join(WORDS[index < error_count :]) for index in range(10)]
    scores = score_clips([clip.text] * 10, hypotheses, ["es"] * 10)
    decoded_clips = [DecodedClip(clip, *pair) for pair in zip(hypotheses, scores, strict=True)]
    return EvaluationOutput(decoded_clips, {}, compute_sec, "runtime")


def make_result(method, clean_errors, hard_errors, compute_sec, size_mb):
    error_counts = {"clean": clean_errors, "hard": hard_errors}
    sets = {name: make_output(count, compute_sec) for name, count in error_counts.items()}
    return MethodResult(method, "cpu", Measurement(sets, 5_000_000), size_mb * 10**6)


METHOD_RESULTS = [
    make_result("fp32", 2, 4, compute_sec=4, size_mb=900),
    make_result("torch-int8", 3, 5, compute_sec=2, size_mb=400),
    make_result("quanto-int8", 2, 3, compute_sec=5, size_mb=390),
    make_result("ggml-q4_0", 2, 9, compute_sec=1, size_mb=100),
    MethodResult("bnb-int8", "cpu", reason="=no kernel"),
]


@pytest.mark.parametrize(
    ("budget", "fastest", "smallest"),
    [(0, "fp32", "quanto-int8"), (0.01, "torch-int8", "quanto-int8"), (0.05, *["ggml-q4_0"] * 2)],
)
def test_picks_are_within_the_budget_on_both_sets(budget, fastest, smallest):
    assert tabulate_results(METHOD_RESULTS, "wer", budget).picks == {
        "cpu": {"fastest": fastest, "most accurate": "quanto-int8", "smallest": smallest}
    }


def test_csv_rows_have_measurements_or_a_failure_reason():
    results = tabulate_results(METHOD_RESULTS, "wer", 0.01)
    rows = {row["method"]: row for row in csv.DictReader(results.format_csv().splitlines())}
    row = rows["ggml-q4_0"]
    columns = ["wer_clean", "wer_hard", "diff_hard", "rtf", "size_mb", "peak_memory_mb"]
    assert [float(row[name]) for name in columns] == [0.02, 0.09, 0.05, 0.1, 100, 5]
    assert 0 < float(row["diff_hard_low"]) < 0.05 < float(row["diff_hard_high"])
    assert (rows["bnb-int8"]["wer_clean"], rows["bnb-int8"]["reason"]) == ("", "'=no kernel")
    assert plot_results(results).startswith(b"\x89PNG")
