from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.audio.features import (
    compute_padded_features,
    compute_trimmed_features,
    get_mel_filters,
)
from ray_asr.data.augmentation import Augmentation
from ray_asr.data.clips import Clip, make_clips
from ray_asr.data.packing import PackingConfig, make_batch, pack_clips
from ray_asr.data.rows import make_rows
from ray_asr.text.labels import IGNORE_INDEX
from tests.support.local_runs import get_demo_manifest

AUGMENTATIONS = ("speed", "noise", "specaugment")
clip_lists = st.lists(
    st.tuples(st.floats(0.2, 30), st.integers(1, 400), st.sampled_from(["es", "en"])),
    min_size=1,
    max_size=30,
).map(lambda rows: [Clip(str(i), " ".join("a" * n), s, x) for i, (s, n, x) in enumerate(rows)])


@pytest.fixture(scope="module")
def config(vocabulary):
    return PackingConfig(vocabulary, get_mel_filters(80), seed=0)


def write_tone_clip(directory, name, before_sec, tone_sec, after_sec, listed_sec=None):
    tone = 0.3 * np.sin(np.arange(int(tone_sec * 16000)) * 0.1)
    audio = np.pad(tone, (int(before_sec * 16000), int(after_sec * 16000)))
    soundfile.write(directory / f"{name}.wav", audio, 16000)
    return Clip(str(directory / f"{name}.wav"), name, listed_sec or len(audio) / 16000, "es")


def get_timestamps(window, vocabulary):
    first = vocabulary.encode_timestamp(0)
    return [(token - first) / 50 for token in window.label.inputs if token >= first]


@given(clips=clip_lists, fraction=st.floats(0, 1), cursor=st.integers(0, 99))
def test_each_clip_is_in_one_window_within_duration_and_token_limits(
    config, clips, fraction, cursor
):
    examples = pack_clips(clips, replace(config, packed_share=fraction), cursor)
    packed_clips = [clip for example in examples for clip, _ in example.clips]
    assert sorted(packed_clips, key=lambda clip: int(clip.path)) == clips
    for example in examples:
        assert example.duration_sec <= 30
        assert len({clip.language for clip, _ in example.clips}) == 1
        if len(example.clips) > 1 or example.timestamps:
            assert sum(len(tokens) + 2 for _, tokens in example.clips) + 5 <= 224


