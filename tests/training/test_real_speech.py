"""Fine-tuning a pretrained whisper-tiny, evaluated with unmodified transformers."""

import shutil

import jiwer
import numpy as np
import pytest

import ray_asr
from benchmarks.peer import TransformersPeer, concatenate_clips
from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.config.data import DataSettings
from ray_asr.data import packing
from ray_asr.data.clips import make_clips
from ray_asr.data.manifest import build_manifest
from ray_asr.data.packing import find_speech_bounds_sec
from ray_asr.metrics.scores import aggregate_scores, score_clips
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.validation_store import ValidationStore
from ray_asr.text.labels import IGNORE_INDEX, Label, make_label
from ray_asr.text.normalization import normalize_text
from tests.support.local_runs import make_job, run_trainer, train_without_ray

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("speech")]


@pytest.fixture(scope="module")
def english(speech):
    return speech / "common-voice" / "en"


@pytest.fixture(scope="module")
def clips(english):
    return make_clips(build_manifest(DataSettings(data=english)).get_split("test"))


@pytest.fixture(scope="module")
def run(english, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    summary = train_without_ray(
        data=english, model="tiny", output_dir=run, max_steps=20, val_samples=16
    )
    assert summary.step == 20
    yield run
    shutil.rmtree(run)  # most of a gigabyte


@pytest.fixture(scope="module")
def fine_tuned(run):
    return TransformersPeer(str(run / "final_model"), "en")


def test_fine_tuned_model_validates_better_than_the_base_model(run):
    validations = ValidationStore(RunDirectory.open(str(run)), "wer").by_step
    base, final = validations[0], validations[-1]
    assert (base.step, final.step) == (0, 20)
    assert final.val_loss < base.val_loss
    assert final.wer <= base.wer


def test_peer_decodes_in_the_given_language():
    silence = [np.zeros(SAMPLE_RATE, np.float32)]
    peer = TransformersPeer("tiny", "fa")
    tokens = peer.generate(silence, max_new_tokens=1, return_dict_in_generate=True).sequences[0]
    assert peer.processor.tokenizer.decode(tokens[1:3]) == "<|fa|><|transcribe|>"


def test_long_form_deletions_and_repetition_loops_do_not_increase(fine_tuned, clips):
    waveforms, references = concatenate_clips(clips[:40])

    def count_errors(peer):
        """Return the deletion count and the repetition loop rate."""
        hypotheses = peer.transcribe(waveforms, return_timestamps=True)
        normalized = ([normalize_text(t, "en") for t in side] for side in (references, hypotheses))
        scores = aggregate_scores(score_clips(references, hypotheses, ["en"] * len(references)))
        return jiwer.process_words(*normalized).deletions, scores.loop_rate

    before, after = count_errors(TransformersPeer("tiny", "en")), count_errors(fine_tuned)
    assert after[0] <= before[0] + 2  # of about 400 words; CPU rounding changes one or two
    assert after[1] <= before[1]


def test_three_sentences_decode_as_three_segments_with_accurate_timestamps(fine_tuned, clips):
    audio, expected = np.zeros(SAMPLE_RATE // 2, np.float32), []
    for clip in clips[3:6]:
        waveform = load_audio(clip.path)
        start, end = (int(seconds * SAMPLE_RATE) for seconds in find_speech_bounds_sec(waveform))
        expected += [len(audio) / SAMPLE_RATE, (len(audio) + end - start) / SAMPLE_RATE]
        pause = np.zeros(int(1.5 * SAMPLE_RATE), np.float32)
        audio = np.concatenate([audio, waveform[start:end], pause])
    output = fine_tuned.generate([audio], return_timestamps=True, return_segments=True)
    (segments,) = output["segments"]
    times = [float(segment[edge]) for segment in segments for edge in ("start", "end")]
    # Each boundary must fall in the pause on its side of the sentence, to within half a second.
    edges = [0, *expected, len(audio) / SAMPLE_RATE]
    pauses = [edges[index : index + 2] for index in (0, 2, 2, 4, 4, 6)]
    for time, (pause_start, pause_end) in zip(times, pauses, strict=True):
        assert pause_start - 0.5 <= time <= pause_end + 0.5, (times, expected)


def test_short_run_fixes_the_loops_of_a_model_trained_without_end_of_text(speech, tmp_path):
    def make_label_without_end(*arguments):
        label = make_label(*arguments)
        return Label(label.inputs, [*label.targets[:-1], IGNORE_INDEX])

    common = {"data": speech / "common-voice/fa", "val_samples": 12, "val_every": 99}
    overrides = {"max_steps": 30, "batch_seconds": 6, "packed_share": 0, "stutter_share": 0}
    overrides |= {"lr_muon": 2e-3, "lr_adamw": 1e-3, "rolling_every": 99, "precision": "auto"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "make_label", make_label_without_end)
        run_trainer(job := make_job("tiny", tmp_path / "looping", **common, **overrides))

    checkpoint, run = job.run.find_latest_checkpoint().directory.path, tmp_path / "fixed"
    train_without_ray(model=checkpoint, output_dir=run, max_steps=16, batch_seconds=20, **common)
    before, after = ValidationStore(RunDirectory.open(str(run)), "wer").by_step
    assert before.loop_rate >= 0.25 and after.loop_rate <= 0.1
    assert after.cer < before.cer


@pytest.mark.ray
def test_sweep_prunes_the_trial_that_validates_worse(english, tmp_path):
    stable = {"max_steps": 5, "val_every": 1, "lr_adamw": 1e-5}
    diverging = {"max_steps": 150, "val_every": 30, "lr_adamw": 0.01}
    common = {"data": english, "model": "tiny", "batch_seconds": 4, "val_samples": 4}
    common |= {"val_backlog": 9, "spike_guard": False, "divergence_patience": 0}
    common |= {"optimizer": "adamw", "lr_muon": 0, "rolling_keep": 1, "best_keep": 1}
    variants = {"stable": stable, "diverging": diverging}
    first, second = ray_asr.sweep(**common, variants=variants, output_dir=tmp_path).trials
    assert (first.trial.values, first.trial.outcome) == ({"variant": "stable"}, "finished")
    assert second.trial.outcome == "pruned"
    assert 30 <= second.summary.step < 150
