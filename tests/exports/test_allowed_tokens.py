import json

import numpy as np
import pytest
import torch

from ray_asr.exports.formats import write_format
from ray_asr.exports.model_card import ModelProvenance
from ray_asr.inference.model import InferenceModel
from ray_asr.runs.model_source import load_whisper

AUDIO = np.zeros(16000, np.float32)


@pytest.fixture(scope="module")
def whisper(make_random_whisper):
    """A model that always predicts ` (`, and does not suppress that token, ` -` or ` ♭`."""
    sizes = {"d_model": 32, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
    whisper = load_whisper(make_random_whisper(**sizes))
    allowed = [ids[0] for ids in whisper.vocabulary.encode(["(", "-", "♭"])]
    decoder, generation = whisper.model.model.decoder, whisper.model.generation_config
    with torch.no_grad():
        decoder.layer_norm.weight.zero_()
        decoder.layer_norm.bias.fill_(1)
        decoder.embed_tokens.weight[allowed[0]] = 1
    generation.suppress_tokens = sorted(set(generation.suppress_tokens) - set(allowed))
    return whisper


@pytest.mark.parametrize("format", ["ggml-f16", "torch-int8"])
def test_an_export_generates_an_allowed_symbol(whisper, format, tmp_path):
    write_format(whisper, format, tmp_path, ModelProvenance("test"))
    transcriber = InferenceModel(str(tmp_path)).load("cpu", threads=1)
    assert transcriber.decode_clip(AUDIO, "es", 2).text.startswith("( (")


def test_faster_whispers_default_suppresses_only_the_models_tokens(whisper, tmp_path):
    from faster_whisper import WhisperModel

    write_format(whisper, "ct2-int8", tmp_path, ModelProvenance("test"))
    model = WhisperModel(str(tmp_path), "cpu", cpu_threads=1)
    options = {"max_new_tokens": 4, "temperature": 0, "without_timestamps": True}
    segments, info = model.transcribe(AUDIO, "es", **options)
    assert next(segments).text.startswith(" ( (")
    expected = whisper.model.generation_config.suppress_tokens
    (nul_token,) = model.hf_tokenizer.encode("\0", add_special_tokens=False).ids
    assert set(info.transcription_options.suppress_tokens) == {*expected, nul_token}
    assert json.loads((tmp_path / "config.json").read_text())["suppress_ids"] == expected
    prompt = ["- Ya (voy) ♭\n(\n"]
    assert InferenceModel(str(tmp_path)).vocabulary.encode(prompt) == whisper.vocabulary.encode(
        prompt
    )
