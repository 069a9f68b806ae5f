import csv
import json
import shutil

import jiwer
import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.audio.decoding import load_audio
from ray_asr.cli import main
from ray_asr.commands import evaluate
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.evaluate import EvaluateSettings
from ray_asr.runs.model_source import load_whisper
from ray_asr.text.normalization import normalize_text
from tests.support.corpora import make_audio_directory, write_table
from tests.support.local_runs import make_job

CORPUS = str(DEMO_CORPUS)


def test_json_has_the_error_rates_and_the_csv_has_every_clip(random_whisper, tmp_path, capsys):
    model, file = str(random_whisper), tmp_path / "clips.csv"
    command = ["evaluate", model, "--data", CORPUS, "--max-clips", "3", "--hypotheses", str(file)]
    assert main([*command, "--json", "--baseline", model]) == 0
    evaluation = json.loads(capsys.readouterr().out)
    rows = list(csv.DictReader(file.read_text().splitlines()))
    errors, words = (sum(int(row[name]) for row in rows) for name in ("word_errors", "words"))
    assert (evaluation["clips"], evaluation["loop_rate"]) == (3, 1)
    assert evaluation["wer"] == errors / words
    assert evaluation["wer_interval"][0] <= evaluation["wer"] <= evaluation["wer_interval"][1]
    assert min(evaluation["cer"], evaluation["wer_raw"], evaluation["rtf"]) > 0
    for attribute in ("accent", "gender", "duration"):
        assert sum(group["clips"] for group in evaluation["groups"][attribute].values()) == 3
    assert evaluation["difference"]["wer"] == {"value": 0, "low": 0, "high": 0}
    assert [row["hypothesis"] for row in rows] == [row["baseline_hypothesis"] for row in rows]
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_a_corpus_without_a_language_uses_the_model_language(random_whisper, tmp_path):
    corpus = make_audio_directory(tmp_path / "clips")
    with pytest.raises(UserError, match=r"`language[`=]"):
        ray_asr.evaluate(random_whisper, data=corpus, split="all")
    whisper = load_whisper(random_whisper)
    whisper.set_defaults("ja", "transcribe")
    whisper.save(tmp_path / "tuned")
    evaluation = ray_asr.evaluate(tmp_path / "tuned", data=corpus, split="all", max_clips=1)
    assert (evaluation.heard[0].clip.language, evaluation.metric) == ("ja", "cer")


def test_a_corrupt_clip_is_reported_and_skipped(random_whisper, tmp_path, capsys):
    corpus = shutil.copytree(
        CORPUS, tmp_path / "es", ignore=shutil.ignore_patterns("*_[123]??.mp3")
    )
    table = (corpus / "test.tsv").read_text().splitlines()[:7]
    (corpus / "test.tsv").write_text("\n".join(table))
    (corpus / "clips" / table[1].split("\t")[1]).write_text("not audio")
    assert main(["evaluate", str(random_whisper), "--data", str(corpus)]) == 0
    output = capsys.readouterr()
    assert output.out.startswith("5 clips") and "unreadable audio" in output.err
    assert table[1].split("\t")[1] in output.err


def test_a_run_is_not_scored_on_the_part_of_a_test_set_that_it_trained_on(random_whisper, tmp_path):
    ignore_non_test = shutil.ignore_patterns("train.tsv", "dev.tsv", "validated.tsv")
    corpus = shutil.copytree(CORPUS, tmp_path / "es", ignore=ignore_non_test)
    job = make_job(random_whisper, tmp_path / "run", data=corpus)
    evaluation = ray_asr.evaluate(str(job.run.find_latest_checkpoint().directory), data=corpus)
    assert evaluation.heard
    scored_paths = {decoded.clip.path for decoded in evaluation.heard}
    assert not scored_paths & set(job.clips["path"].to_pylist())


def test_a_missing_corpus_is_reported_before_the_model_is_resolved(tmp_path):
    with pytest.raises(UserError, match="nowhere"):
        ray_asr.evaluate("no-model", data=tmp_path / "nowhere")


def test_a_few_clips_in_a_ray_job_do_not_wait_for_the_cluster(random_whisper, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr(
        "ray_asr.cluster.inference_launch.connect", lambda address: pytest.fail("connected")
    )
    assert ray_asr.evaluate(random_whisper, data=CORPUS, max_clips=1).clips == 1


@pytest.mark.slow
def test_scores_agree_with_stock_generate_and_jiwer(whisper_tiny, random_whisper, speech):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    data = speech / "librispeech/test-clean"
    evaluation = ray_asr.evaluate(
        whisper_tiny, data=data, max_clips=6, precision="fp32", baseline=random_whisper
    )
    processor = WhisperProcessor.from_pretrained(whisper_tiny)
    audio = [load_audio(decoded.clip.path) for decoded in evaluation.heard]
    tokens = WhisperForConditionalGeneration.from_pretrained(whisper_tiny).generate(
        processor(audio, sampling_rate=16000, return_tensors="pt").input_features, language="en"
    )
    hypotheses = [normalize_text(text, "en") for text in processor.batch_decode(tokens, True)]
    references = [normalize_text(decoded.clip.text, "en") for decoded in evaluation.heard]
    assert evaluation.wer == pytest.approx(jiwer.wer(references, hypotheses))
    assert evaluation.difference["wer"].high < 0


@pytest.mark.slow
def test_long_form_scores_clips_concatenated_into_recordings(whisper_tiny, speech):
    data = speech / "librispeech/test-clean"
    evaluation = ray_asr.evaluate(whisper_tiny, data=data, max_clips=12, long_form=True)
    assert evaluation.clips < 3 and evaluation.heard[0].clip.duration_sec >= 60
    assert evaluation.wer < 0.3


def test_each_corpus_and_language_has_its_scores_and_difference(random_whisper, tmp_path, capsys):
    tables = [write_table(tmp_path / name / "test.csv", [0], lang=[name]) for name in ["es", "de"]]
    settings = EvaluateSettings(model=random_whisper, baseline=random_whisper, data=tables)
    evaluation = evaluate.run_command(settings)
    summary = evaluation.summary()
    assert list(summary["groups"]["corpus"]) == ["es-test", "de-test"]
    for decoded in evaluation.heard:
        language, score = decoded.clip.language, decoded.score
        assert summary["groups"]["language"][language]["wer"] == score.word_errors / score.words
        assert summary["group_differences"]["language"][language]["wer"]["value"] == 0
    evaluate.print_result(evaluation, settings)
    assert "Difference by corpus\n  es-test  WER  +0.0000" in capsys.readouterr().out
