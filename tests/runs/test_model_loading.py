import json
import shutil

import pytest
import torch

from ray_asr.common.errors import UserError
from ray_asr.common.hub import resolve_hub_id
from ray_asr.model.devices import get_native_precision, resolve_precision
from ray_asr.runs.model_source import load_whisper


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whisper-medium", "openai/whisper-medium"),
        ("large-v3-turbo", "openai/whisper-large-v3-turbo"),
        ("tiny.en", "openai/whisper-tiny.en"),
        ("someone/whisper-es", "someone/whisper-es"),
        ("/no/such/directory", None),
    ],
)
def test_short_names_resolve_to_hub_ids(name, expected):
    assert resolve_hub_id(name) == expected


@pytest.mark.parametrize(
    ("capability", "expected"), [((6, 1), "fp32"), ((7, 5), "fp16"), ((9, 0), "bf16")]
)
def test_native_precision_depends_on_compute_capability(capability, expected):
    assert get_native_precision(capability) == expected


def test_bf16_is_rejected_on_pascal(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla P40")
    assert resolve_precision("auto", torch.device("cuda")) == "fp32"
    with pytest.raises(UserError, match="Tesla P40 has no bf16"):
        resolve_precision("bf16", torch.device("cuda"))


def test_invalid_models_are_rejected_with_the_cause(random_whisper, tmp_path):
    with pytest.raises(UserError, match="There is no model at"):
        load_whisper(tmp_path / "missing")
    with pytest.raises(UserError, match=r"lacks config\.json"):
        load_whisper(tmp_path)
    directory = shutil.copytree(random_whisper, tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"decoder_layers": 2}))
    with pytest.raises(UserError, match="lacks 24 of Whisper's tensors"):
        load_whisper(directory)
    (directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(UserError, match="do not load"):
        load_whisper(directory)
