import io

import numpy as np
import pytest
import soundfile

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio, load_recording
from ray_asr.audio.errors import AudioError
from ray_asr.audio.probing import probe_clips, read_duration_sec
from tests.support.corpora import write_file
from tests.support.media import encode_media, make_chirp

CHIRP = make_chirp(4)
NO_XING = {"write_xing": "0"}


@pytest.fixture
def write_media(tmp_path):
    return lambda content: str(write_file(tmp_path / "media", content))


def get_chirp_time(samples):
    """Return the time in `make_chirp` of the middle of `samples`, from their pitch."""
    spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples)), SAMPLE_RATE))
    return (spectrum.argmax() - 200) / 100


def assert_timeline(path, duration_sec, chirp_times):
    """Check the whole file and its excerpts. `chirp_times` maps a time to a chirp time or None."""
    samples = load_audio(path)
    assert len(samples) / SAMPLE_RATE == pytest.approx(duration_sec, abs=0.2)
    assert read_duration_sec(path) == pytest.approx(len(samples) / SAMPLE_RATE, abs=0.15)
    for time_sec, chirp_sec in chirp_times.items():
        start_sec, end_sec = time_sec - 0.25, time_sec + 0.25
        part = samples[round(start_sec * SAMPLE_RATE) : round(end_sec * SAMPLE_RATE)]
        excerpt = load_audio(path, start_sec, end_sec)
        (result,) = probe_clips(path, [(start_sec, end_sec)])
        assert result.duration_sec == 0.5 == pytest.approx(len(excerpt) / SAMPLE_RATE, abs=0.06)
        if chirp_sec is None:
            assert not part.any() and not excerpt.any() and result.reason == "silent audio"
        else:
            assert get_chirp_time(part) == pytest.approx(chirp_sec, abs=0.2)
            assert get_chirp_time(excerpt) == pytest.approx(get_chirp_time(part), abs=0.1)


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("mpegts", "aac"),
        ("mpeg", "mp2"),
        ("avi", "libmp3lame"),
        ("mp4", "aac"),
        ("flv", "aac"),
        ("asf", "wmav2"),
    ],
)
def test_decodes_the_audio_of_a_longer_video(write_media, format, codec):
    path = write_media(encode_media(format, codec, [CHIRP], video_sec=6))
    assert_timeline(path, 4, {0.5: 0.5, 3: 3})


@pytest.mark.parametrize(("format", "codec"), [("matroska", "flac"), ("mp4", "aac")])
def test_decodes_the_default_audio_stream(write_media, format, codec):
    path = write_media(encode_media(format, codec, [0 * CHIRP, CHIRP], default_index=1))
    assert_timeline(path, 4, {3: 3})


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", NO_XING),
        ("adts", "aac", {}),
        ("mpegts", "aac", {}),
        ("ogg", "libopus", {}),
    ],
)
def test_the_rate_and_the_layout_can_change_in_a_stream(write_media, format, codec, options):
    first = encode_media(format, codec, [make_chirp(2, 24000)], rate=24000, options=options)
    stereo = [make_chirp(2, 48000)] * 2
    second = encode_media(format, codec, [stereo], rate=48000, layout="stereo", options=options)
    assert_timeline(write_media(first + second), 4, {1: 1, 3.5: 1.5})


def test_concatenated_vbr_mp3s_are_not_truncated(write_media):
    parts = io.BytesIO(), io.BytesIO()
    soundfile.write(parts[0], make_chirp(2, 44100), 44100, format="MP3")
    soundfile.write(parts[1], np.random.default_rng(0).normal(0, 0.2, 96000), 48000, format="MP3")
    assert_timeline(write_media(parts[0].getvalue() + parts[1].getvalue()), 4, {1: 1})


@pytest.mark.parametrize("offset_sec", [3, 6])
@pytest.mark.parametrize(
    ("format", "codec", "video_sec"),
    [("matroska", "flac", 0), ("matroska", "flac", 10), ("mp4", "aac", 10), ("mpegts", "aac", 10)],
)
def test_a_start_offset_is_silence(write_media, format, codec, video_sec, offset_sec):
    content = encode_media(
        format, codec, [CHIRP], video_sec=video_sec, map_time=lambda time: time + offset_sec
    )
    assert_timeline(write_media(content), 4 + offset_sec, {2: None, offset_sec + 2: 2})


@pytest.mark.parametrize(
    ("format", "codec"),
    [("matroska", "flac"), ("mp4", "aac"), ("mpegts", "aac"), ("webm", "libopus")],
)
@pytest.mark.parametrize("gap_sec", [6, 40_000])
def test_a_timestamp_gap_is_silence_unless_it_is_too_long(write_media, format, codec, gap_sec):
    content = encode_media(format, codec, [CHIRP], map_time=lambda t: t + gap_sec * (t > 2))
    if gap_sec == 6:
        assert_timeline(write_media(content), 10, {1: 1, 5: None, 9: 3})
    else:
        assert_timeline(write_media(content), 4, {1: 1, 3: 3})


def test_many_gaps_add_a_bounded_duration(write_media):
    content = encode_media("matroska", "pcm_s16le", [CHIRP], map_time=lambda time: time * 10_000)
    assert read_duration_sec(write_media(content)) < 1210


def test_one_corrupt_timestamp_is_not_a_gap(write_media):
    content = bytearray(encode_media("matroska", "pcm_s16le", [CHIRP]))
    # A block header: track 1, 1,000 ms after the cluster's timestamp, keyframe.
    index = content.index(b"\x81\x03\xe8\x80")
    content[index + 1] = 0x70
    np.testing.assert_allclose(load_audio(write_media(bytes(content))), CHIRP, atol=1e-4)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("ogg", "libopus", {}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
        ("mp3", "libmp3lame", NO_XING),
        ("adts", "aac", {}),
        ("mpegts", "aac", {}),
        ("avi", "pcm_s16le", {}),
        ("flv", "aac", {}),
        ("w64", "pcm_s16le", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
    ],
)
def test_a_truncated_file_is_an_error_except_as_a_recording(write_media, format, codec, options):
    content = encode_media(format, codec, [CHIRP], options=options)
    assert read_duration_sec(write_media(content)) == pytest.approx(4, abs=0.2)
    path = write_media(content[: len(content) * 3 // 5 + 1])
    for read in (load_audio, read_duration_sec):
        with pytest.raises(AudioError, match="cut-off"):
            read(path)
    recording = load_recording(path)
    assert recording.defect == "cut-off audio"
    assert get_chirp_time(recording.samples[8000:16000]) == pytest.approx(0.75, abs=0.15)
    assert len(load_audio(path, 0.5, 1)) == 8000


def test_a_truncated_vbr_mp3_without_a_length_header_is_an_error(write_media):
    soundfile.write(buffer := io.BytesIO(), make_chirp(4, 44100), 44100, format="MP3")
    content = buffer.getvalue()[buffer.getvalue().index(b"\xff\xfb", 100) :]
    with pytest.raises(AudioError, match="cut-off"):
        read_duration_sec(write_media(content[: len(content) // 2 + 1]))


def test_a_corrupt_ogg_page_is_an_error_but_a_timestamp_gap_is_not(write_media):
    content = encode_media("ogg", "libopus", [CHIRP], map_time=lambda t: t + 6 * (t > 2))
    assert_timeline(write_media(content), 10, {1: 1, 5: None})
    content = bytearray(encode_media("ogg", "libopus", [CHIRP]))
    content[len(content) * 2 // 5] ^= 0xFF
    with pytest.raises(AudioError, match="unreadable"):
        read_duration_sec(write_media(bytes(content)))
