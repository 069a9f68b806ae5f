import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import ray_asr
from ray_asr import UserError
from ray_asr.inference.extras import LIBRARIES
from ray_asr.inference.model import InferenceModel
from ray_asr.runs.export_metadata import METADATA_FILE

NOISE = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)


@pytest.fixture(scope="module")
def exports(make_random_whisper, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    model = make_random_whisper(d_model=32, encoder_ffn_dim=128, decoder_ffn_dim=128)
    ray_asr.export(model, format=["hf-fp32", "ggml-f16", "ct2-fp16"], output_dir=directory)
    return directory


@pytest.mark.parametrize("name", ["hf-fp32", "ggml-f16", "ggml-f16/ggml-model.bin", "ct2-fp16"])
def test_every_backend_stops_at_the_token_limit_and_reports_it(exports, name):
    transcriber = InferenceModel(str(exports / name)).load("cpu")
    short, long = (transcriber.decode_clip(NOISE, "es", limit) for limit in (10, 40))
    assert short.hit_token_limit and long.hit_token_limit
    assert 0 < len(short.text) < len(long.text) <= 6 * len(short.text)


@pytest.mark.parametrize("file", ["ggml-f16/ggml-model.bin", "ct2-fp16/model.bin"])
def test_truncated_or_missing_file_raises_user_error(exports, tmp_path, file):
    directory = shutil.copytree((exports / file).parent, tmp_path / "copy")
    weights = directory / Path(file).name
    weights.write_bytes(weights.read_bytes()[:1_000_000])
    with pytest.raises(UserError, match="can't load"):
        InferenceModel(str(directory)).load()
    for deleted in (weights, directory / "tokenizer.json"):
        deleted.unlink()
        with pytest.raises(UserError, match=deleted.name):
            InferenceModel(str(directory)).load()


def test_export_with_a_newer_format_version_is_rejected(tmp_path):
    (tmp_path / METADATA_FILE).write_text(json.dumps({"format_version": 2, "format": "ggml-f16"}))
    with pytest.raises(UserError, match="newer ray-asr"):
        InferenceModel(str(tmp_path))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("name", ["hf-fp32", "ggml-f16", "ct2-fp16"])
def test_requesting_an_unavailable_gpu_suggests_device_cpu(exports, name):
    with pytest.raises(UserError, match="--device cpu"):
        InferenceModel(str(exports / name)).load("cuda")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ggml-f16", "ct2-fp16"])
def test_other_backends_run_without_torch_ray_or_onnxruntime(exports, name):
    corpus = Path(ray_asr.__file__).parent / "demo_corpus/es"
    script = (
        "import sys, ray_asr; ray_asr.evaluate(sys.argv[1], data=sys.argv[2], max_clips=1); "
        "assert not {'torch', 'ray', 'onnxruntime'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, exports / name, corpus]).returncode == 0


def test_install_commands_match_the_version_bounds_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = {item for extra in project["optional-dependencies"].values() for item in extra}
    assert {requirement for _, requirement in LIBRARIES.values()} <= declared
