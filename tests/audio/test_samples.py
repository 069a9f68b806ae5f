import numpy as np
import pytest
import soundfile

from ray_asr.audio.decoding import load_audio, load_recording
from ray_asr.audio.errors import AudioError
from tests.support.corpora import write_file
from tests.support.media import encode_media, make_chirp

CHIRP = make_chirp(4)
NOISE = np.random.default_rng(0).normal(0, 0.01, len(CHIRP)).astype("f")


@pytest.fixture
def write_wav(tmp_path):
    def write_channels(*channels):
        soundfile.write(tmp_path / "a.wav", np.stack(channels, 1), 16000, "FLOAT")
        return str(tmp_path / "a.wav")

    return write_channels


@pytest.mark.parametrize(
    ("right", "gain"),
    [(-CHIRP, 1), (-0.8 * CHIRP + NOISE, 0.9), (np.r_[CHIRP[:32000], -CHIRP[32000:]], 1)],
    ids=["inverted", "nearly inverted", "inverted from 2 s"],
)
def test_inverted_stereo_does_not_cancel(write_wav, right, gain):
    path = write_wav(CHIRP, right)
    np.testing.assert_allclose(load_audio(path), gain * CHIRP, atol=0.03)
    np.testing.assert_allclose(load_audio(path, 2.5, 3.5), gain * CHIRP[40000:56000], atol=0.03)


def test_uncorrelated_stereo_is_averaged(write_wav):
    np.testing.assert_array_equal(
        load_audio(write_wav(CHIRP, 30 * NOISE)), (CHIRP + 30 * NOISE) / 2
    )


@pytest.mark.parametrize("index", range(6))
def test_the_only_active_channel_of_six_keeps_its_level(tmp_path, index):
    channels = np.outer(np.arange(6) == index, CHIRP)
    path = write_file(tmp_path / "a", encode_media("flac", "flac", [channels], layout="5.1"))
    np.testing.assert_allclose(load_audio(str(path)), CHIRP, atol=1e-3)


def test_a_surround_downmix_omits_the_low_frequency_channel(tmp_path):
    channels = [0 * CHIRP, 0 * CHIRP, CHIRP, 20 * NOISE, 0 * CHIRP, 0 * CHIRP]
    path = write_file(tmp_path / "a", encode_media("flac", "flac", [channels], layout="5.1"))
    np.testing.assert_allclose(load_audio(str(path)), CHIRP, atol=1e-3)


@pytest.mark.parametrize("scale", [2**15, 2**23, 2**31])
def test_float_samples_on_an_integer_scale_are_rescaled(write_wav, scale):
    path = write_wav(CHIRP * scale)
    np.testing.assert_array_equal(load_audio(path), CHIRP)
    np.testing.assert_array_equal(load_audio(path, 2, 3), CHIRP[32000:48000])


def test_headroom_and_a_spike_are_not_an_integer_scale(write_wav):
    np.testing.assert_array_equal(load_audio(write_wav(CHIRP * 4)), CHIRP * 4)
    np.testing.assert_array_equal(load_audio(write_wav(np.r_[CHIRP, 1e4])), np.r_[CHIRP, 1])


def test_a_nan_is_an_error_in_a_clip_and_a_zero_in_a_recording(write_wav):
    path = write_wav(np.r_[CHIRP, np.nan])
    with pytest.raises(AudioError, match="NaN"):
        load_audio(path)
    np.testing.assert_array_equal(load_recording(path).samples, np.r_[CHIRP, 0])
