from dataclasses import asdict

from ray_asr.metrics.scores import aggregate_scores, score_clips
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.runs.validation_store import (
    ClipResult,
    ValidationResult,
    ValidationStore,
    write_result,
)
from ray_asr.training.run_manager import RunManager
from ray_asr.training.setup import initialize
from tests.support.corpora import make_common_voice
from tests.support.local_runs import make_job


def write_result_with_raw_scores(run, step, digest, make_hypothesis):
    """As if an earlier release's normalizer had kept case."""
    paths, texts = read_validation_clips(run).select(["path", "text"]).to_pydict().values()
    hypotheses = list(map(make_hypothesis, texts))
    scores = score_clips(texts, hypotheses, ["es"] * 3, "none", [True, False, False])
    result = ValidationResult(
        step, digest, step, 1.0, seconds=1, **asdict(aggregate_scores(scores))
    )
    write_result(run, result, list(map(ClipResult, paths, hypotheses, scores, strict=True)))
    return result


def test_an_earlier_releases_validations_are_rescored_on_resume(random_whisper, tmp_path, capsys):
    job = make_job(random_whisper, tmp_path)
    run, digest = job.run, job.run.find_latest_checkpoint().weights_digest
    stored = write_result_with_raw_scores(run, 0, digest, lambda text: f"{text.upper()} y")
    write_result_with_raw_scores(run, 4, "deleted4", str.upper)
    write_result_with_raw_scores(run, 8, "deleted8", lambda text: "")
    initialize.update_resumed_run(job)
    assert ValidationStore(run, "wer").by_step[0] == stored  # its scoring version is current

    next(tmp_path.glob("validations/scoring-version-*")).unlink()
    initialize.update_resumed_run(job)
    first, last = ValidationStore(run, "wer").by_step
    assert 0 < first.wer < 0.5 < stored.wer and (last.step, last.wer) == (8, 1)
    assert (first.wer_raw, first.loop_rate) == (stored.wer_raw, 1 / 3)
    assert "Step 4 now ranks above the best checkpoints, with WER 0.0000" in capsys.readouterr().err


def test_a_translation_of_japanese_is_ranked_by_wer(random_whisper, tmp_path):
    corpus = make_common_voice(tmp_path / "ja", locale="ja")
    job = make_job(random_whisper, tmp_path / "run", data=corpus, task="translate")
    assert RunManager(job, []).summary.metric == "wer"
