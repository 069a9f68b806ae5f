import pytest
import torch

from ray_asr.config.train import TrainableSettings
from ray_asr.model.trainable import select_trainable
from ray_asr.runs.model_source import load_whisper
from ray_asr.training.optim.optimizers import Optimizers
from ray_asr.training.optim.schedule import compute_lr_scale
from ray_asr.training.optim.turbo_muon import NEWTON_SCHULZ_COEFFICIENTS, TurboMuon, orthogonalize


def compute_polar_factor(matrices):
    u, _, vh = torch.linalg.svd(matrices.double(), full_matrices=False)
    return (u @ vh).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
@pytest.mark.parametrize(
    ("shape", "tolerance"), [((128, 128), 0.11), ((64, 256), 0.04), ((256, 64), 0.04)]
)
def test_orthogonalize_approximates_the_polar_factor(shape, tolerance, scale, dtype):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    expected = compute_polar_factor(matrices)
    assert (
        orthogonalize(matrices * scale, dtype).float() - expected
    ).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("shape", [(600, 600), (520, 1100), (256, 8)])
def test_orthogonalize_matches_the_reference_newton_schulz_iteration(shape, dtype, tolerance):
    torch.manual_seed(0)
    # As with real gradients, a few singular values dominate.
    matrix = torch.randn(shape[0], 6) @ torch.randn(6, shape[1]) + 0.3 * torch.randn(shape)
    x = matrix.T if (is_tall := shape[0] > shape[1]) else matrix
    x = x * (x @ x.T).abs().sum(-1, keepdim=True).rsqrt()
    for a, b, c in NEWTON_SCHULZ_COEFFICIENTS:
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    actual = orthogonalize(matrix[None], dtype)[0].float()
    assert (actual - (x.T if is_tall else x)).norm() < tolerance * x.norm()


def test_zero_gradient_gives_a_zero_update():
    assert not orthogonalize(torch.zeros(1, 8, 32)).any()


def test_step_applies_nesterov_momentum_and_weight_decay():
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(8, 8)) for _ in range(2)]
    expected, momentum = torch.stack(weights).detach(), 0
    optimizer = TurboMuon(weights, lr=0.1, weight_decay=0.5)
    for gradient in torch.randn(3, 2, 8, 8):
        weights[0].grad, weights[1].grad = gradient
        optimizer.step()
        momentum = 0.95 * momentum + gradient
        expected = expected * 0.95 - 0.1 * orthogonalize(gradient + 0.95 * momentum)
    torch.testing.assert_close(torch.stack(weights).detach(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["turbo_muon", "adamw"])
def test_muon_updates_only_the_hidden_matrices(random_whisper, kind):
    whisper = load_whisper(random_whisper)
    select_trainable(whisper.model, TrainableSettings(unfreeze_encoder=True))
    optimizers = Optimizers(whisper.model, kind, 0.01, "fp32")
    for parameter in optimizers.parameters.values():
        parameter.grad = torch.ones_like(parameter)
    optimizers.step(0.1, 0.1)
    optimizer_by_name = {key.split("/")[1]: key.split("/")[0] for key in optimizers.get_state()}
    muon_modules = {
        name.split(".")[-2]
        for name, optimizer in optimizer_by_name.items()
        if optimizer == "turbo_muon"
    }
    hidden_modules = {"q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"}
    assert muon_modules == (hidden_modules if kind == "turbo_muon" else set())
    assert optimizer_by_name.keys() == optimizers.parameters.keys()


def test_learning_rate_warms_up_then_decays_to_a_tenth():
    scales = [compute_lr_scale(step, 4, 104) for step in (0, 3, 4, 54, 104)]
    assert scales == pytest.approx([0.25, 1, 1, 0.55, 0.1])


def test_the_encoder_scale_applies_to_the_encoder_alone(random_whisper):
    def compute_updates(scale):
        model = load_whisper(random_whisper).model
        select_trainable(model, TrainableSettings(encoder_layers=1))
        optimizers = Optimizers(model, "turbo_muon", 0.0, "fp32", scale)
        for parameter in optimizers.parameters.values():
            parameter.data.zero_()
            parameter.grad = torch.ones_like(parameter)
        optimizers.step(0.1, 0.1)
        return optimizers.parameters

    expected = {n: p * (0.4 if ".encoder." in n else 1) for n, p in compute_updates(1).items()}
    torch.testing.assert_close(compute_updates(0.4), expected)
