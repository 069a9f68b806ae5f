from dataclasses import replace

import numpy as np
import pytest

from ray_asr.audio.features import WINDOW_FRAMES
from ray_asr.data.clips import Clip
from ray_asr.data.distillation_audio import sample_excerpts
from ray_asr.data.packing import make_batch
from ray_asr.data.rows import set_column
from ray_asr.text.style import Style
from tests.support.corpora import make_common_voice
from tests.support.local_runs import make_job, run_trainer


@pytest.fixture(scope="module")
def trainer(random_whisper, tmp_path_factory):
    return run_trainer(make_job(random_whisper, tmp_path_factory.mktemp("run"), max_steps=1))


def list_teacher_logits(distillation):
    return [window.label.teacher_logits.tolist() for window in distillation.windows]


def test_a_resumed_run_keeps_the_starting_models_outputs(trainer, random_whisper, tmp_path):
    job = make_job(random_whisper, tmp_path, resume=str(trainer.job.run.root), max_steps=2)
    expected = list_teacher_logits(trainer.distillation)
    assert list_teacher_logits(run_trainer(job).distillation) == expected
    (tmp_path / "checkpoints/distillation/windows.safetensors").write_bytes(b"corrupt")
    recomputed = list_teacher_logits(run_trainer(job).distillation)
    assert len(recomputed) == len(expected) and recomputed != expected


def test_ranks_share_each_steps_windows(trainer):
    single = replace(trainer.distillation, windows_per_step=5)
    shards = [replace(single, rank=rank, world_size=3).get_windows(7) for rank in range(3)]
    assert sorted(id(w) for shard in shards for w in shard) == sorted(
        map(id, single.get_windows(7))
    )
    assert {len(w.features) for w in replace(single, padded=True).get_windows(0)} == {WINDOW_FRAMES}


def test_excerpts_cover_a_rare_language_and_are_seeded(trainer):
    clips = trainer.job.clips
    clips = set_column(clips, "language", [["ca"] + ["es"] * (len(clips) - 1)])
    first, second = (sample_excerpts(clips, 50, 0, ["en", "haw", "de"]) for _ in range(2))
    assert len(first) == 50 and {excerpt.language for excerpt in first} == {"", "ca", "es"}
    assert all(np.array_equal(a.audio, b.audio) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("learn_label_style", [False, True])
def test_unstyled_labels_add_transcripts_unless_their_style_is_requested(
    random_whisper, tmp_path, learn_label_style
):
    rows = [{"sentence": f"FRASE NÚMERO {index}"} for index in range(4)]
    data = make_common_voice(tmp_path / "corpus", rows)
    settings = {"learn_label_style": learn_label_style, "keep_detection": False, "max_steps": 1}
    job = make_job(random_whisper, tmp_path / "run", data=data, **settings)
    label = make_batch(job.make_sampler().get_batch(0), job.packing, 0).windows[0].label
    windows = run_trainer(job).distillation.windows
    assert job.packing.vocabulary.decode(label.inputs).isupper() == learn_label_style
    assert label.missing_style == (0 if learn_label_style else Style.CASE | Style.PUNCTUATION)
    assert bool(windows) != learn_label_style
    assert all(len(window.label.inputs) > 4 for window in windows)


def test_an_empty_text_teaches_the_no_speech_token(trainer):
    speech, packing = trainer.job.make_sampler().get_batch(0), trainer.job.packing
    noise = Clip(speech[0].recording_id, "", speech[0].duration_sec, "es")
    windows = make_batch([noise, *speech[1:]], packing, 0).windows
    (label,) = [window.label for window in windows if window.paths == [noise.path]]
    vocabulary = packing.vocabulary
    assert label.loss_targets == [vocabulary.no_speech_token, vocabulary.end_token]
    assert not any(vocabulary.languages["es"] in window.label.targets for window in windows)
