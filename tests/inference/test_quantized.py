import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ray_asr
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.data.clips import Clip
from ray_asr.inference.quantized.methods import METHODS
from ray_asr.inference.quantized.serialization import WEIGHTS_FILE, load_quantized, save_quantized
from ray_asr.quantization.results import ALL_METHODS
from ray_asr.quantization.study import compute_weights_digest
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import load_whisper

CLIP = Path(ray_asr.__file__).parent / "demo_corpus/es/clips/demo_es_041.mp3"
CALIBRATION = [Clip(str(CLIP), "Se registran lloviznas.", 2.0, "es")]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def whisper(make_random_whisper):
    return load_whisper(make_random_whisper(d_model=64, encoder_ffn_dim=128, decoder_ffn_dim=128))


def test_every_configurable_method_is_implemented():
    assert set(METHODS) == {m for m in ALL_METHODS if not m.startswith(("fp32", "ggml", "ct2"))}


@pytest.mark.parametrize("method", METHODS)
@torch.no_grad()
def test_pack_and_unpack_approximate_the_source_layer(method):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(128, 64)), torch.randn(1, 32, 128)
    expected = model(x)
    tensors = METHODS[method].pack_all(model, ["0"], lambda model: model(x))["0"]
    template = torch.nn.Linear(128, 64, device="meta")
    actual = METHODS[method].unpack(template, dict(tensors), CPU).eval()(x)
    assert type(actual) is torch.Tensor  # a static layer's output is not quantized again
    assert 0 < (actual - expected).norm() / expected.norm() < (0.06 if "8" in method else 0.2)
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize("method", ["torch-int8", "quanto-static-int8", "hqq-int4", "bnb-nf4"])
@torch.no_grad()
def test_saved_model_loads_and_the_source_model_is_unchanged(whisper, method, tmp_path):
    digest = compute_weights_digest(whisper)
    save_quantized(whisper, method, tmp_path, CALIBRATION)
    assert compute_weights_digest(whisper) == digest
    model = load_quantized(tmp_path, method, CPU).model
    inputs = {"input_features": torch.zeros(1, 80, 3000), "decoder_input_ids": torch.tensor([[5]])}
    expected, actual = whisper.model(**inputs).logits, model(**inputs).logits
    assert 0 < (actual - expected).norm() / expected.norm() < 0.2
    assert model.proj_out.weight is model.model.decoder.embed_tokens.weight
    assert (tmp_path / WEIGHTS_FILE).stat().st_size < 4 * whisper.model.num_parameters()
    if "static" in method:
        assert 0 < model.model.decoder.layers[0].fc1.input_scale < 0.1


@pytest.mark.slow
def test_importing_bitsandbytes_does_not_download_a_kernel():
    script = (
        "from transformers import BloomPreTrainedModel; "  # it would inspect the fake module
        "import sys, types; fake = sys.modules['kernels'] = types.ModuleType('kernels'); "
        "fake.get_kernel = lambda *a, **k: sys.exit('get_kernel was called'); "
        "import torch; from ray_asr.model.lora import add_adapters; "
        "add_adapters(torch.nn.Sequential(torch.nn.Linear(2, 2)), ['0'], 1); "
        "assert sys.modules['kernels'] is fake and 'bitsandbytes' in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_the_command_runs_an_hqq_model_though_it_hides_hqq_from_transformers(
    make_random_whisper, tmp_path
):
    whisper = load_whisper(make_random_whisper(d_model=32))
    save_quantized(whisper, "hqq-int8", tmp_path)
    ExportMetadata("hqq-int8", "es").write(tmp_path)
    command = [sys.executable, "-m", "ray_asr", "evaluate", tmp_path, "--data", DEMO_CORPUS]
    assert "hqq-int8" in subprocess.check_output([*command, "--max-clips", "1"], text=True)
