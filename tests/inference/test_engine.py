import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from ray_asr import UserError
from ray_asr.audio.decoding import load_audio
from ray_asr.audio.streaming import WindowReader
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.exports.formats import check_formats
from ray_asr.exports.limits import list_runtime_limits
from ray_asr.inference.engine import Engine
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.transcriber import DecodeOptions
from ray_asr.model.inference_model import load_inference_model
from ray_asr.model.kernels import HAS_ONEDNN
from ray_asr.model.packed_linear import Int8Linear
from ray_asr.runs.model_source import load_whisper

CLIP = str(DEMO_CORPUS / "clips/demo_es_041.mp3")


def decode_with_results(model, audio, replace_result):
    """Decode with a real model whose first result is replaced. Returns each call's arguments."""
    transcriber, calls = InferenceModel(str(model)).load("cpu"), []
    decode_windows = transcriber.decode_windows

    def record_call(requests, options):
        calls.append((len(requests), options.temperature))
        results = decode_windows([replace(x, token_limit=2) for x in requests], options)
        results = [replace(result, hit_token_limit=False) for result in results]
        return [replace_result(results[0])] if len(calls) == 1 else results

    transcriber.decode_windows = record_call
    with WindowReader([audio], vad=True) as reader:
        list(Engine(transcriber, DecodeOptions()).decode_recordings(reader, ["es"]))
    return calls


def test_a_window_that_loops_is_sampled_again(random_whisper):
    calls = decode_with_results(random_whisper, CLIP, lambda x: replace(x, text="otra vez " * 20))
    assert calls == [(1, 0), (1, 0.2)]


def test_a_window_with_too_many_tokens_is_decoded_in_halves(random_whisper):
    audio = np.tile(load_audio(CLIP), 5)
    calls = decode_with_results(random_whisper, audio, lambda x: replace(x, hit_token_limit=True))
    assert calls == [(1, 0), (2, 0)]


def test_the_inference_model_has_the_weights_of_the_stock_model(random_whisper):
    actual, expected = load_inference_model(random_whisper), load_whisper(random_whisper).model
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.skipif(not HAS_ONEDNN, reason="oneDNN needs AVX2")
@torch.no_grad()
def test_int8_products_are_close_for_rows_of_any_scale():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 32), torch.randn(2, 5, 64) * torch.logspace(-2, 2, 5)[:, None]
    errors = (Int8Linear(linear)(x) - linear(x)).norm(dim=2) / linear(x).norm(dim=2)
    assert errors.max() < 0.03


def test_a_model_without_tokenizer_json_loads(random_whisper, tmp_path):
    load_whisper(random_whisper).save(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    expected = InferenceModel(str(random_whisper)).vocabulary.encode(["¿Qué tal?"])
    assert InferenceModel(str(tmp_path)).vocabulary.encode(["¿Qué tal?"]) == expected
    assert load_whisper(tmp_path).vocabulary.encode(["¿Qué tal?"]) == expected


def test_ggml_refuses_an_added_token_and_reports_its_limits(whisper_tiny):
    whisper = load_whisper(whisper_tiny)
    config = copy.copy(whisper.model.config)
    config.vocab_size += 1
    with pytest.raises(UserError, match="vocabulary's size"):
        check_formats(config, ["ggml-f16"])
    whisper.model.config.decoder_layers = 2
    tokens, timestamps = list_runtime_limits(whisper, "ggml-f16", None)
    assert "220 tokens" in tokens and "timestamps off" in timestamps
