import av
import numpy as np
import pytest
import soundfile

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.errors import AudioError
from ray_asr.data.clips import Clip, load_clips
from ray_asr.data.durations import check_audio, read_durations
from ray_asr.data.rows import make_rows
from tests.support.corpora import CODECS, encode_audio, make_tone, write_clip, write_file
from tests.support.media import encode_media


def check_clips(paths, **columns):
    rows = make_rows({"path": list(map(str, paths)), "text": "Hola."} | columns)
    return check_audio(rows, read_durations, str(paths[0])).to_pydict()


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "opus", "webm"])
def test_silence_is_dropped_only_with_a_text(tmp_path, suffix):
    silent = write_file(tmp_path / "a", encode_media(*CODECS[suffix], [np.zeros(16000)]))
    late_tone = np.pad(make_tone(0.2, 16000) / 100, (80000, 0))
    quiet = write_file(tmp_path / "b", encode_media(*CODECS[suffix], [late_tone]))
    for _ in range(2):  # the second pass reads the cache
        checked = check_clips([silent, silent, quiet], text=["Hola.", "", "Hola."])
        assert checked["reason"] == ["silent audio", None, None]
        assert checked["duration"][1] == pytest.approx(1, abs=0.15)
    with_text, without_text = (Clip(str(silent), text, 1, "es") for text in ["Hola.", ""])
    audios, unreadable = load_clips([with_text, without_text])
    assert list(audios) == [without_text] and unreadable == {str(silent): "silent audio"}


@pytest.mark.parametrize("format", ["WAV", "CAF"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_non_finite_sample_drops_its_clip(tmp_path, format, value):
    samples = make_tone(6, 16000)
    samples[-100] = value
    soundfile.write(tmp_path / "a", samples, 16000, "FLOAT", format=format)
    checked = check_clips([tmp_path / f"a{times}" for times in ["", "#t=0,2", "#t=4,6"]])
    assert checked["reason"] == ["NaN or infinite audio", None, "NaN or infinite audio"]


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
@pytest.mark.parametrize(
    ("suffix", "options"), [("mp3", {}), ("mp3", {"write_xing": "0"}), ("wav", {}), ("flac", {})]
)
def test_a_duration_is_the_sum_of_ffmpegs_packet_durations(tmp_path, rate, suffix, options):
    """Stored runs fingerprint their durations, so these must be exact."""
    path = write_file(
        tmp_path / "a", encode_audio([make_tone(0.77, rate)], rate, suffix, **options)
    )
    with av.open(path) as file:
        expected = sum(packet.duration * packet.time_base for packet in file.demux() if packet.size)
    assert check_clips([path])["duration"] == [float(expected)]


@pytest.mark.parametrize(
    ("listed", "truncated_indices"),
    [
        ([1, 2, 1.5, 2.4], [3]),
        ([1, 2, 1.5, 2], [3]),
        ([1, 2, 1.5, 1.6], []),
        ([1, 2, 1.5, 30], []),
        ([1, 2, 7, 7], []),
        ([5.5, 5.5, 5.5, 5.5], []),
        ([1, 2, 1.5, 12], []),
        ([2, 4, 3, 2.4], []),
    ],
    ids=[
        "half",
        "listed twice",
        "small error",
        "placeholder",
        "repeated placeholder",
        "constant",
        "other unit",
        "all doubled",
    ],
)
def test_a_reliable_listed_duration_shows_truncation(tmp_path, listed, truncated_indices):
    durations = [1, 2, 1.5, 1.2]
    paths = [write_clip(tmp_path / f"{duration}.wav", duration) for duration in durations]
    checked = check_clips(paths, duration=listed)
    assert checked["reason"] == [
        "cut-off audio" if n in truncated_indices else None for n in range(4)
    ]
    assert checked["duration"] == durations


@pytest.mark.parametrize(
    ("format", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame")]
)
def test_the_check_of_excerpts_agrees_with_decoding_them(tmp_path, format, codec):
    samples = make_tone(80, 8000)
    samples[5 * 8000 : 9 * 8000] = 0
    path = write_file(tmp_path / "a", encode_media(format, codec, [samples], rate=8000))
    expected = {(75, 77): 2, (0, 2): 2, (1, 3.5): 2.5, (6, 8): "silent audio", (7, 10): 3}
    expected |= {(77, 80.7): 3, (77, 82): "cut-off audio", (200, 201): "cut-off audio"}
    expected |= {(78, ""): 2}
    checked = check_clips([f"{path}#t={start},{end}" for start, end in expected])
    results = zip(checked["reason"], checked["duration"], strict=True)
    actual = [reason or duration for reason, duration in results]
    assert actual == pytest.approx(list(expected.values()), abs=0.1)
    assert len(load_audio(str(path), 77, 80.7)) / SAMPLE_RATE == actual[5]
    with pytest.raises(AudioError, match="cut-off"):
        load_audio(str(path), 200, 201)


def test_a_recording_is_opened_once_for_all_its_excerpts(tmp_path, monkeypatch):
    paths, open_container, calls = (
        [write_clip(tmp_path / f"{n}.flac", 9) for n in "ab"],
        av.open,
        [],
    )
    monkeypatch.setattr(av, "open", lambda *a, **k: calls.append(a) or open_container(*a, **k))
    checked = check_clips([f"{path}#t={n},{n + 1}" for n in range(8) for path in paths])
    assert checked["duration"] == [1] * 16 and len(calls) == 2
