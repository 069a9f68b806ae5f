import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from ray_asr.data.clips import Clip, make_clips
from ray_asr.evaluation.regression_audio import sample_utterances
from ray_asr.evaluation.regression_check import RegressionChecker, measure_style
from ray_asr.evaluation.validator import Validator
from ray_asr.exports.model_card import read_provenance, render_model_card
from ray_asr.runs.checkpoint import remove_checkpoint
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import load_whisper
from ray_asr.runs.regression_store import RegressionCheck
from ray_asr.runs.regression_summary import compare_checks
from ray_asr.training.run_manager import RunManager
from tests.support.local_runs import (
    get_demo_manifest,
    make_job,
    run_regression_checks,
    run_without_ray,
)


@pytest.fixture(scope="module")
def clips():
    return make_clips(get_demo_manifest().get_split("dev"))


def make_result(clip, hypothesis):
    return SimpleNamespace(path=clip.path, hypothesis=hypothesis, score=SimpleNamespace(looped=0))


def test_style_is_measured_by_language_and_case_only_for_a_script_that_has_it():
    hypotheses = ["It's well-known.", "IT'S WELL-KNOWN", "it's well-known", "It's well-known"]
    texts = [("en", "IT'S WELL KNOWN")] * 4 + [("fa", "خوب است")]
    clips = [Clip(str(index), text, 1, code) for index, (code, text) in enumerate(texts)]
    results = list(map(make_result, clips, [*hypotheses, "خوب است؟"], strict=True))
    values = {(m.name, m.language): m.value for m in measure_style(clips, results)}
    assert values == {("case", "en"): 0.5, ("punctuation", "en"): 0.25, ("punctuation", "fa"): 1}


def test_the_sample_is_independent_of_order_and_skips_unreadable_clips(clips):
    missing = [replace(clip, recording_id="/absent.mp3") for clip in clips]
    samples = sample_utterances(clips, "es"), sample_utterances(missing + clips[::-1], "es")
    first, second = ([utterance.text for utterance in sample] for sample in samples)
    assert first == second and len(set(first)) == 6


@pytest.mark.slow
def test_damage_to_a_pretrained_decoder_is_reported(whisper_tiny, clips):
    whisper, clips, cache = load_whisper(whisper_tiny), clips[:3], {}
    checker, vocabulary = RegressionChecker(whisper, "transcribe"), whisper.vocabulary
    encode_audios = checker.encode_audios

    def encode_once(audios):
        key = b"".join(audio.tobytes() for audio in audios)
        return cache.get(key) or cache.setdefault(key, encode_audios(audios))

    def run_check(step):
        results = [make_result(clip, clip.text) for clip in clips]
        return RegressionCheck(step, "", checker.measure_abilities(clips, results, "es"))

    checker.encode_audios = encode_once
    before, bias = run_check(0), torch.zeros(whisper.model.config.vocab_size)
    bias[[vocabulary.languages["fa"], vocabulary.end_token]] = 30
    whisper.model.proj_out.register_forward_hook(lambda module, inputs, logits: logits + bias)
    regressed = {row.name for row in compare_checks(before, run_check(1)).rows if row.regressed}
    assert regressed >= {"other_languages", "no_speech", "timestamps", "long_form"}


def test_checks_outlive_the_first_checkpoint_and_describe_only_their_own_weights(
    random_whisper, tmp_path
):
    job = make_job(random_whisper, tmp_path, max_steps=2, rolling_every=1, lora_rank=2)
    assert run_without_ray(job, check_regressions=True).regression_check.is_comparison_of(2)
    remove_checkpoint(job.run.list_checkpoints("best")[0])
    next(tmp_path.glob("validations/regression_step-0000002*")).write_text("{")

    def render_card(model, averaged_steps=()):
        provenance = read_provenance(str(tmp_path / model), averaged_steps)
        return render_model_card(ExportMetadata("hf", "es"), provenance)

    assert "were not checked" in render_card("final_model")
    manager = RunManager(job, [])
    assert [checkpoint.step for checkpoint in manager.unchecked] == [2]
    run_regression_checks(manager, Validator(torch.device("cpu")))
    manager.finish("finished")
    stored = json.loads((tmp_path / "summary.json").read_text())["regression_check"]
    assert (stored["before_step"], stored["after_step"], manager.unchecked) == (0, 2, [])
    for model in ("final_model", "checkpoints/rolling_step-0000002"):
        assert "| Before | After (step 2) |" in render_card(model)
    assert "were not checked" in render_card("checkpoints/rolling_step-0000001")
    assert "were not checked" in render_card("final_model", [1, 2])
