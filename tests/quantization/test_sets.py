from pathlib import Path

import numpy as np
import pytest

import ray_asr
from ray_asr.audio.decoding import load_audio
from ray_asr.common.storage import StoragePath
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.inference.model import InferenceModel
from ray_asr.quantization.sets import select_sets, write_noisy_copy

CORPUS = Path(ray_asr.__file__).parent / "demo_corpus/es"


@pytest.fixture(scope="module")
def make_sets(random_whisper):
    model = InferenceModel(str(random_whisper))

    def select_demo_sets(calibrates=True, **overrides):
        settings = QuantizeSettings(model="", data=CORPUS, output_dir="", **overrides)
        return select_sets(settings, model, calibrates)

    return select_demo_sets


@pytest.mark.parametrize(
    ("overrides", "scored_count"),
    [({"max_clips": 5}, 5), ({}, 20), ({"split": "dev", "noisy_data": CORPUS}, 32)],
)
def test_calibration_clips_are_never_scored(make_sets, overrides, scored_count):
    sets = make_sets(**overrides)
    assert (len(sets.clean), len(sets.calibration)) == (scored_count, 8)
    for clips in filter(None, [sets.clean, sets.hard]):
        assert not set(clips["path"].to_pylist()) & set(sets.calibration["path"].to_pylist())


def test_no_clip_is_held_out_without_calibration(make_sets):
    assert len(make_sets(calibrates=False, split="dev").clean) == 40


def test_noise_has_the_requested_snr_and_is_seeded(make_sets, tmp_path):
    clips = make_sets(max_clips=1).clean
    clean = load_audio(clips["path"][0].as_py())

    def load_noisy_copy(name, seed):
        noisy_clips = write_noisy_copy(clips, StoragePath.parse(tmp_path / name), 10, seed)
        return load_audio(noisy_clips["path"][0].as_py())

    noisy = load_noisy_copy("noisy", 0)
    speech = clean * (noisy @ clean) / (clean @ clean)
    assert 10 * np.log10(speech.var() / (noisy - speech).var()) == pytest.approx(10, abs=0.3)
    assert np.array_equal(noisy, load_noisy_copy("same_seed", 0))
    assert not np.array_equal(noisy, load_noisy_copy("other_seed", 1))
