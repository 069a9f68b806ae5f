import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from moto.s3.responses import S3Response

from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.errors import AudioError
from ray_asr.audio.probing import read_duration_sec
from ray_asr.common.storage import StoragePath
from tests.support.corpora import encode_audio, make_audio_bytes, make_tone, write_file


def assert_is_tone(samples, duration_sec, amplitude):
    assert samples.dtype == np.float32
    assert samples.shape == pytest.approx((duration_sec * SAMPLE_RATE,), abs=0.05 * SAMPLE_RATE)
    pitch = np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples)
    assert pitch == pytest.approx(440, abs=2)
    assert samples.std() * np.sqrt(2) == pytest.approx(amplitude, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "rate"),
    [
        ("mp3", 48000),
        ("wav", 8000),
        ("flac", 44100),
        ("opus", 48000),
        ("m4a", 44100),
        ("webm", 48000),
    ],
)
@pytest.mark.parametrize("channels", [1, 2])
def test_decodes_mixes_down_and_resamples_without_ffmpeg(
    tmp_path, monkeypatch, kind, rate, channels
):
    monkeypatch.setenv("PATH", "")
    right_only = [make_tone(2, rate) * 0, make_tone(2, rate)][-channels:]
    path = str(write_file(tmp_path / "clip", encode_audio(right_only, rate, kind)))
    assert_is_tone(load_audio(path), 2, 0.5 / channels)
    assert read_duration_sec(path) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "subtype"), [("OGG", "VORBIS"), ("WAV", "PCM_U8"), ("WAV", "PCM_24"), ("WAV", "ULAW")]
)
def test_decodes_other_sample_formats(tmp_path, kind, subtype):
    soundfile.write(tmp_path / "clip", make_tone(1, 22050), 22050, subtype, format=kind)
    assert_is_tone(load_audio(str(tmp_path / "clip")), 1, 0.5)


def test_a_long_file_is_not_truncated(tmp_path):
    path = str(write_file(tmp_path / "a.wav", make_audio_bytes(31)))
    assert len(load_audio(path)) == 31 * SAMPLE_RATE


@pytest.mark.parametrize("loud_first", [True, False])
def test_a_vbr_mp3_without_a_length_header_is_decoded_completely(tmp_path, loud_first):
    parts = [np.random.default_rng(0).normal(0, 0.2, 44100), np.zeros(3 * 44100)]
    content, samples = io.BytesIO(), np.concatenate(parts if loud_first else parts[::-1])
    soundfile.write(content, samples, 44100, format="MP3")
    headerless = content.getvalue()[content.getvalue().index(b"\xff\xfb", 100) :]
    path = str(write_file(tmp_path / "a.mp3", headerless))
    assert len(load_audio(path)) / SAMPLE_RATE == pytest.approx(4, abs=0.1)
    assert read_duration_sec(path) == pytest.approx(4, abs=0.1)


def truncate_to_half(content):
    return content[: len(content) // 2 + 1]


@pytest.mark.parametrize("read", [load_audio, read_duration_sec])
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "missing audio"),
        (b"", "empty audio"),
        (b"<html>Not found</html>", "unreadable audio"),
        (truncate_to_half(make_audio_bytes(3, "mp3")), "cut-off audio"),
        (
            truncate_to_half(encode_audio([make_tone(3, 32000)], 32000, "mp3", write_xing="0")),
            "cut-off audio",
        ),
        (truncate_to_half(make_audio_bytes(3, "wav")), "cut-off audio"),
        (truncate_to_half(make_audio_bytes(9, "flac")), "cut-off audio"),
        (truncate_to_half(make_audio_bytes(3, "m4a")), "unreadable audio"),
    ],
    ids=["missing", "empty", "html", "mp3", "mp3 without header", "wav", "flac", "m4a"],
)
def test_a_corrupt_file_raises_its_drop_reason(tmp_path, read, content, reason):
    if content is not None:
        write_file(tmp_path / "a.mp3", content)
    with pytest.raises(AudioError, match=reason):
        read(str(tmp_path / "a.mp3"))


def test_a_playlist_is_not_followed(tmp_path):
    write_file(tmp_path / "real.wav", make_audio_bytes())
    playlist = write_file(tmp_path / "a.wav", "ffconcat version 1.0\nfile real.wav\n")
    with pytest.raises(AudioError, match="unreadable"):
        load_audio(str(playlist))


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_an_excerpt_equals_the_slice_of_its_recording(tmp_path, kind):
    chirp = np.sin(np.linspace(0, 150, 6 * SAMPLE_RATE) ** 2).astype("f") / 2
    path = str(write_file(tmp_path / f"a.{kind}", encode_audio([chirp], SAMPLE_RATE, kind)))
    full_audio = load_audio(path)
    np.testing.assert_allclose(load_audio(path, 3.5, 5), full_audio[56000:80000], atol=0.01)
    np.testing.assert_allclose(load_audio(path, 0.5), full_audio[8000:], atol=0.01)
    with pytest.raises(AudioError, match="cut-off"):
        load_audio(path, 5, 8)


def test_reads_from_s3(s3_bucket):
    StoragePath.parse(f"{s3_bucket}/a.wav").write(make_audio_bytes())
    assert_is_tone(load_audio(f"{s3_bucket}/a.wav"), 1, 0.5)
    with pytest.raises(AudioError, match="missing"):
        load_audio(f"{s3_bucket}/b.wav")


@pytest.mark.parametrize("kind", ["wav", "flac"])
def test_an_s3_excerpt_fetches_a_fraction_of_its_recording(tmp_path, monkeypatch, s3_bucket, kind):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 600 * SAMPLE_RATE).astype("f")
    path = tmp_path / f"talk.{kind}"
    soundfile.write(path, noise, SAMPLE_RATE)
    StoragePath.parse(f"{s3_bucket}/talk").write(path.read_bytes())
    response_sizes, key_response = [], S3Response.key_response

    def record_response(*arguments):
        status, headers, body = key_response(*arguments)
        response_sizes.append(len(body))
        return status, headers, body

    monkeypatch.setattr(S3Response, "key_response", record_response)
    excerpt = load_audio(f"{s3_bucket}/talk", 400, 405)
    np.testing.assert_array_equal(excerpt, load_audio(str(path), 400, 405))
    assert 0 < sum(response_sizes) < path.stat().st_size / 4
    with pytest.raises(AudioError, match="missing"):
        load_audio(f"{s3_bucket}/other", 400, 405)


def test_decoding_imports_no_heavy_library(tmp_path):
    program = (
        "import sys; from ray_asr.audio.decoding import load_audio; load_audio(sys.argv[1]);"
        "print({'torch', 'transformers', 'datasets', 'pandas', 'ray'} & set(sys.modules))"
    )
    path = write_file(tmp_path / "a.mp3", make_audio_bytes(1, "mp3"))
    command = [sys.executable, "-c", program, path]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_chunked_conversion_preserves_a_long_recording(tmp_path):
    samples = np.sin(np.arange(150 * 16000) * 0.05) / 2
    soundfile.write(tmp_path / "long.wav", np.stack([samples, samples], 1), 16000)
    np.testing.assert_allclose(load_audio(str(tmp_path / "long.wav")), samples, atol=1e-4)
