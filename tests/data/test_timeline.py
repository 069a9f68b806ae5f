import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import ray_asr
from ray_asr import UserError
from ray_asr.audio.decoding import load_audio
from ray_asr.audio.features import get_mel_filters
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.data import DataSettings
from ray_asr.data.augmentation import Augmentation
from ray_asr.data.clips import make_clips
from ray_asr.data.evaluation_split import load_split
from ray_asr.data.packing import PackingConfig, make_batch, pack_clips
from ray_asr.data.rows import make_rows, set_excerpts
from ray_asr.data.sampler import DurationBatchSampler
from ray_asr.data.timeline import join_recordings, mark_timeline
from ray_asr.inference.segments import Segment
from ray_asr.inference.subtitles import format_subtitles
from ray_asr.text.style import Style
from tests.support.local_runs import (
    Killed,
    are_tensors_equal,
    kill_trainer,
    load_final_weights,
    make_job,
    run_trainer,
)

# (the gap before a segment, its duration). A negative gap is an overlap.
shapes = st.lists(st.tuples(st.floats(-3, 70), st.floats(0.2, 30)), min_size=2, max_size=25)


def make_segment_rows(shapes):
    starts, end_sec = [], 0
    for gap_sec, duration_sec in shapes:
        starts.append(round(max(end_sec + gap_sec, starts[-1] + 0.01 if starts else 0), 2))
        end_sec = starts[-1] + round(duration_sec, 2)
    durations = [round(duration_sec, 2) for _, duration_sec in shapes]
    texts = [f"w{index}" for index in range(len(shapes))]
    rows = make_rows(
        {"path": ["a.wav"] * len(texts), "text": texts, "duration": durations, "language": "en"}
    )
    return set_excerpts(rows, [starts], [np.add(starts, durations)])


def list_epoch(sampler, epoch):
    count = sampler.batches_per_epoch
    return [clip for index in range(count) for clip in sampler.get_batch(epoch * count + index)]


@settings(max_examples=25)
@given(shapes, st.integers(0, 3))
def test_each_epoch_has_every_segment_in_a_window_at_its_true_time(vocabulary, shapes, seed):
    rows = make_segment_rows(shapes)
    starts = dict(zip(rows["text"].to_pylist(), rows["start_sec"].to_pylist(), strict=True))
    sampler = DurationBatchSampler(mark_timeline(rows), 120, seed)
    clips = list_epoch(sampler, 2)
    assert sorted(word for clip in set(clips) for word in clip.text.split()) == sorted(starts)
    assert clips == list_epoch(DurationBatchSampler(mark_timeline(rows), 120, seed), 2)
    config = PackingConfig(vocabulary, None, seed, augmentation=Augmentation(("speed",), 0.5))
    examples = pack_clips(clips, config, 0)
    assert {word for x in examples for word in x.clips[0][0].text.split()} == set(starts)
    for clip in [*clips, *(example.clips[0][0] for example in examples)]:
        assert clip.end_sec - clip.start_sec <= 30.001
        for segment in (segment for segment in clip.segments if segment.text):
            start_sec = clip.start_sec + segment.start_sec
            assert start_sec == pytest.approx(starts[segment.text.split()[0]], abs=0.005)
            assert start_sec + segment.duration_sec <= clip.end_sec + 0.005


@settings(max_examples=20)
@given(shapes)
def test_joined_recordings_have_every_segment_once_in_order(shapes):
    rows = make_segment_rows(shapes)
    joined = join_recordings(rows)["text"].to_pylist()
    assert " ".join(joined).split() == rows["text"].to_pylist()


def test_windows_move_between_epochs():
    sampler = DurationBatchSampler(mark_timeline(make_segment_rows([(1, 3)] * 60)), 60, 0)
    first, second = ({clip.text for clip in list_epoch(sampler, epoch)} for epoch in range(2))
    assert len(first & second) < len(first) / 2


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Twelve utterances, 6 s apart. No cue covers the third."""
    directory = tmp_path_factory.mktemp("recordings")
    speech = load_audio(str(DEMO_CORPUS / "clips/demo_es_041.mp3"))[:48000]
    soundfile.write(
        directory / "talk.wav", np.tile(np.pad(speech, (0, 96000 - len(speech))), 12), 16000
    )
    cues = [Segment(6 * i, 6 * i + 3, f"frase {i}") for i in range(12) if i != 2]
    (directory / "talk.es.vtt").write_text(format_subtitles(cues, "vtt"))
    return directory


def test_labels_have_true_timestamps_and_the_previous_text(recordings, vocabulary):
    rows = mark_timeline(load_split(DataSettings(data=[str(recordings)]), "all").clips)
    options = {"timestamp_share": 1, "prompt_share": 1, "missing_styles": {"es": ~Style(0)}}
    config = PackingConfig(vocabulary, get_mel_filters(80), 0, **options)
    for clip in list_epoch(DurationBatchSampler(rows, 60, 0), 0):
        (window,) = make_batch([clip], config, 0).windows
        times = [t for t in map(vocabulary.decode_timestamp, window.label.inputs) if t >= 0]
        for index, time_sec in enumerate(times[1:], 1):
            assert (clip.start_sec + time_sec - 3 * (index % 2) + 0.1) % 6 < 0.2
        has_prompt = window.label.inputs[0] == vocabulary.prompt_token
        assert has_prompt == (clip.start_sec > 0)


def test_speech_without_a_cue_is_muted(recordings):
    rows = load_split(DataSettings(data=[str(recordings)]), "all").clips
    (recording,) = make_clips(join_recordings(rows))
    energies = np.square(recording.load_audio(long_form=True))[: 24 * 16000].reshape(4, -1).sum(1)
    assert energies[2] < 0.02 * energies[1] and energies[3] == pytest.approx(energies[1])


@pytest.mark.slow
def test_evaluate_scores_a_recording_whole_unless_told_otherwise(recordings, whisper_tiny):
    options = {"data": recordings, "split": "all", "windows": "trimmed"}
    assert ray_asr.evaluate(whisper_tiny, **options).clips == 1
    assert ray_asr.evaluate(whisper_tiny, timeline=False, **options).clips == 11


def test_subtitles_in_several_languages_need_the_spoken_one(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sin(np.arange(32000) / 9), 16000)
    for language in ("en", "de"):
        cues = format_subtitles([Segment(0, 1, f"text {language}")], "srt")
        (tmp_path / f"a.{language}.srt").write_text(cues)
    with pytest.raises(UserError, match=r"several languages.*--language"):
        load_split(DataSettings(data=[str(tmp_path)]), "all")
    clips = load_split(DataSettings(data=[str(tmp_path)], language="de"), "all").clips
    assert clips["text"].to_pylist() == ["text de"]


@pytest.mark.slow
def test_a_run_on_a_timeline_resumes_exactly_and_keeps_its_mode(
    recordings, random_whisper, tmp_path
):
    settings = {"data": recordings, "max_steps": 4, "rolling_every": 1, "batch_seconds": 25}
    unbroken, broken = (make_job(random_whisper, tmp_path / name, **settings) for name in "ab")
    assert unbroken.packing.prompt_share > 0
    run_trainer(unbroken)
    with pytest.raises(Killed):
        run_trainer(broken, {3: kill_trainer})
    run_trainer(make_job(random_whisper, tmp_path / "b", **settings))
    assert are_tensors_equal(load_final_weights(unbroken.run), load_final_weights(broken.run))
    with pytest.raises(UserError, match="timeline"):
        make_job(random_whisper, tmp_path / "b", timeline=False, **settings)
