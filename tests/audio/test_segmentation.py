from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.audio_utils import mel_filter_bank

from ray_asr.audio import streaming
from ray_asr.audio.decoding import load_audio
from ray_asr.audio.features import get_mel_filters
from ray_asr.audio.segmentation import find_windows, mute_other_speech
from ray_asr.commands.demo import DEMO_CORPUS


@cache
def load_speech():
    return load_audio(str(DEMO_CORPUS / "clips/demo_es_041.mp3"))


def make_recording(pauses_sec):
    return np.concatenate([np.pad(load_speech(), (round(16000 * x), 0)) for x in pauses_sec])


@settings(max_examples=6)
@given(st.lists(st.floats(0, 14), min_size=1, max_size=12), st.integers(1, 9), st.booleans())
def test_windows_keep_the_speech_and_its_times_however_it_is_chunked(pauses_sec, chunks, vad):
    audio = make_recording(pauses_sec)
    windows = list(find_windows(np.array_split(audio, chunks), vad))
    indices = np.concatenate([window.frame_indices for window in windows])
    frames = np.pad(audio, (0, -len(audio) % 512)).reshape(-1, 512)
    kept = np.concatenate([window.audio for window in windows])
    assert max(window.duration_sec for window in windows) <= 30 and (np.diff(indices) > 0).all()
    np.testing.assert_array_equal(kept, frames[indices].ravel()[: len(kept)])
    assert np.square(kept).sum() == pytest.approx(np.square(audio).sum(), rel=1e-3)
    assert vad or len(kept) == len(audio)


def test_only_speech_outside_the_intervals_is_muted():
    audio = make_recording([1, 3])
    hum = 0.003 * np.sin(np.arange(len(audio)) / 30, dtype="f")
    first_end = 16000 + len(load_speech())
    muted = mute_other_speech(audio + hum, [(1, first_end / 16000)])
    np.testing.assert_array_equal(muted[: first_end + 32000], (audio + hum)[: first_end + 32000])
    assert np.square(muted[first_end:]).sum() < 0.02 * np.square(load_speech()).sum()


def test_a_reader_keeps_the_order_within_its_memory_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_MAX_BUFFERED_BYTES", 1)
    soundfile.write(path := str(tmp_path / "a.wav"), make_recording([13] * 5), 16000)
    sources = [path, str(tmp_path / "missing.wav"), load_speech(), path]
    with streaming.WindowReader(sources, vad=True) as reader:
        events = []
        for recording, window in reader:
            assert len(recording.windows) <= 2
            events.append(recording.error or bool(window))
    assert events == [*[True] * 5, False, "missing audio", True, False, *[True] * 5, False]
    with streaming.WindowReader(sources, vad=True) as reader:  # closing unblocks the threads
        assert next(iter(reader))[1]


@pytest.mark.parametrize("count", [80, 128])
def test_mel_filters_equal_those_of_transformers(count):
    expected = mel_filter_bank(201, count, 0, 8000, 16000, "slaney", "slaney").astype("f")
    np.testing.assert_array_equal(get_mel_filters(count), expected)