@given(samples=st.integers(1, 480_000), seed=st.integers(0, 99))
def test_trimmed_features_are_a_prefix_of_padded_features_and_cover_the_audio(samples, seed):
    audio = np.random.default_rng(seed).standard_normal(samples, np.float32)
    trimmed = compute_trimmed_features(audio, get_mel_filters(80))
    padded = compute_padded_features(audio, get_mel_filters(80))
    speech = -(-samples // 320)
    assert speech <= len(trimmed) <= min(max(speech + 40, 128), 1500)
    np.testing.assert_allclose(trimmed.mel, padded.mel[:, : 2 * len(trimmed) + 2], atol=1e-5)


def test_padded_windows_hold_one_clip_in_30_seconds(config):
    clips = make_clips(get_demo_manifest().get_split("train").slice(0, 3))
    windows = make_batch(clips, replace(config, padded=True), 0).windows
    assert [(len(w.paths), len(w.features)) for w in windows] == [(1, 1500)] * 3


@pytest.mark.parametrize("trainers", [2, 3, 40])
def test_rank_shards_partition_the_single_rank_batch(config, trainers):
    clips = make_clips(get_demo_manifest().get_split("train").slice(0, 24))
    augmentation = Augmentation(AUGMENTATIONS)
    config = replace(config, stutter_share=0.5, prompt_share=0.5, augmentation=augmentation)

    def get_contents(windows):
        return sorted((w.paths, w.label.inputs, w.features.mel.tobytes()) for w in windows)

    shards = [make_batch(clips, config, 5, rank, trainers).windows for rank in range(trainers)]
    expected = make_batch(clips, config, 5).windows
    assert get_contents(window for shard in shards for window in shard) == get_contents(expected)


def test_timestamps_mark_speech_bounds_instead_of_file_bounds(config, tmp_path):
    clips = [
        write_tone_clip(tmp_path, "uno", 0.5, 2, 1.5),
        write_tone_clip(tmp_path, "dos", 1, 3, 0.5),
    ]
    clips.append(write_tone_clip(tmp_path, "tres", 2, 1, 1))
    (window,) = make_batch(clips, replace(config, packed_share=1, timestamp_share=1), 0).windows
    assert get_timestamps(window, config.vocabulary) == pytest.approx(
        [0.5, 2.5, 5, 8, 10.5, 11.5], abs=0.13
    )


def test_a_truncated_clip_contributes_only_its_start_timestamp(config, tmp_path):
    clips = [write_tone_clip(tmp_path, "uno", 0, 24, 1), write_tone_clip(tmp_path, "dos", 1, 9, 0)]
    short, full = make_batch(clips, replace(config, packed_share=1, timestamp_share=1), 0).windows
    assert get_timestamps(full, config.vocabulary) == pytest.approx([0, 24, 26], abs=0.13)
    assert (full.paths, short.paths) == ([clips[0].path], [clips[1].path])
    assert config.vocabulary.decode(full.label.inputs) == "uno"


def test_unreadable_clips_are_skipped_and_overflowing_clips_are_not_truncated(config, tmp_path):
    clips = [write_tone_clip(tmp_path, name, 0, 20, 0, listed_sec=2) for name in ("uno", "dos")]
    clips += [
        Clip(str(tmp_path / "missing.wav"), "tres", 2, "es"),
        write_tone_clip(tmp_path, "x", 0, 31, 0, 2),
    ]
    batch = make_batch(clips, replace(config, packed_share=1), 0)
    assert sorted(config.vocabulary.decode(w.label.inputs) for w in batch.windows) == ["dos", "uno"]
    assert [window.audio_sec for window in batch.windows] == [20, 20]
    assert list(batch.unreadable) == [clips[2].path, clips[3].path]


def make_timestamped_window(clips, config, *kinds, cursor=0):
    overrides = {"packed_share": 1, "timestamp_share": 1, "augmentation": Augmentation(kinds, 1)}
    (window,) = make_batch(clips, replace(config, **overrides), cursor).windows
    return window


def test_timestamps_stay_aligned_under_speed_perturbation_and_noise(config, tmp_path):
    clips, speeds = [write_tone_clip(tmp_path, "uno", 0.5, 15, 2)], set()
    for cursor in range(6):
        window = make_timestamped_window(clips, config, *AUGMENTATIONS, cursor=cursor)
        speeds.add(speed := round(17.5 / window.audio_sec, 2))
        expected = [0.5 / speed, 15.5 / speed]
        assert get_timestamps(window, config.vocabulary) == pytest.approx(expected, abs=0.13)
    assert speeds == {0.9, 1.1}


def test_speed_perturbation_never_exceeds_the_window(config, tmp_path):
    clips = [write_tone_clip(tmp_path, "uno", 0, 29, 0)]
    lengths = {
        make_timestamped_window(clips, config, "speed", cursor=n).audio_sec for n in range(6)
    }
    assert sorted(lengths) == pytest.approx([29 / 1.1, 29], abs=0.01)


def test_noise_and_spec_augment_change_only_the_features(config, tmp_path):
    clips = [write_tone_clip(tmp_path, "uno", 1, 8, 1)]
    clean, noisy, masked = (
        make_timestamped_window(clips, config, *kinds) for kinds in ([], ["noise"], ["specaugment"])
    )
    assert clean.label == noisy.label == masked.label
    assert noisy.features.mel[:, :90].mean() > clean.features.mel[:, :90].mean() + 0.5
    differs = masked.features.mel != clean.features.mel
    assert 0 < differs[:, :1000].mean() < 0.5 and not differs[:, 1000:].any()
    assert differs[:, :1000].all(axis=0).any() and differs[:, :1000].all(axis=1).any()


def test_a_prompt_is_the_previous_text_and_is_excluded_from_the_loss(config, tmp_path):
    clips = [write_tone_clip(tmp_path, "uno", 0, 1, 0), write_tone_clip(tmp_path, "dos", 0, 3, 0)]
    unprompted, prompted = (
        [
            w.label
            for w in make_batch(clips, replace(config, packed_share=0, **overrides), 0).windows
        ]
        for overrides in ({}, {"prompt_share": 1})
    )
    prompt = [50361, *config.vocabulary.encode(["uno"])[0]]
    assert prompted[0] == unprompted[0]
    assert prompted[1].inputs == prompt + unprompted[1].inputs
    assert prompted[1].targets == [IGNORE_INDEX] * len(prompt) + unprompted[1].targets


def test_timestamps_come_from_a_clips_timed_segments(tmp_path, config, vocabulary):
    recording = write_tone_clip(tmp_path, "talk", 1, 8, 1)
    segments = [{"start_sec": 0.5, "duration_sec": 1.5, "text": "uno"}]
    segments += [{"start_sec": 3.0, "duration_sec": 0.8, "text": "dos"}]
    row = {"path": [recording.path], "text": "uno dos", "duration": 4.0, "language": "es"}
    row |= {"start_sec": 2.0, "end_sec": 6.0, "segments": [segments]}
    (clip,) = make_clips(make_rows(row))
    (window,) = make_batch([clip], replace(config, packed_share=1, timestamp_share=1), 0).windows
    assert (window.paths, window.audio_sec) == ([f"{recording.path}#t=2,6"], 4)
    assert get_timestamps(window, vocabulary) == [0.5, 2.0, 3.0, 3.8]
    assert vocabulary.decode(window.label.inputs) == "uno dos"
