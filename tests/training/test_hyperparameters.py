import pyarrow as pa
import pytest

from ray_asr.config.train import TrainSettings
from ray_asr.training.setup.hyperparameters import (
    compute_default_learning_rates,
    resolve_hyperparameters,
    resolve_length,
)
from ray_asr.training.setup.probe import ErrorRates


def get_lrs(width=384, error_rate=0.3):
    return compute_default_learning_rates(width, error_rate, "turbo_muon", uses_lora=False)


def test_learning_rates_fall_with_width_and_rise_with_the_token_error_rate():
    assert get_lrs(width=1024) == pytest.approx([lr / 2 for lr in get_lrs(width=512)], rel=0.05)
    lrs = [get_lrs(error_rate=error_rate) for error_rate in (0, 0.18, 0.3, 0.5, 1)]
    assert lrs[0] == lrs[1] < lrs[2] < lrs[3] == lrs[4]


def test_tiny_and_base_get_the_measured_turbo_muon_learning_rates():
    assert get_lrs(384, error_rate=0.43)[0] == get_lrs(512, error_rate=0.38)[0] == 1.3e-3
    assert get_lrs(384, error_rate=0.18)[0] == get_lrs(512, error_rate=0.15)[0] == 2.3e-4


def resolve_defaults(hours, get_error_rate, lowest=None, **settings):
    clips = pa.table({"duration": [6.0] * round(600 * hours)})
    settings = TrainSettings(**settings)

    def get_error_rates():
        return ErrorRates(get_error_rate(), lowest or get_error_rate())

    length = resolve_length(settings, clips, get_error_rates)
    return resolve_hyperparameters(settings, length, 384, get_error_rates)


def test_a_mix_gets_the_length_of_its_mean_and_the_rates_of_its_strongest_language():
    mix = resolve_defaults(2, lambda: 0.4, lowest=0.15)
    assert mix.max_steps == resolve_defaults(2, lambda: 0.4).max_steps
    assert mix.lr_muon == resolve_defaults(2, lambda: 0.15).lr_muon


def test_lora_and_adamw_alone_get_higher_learning_rates():
    muon, adamw = get_lrs()
    lora = resolve_defaults(2, lambda: 0.3, lora_rank=16)
    assert (lora.lr_muon, lora.lr_adamw) == pytest.approx((10 * muon, 10 * adamw))
    adamw_only = resolve_defaults(2, lambda: 0.3, optimizer="adamw")
    assert adamw_only.lr_adamw == pytest.approx(2 * adamw, rel=0.05)


def test_default_step_count_rises_with_the_token_error_rate():
    error_rates = 0.05, 0.18, 0.3, 0.44, 1
    steps = [resolve_defaults(2, lambda rate=rate: rate).max_steps for rate in error_rates]
    assert steps == [150, 150, 353, 480, 480]
    assert resolve_defaults(0.5, lambda: 0.1).max_steps == 60
    assert resolve_defaults(0.1, lambda: 0.1).max_steps == 16
    assert resolve_defaults(1000, lambda: 0.1).max_steps == 5000
    assert resolve_defaults(2, lambda: 0.1, max_epochs=3).max_steps == 360


def test_token_error_rate_is_not_measured_when_no_default_needs_it():
    actual = resolve_defaults(2, pytest.fail, max_epochs=1, lr_muon=0, lr_adamw=1e-5)
    assert (actual.max_steps, actual.lr_muon, actual.lr_adamw) == (120, 0, 1e-5)
