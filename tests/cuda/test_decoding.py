"""Decoding with whisper-tiny on CUDA, against `generate` and against the CPU."""

from functools import cache

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from torch.nn.functional import kl_div

import ray_asr
from ray_asr.audio.decoding import SAMPLE_RATE, load_audio
from ray_asr.audio.features import compute_padded_features, get_mel_filters
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.data.clips import make_clips
from ray_asr.inference.model import InferenceModel, has_gpu_kernels
from ray_asr.inference.quantized.methods import METHODS
from ray_asr.inference.quantized.serialization import save_quantized
from ray_asr.model.decoding import decode_tokens
from ray_asr.model.devices import DTYPES
from ray_asr.model.forward import compute_logits, encode_windows
from ray_asr.runs.export_metadata import ExportMetadata
from ray_asr.runs.model_source import load_whisper
from ray_asr.text.labels import TokenSegment, make_label
from tests.support.local_runs import get_demo_manifest

# Rounding changes the argmax of nearly equal logits, and then the tokens that follow.
MAX_CER = {"fp32": 0.01, "bf16": 0.15, "fp16": 0.05}


@pytest.fixture(scope="module")
def clips():
    return make_clips(get_demo_manifest().get_split("dev")[:16])


def assert_texts_close(actual, expected, max_cer):
    cer = jiwer.cer(expected, actual)
    equal_count = sum(first == second for first, second in zip(actual, expected, strict=True))
    print(f"{equal_count} of {len(expected)} texts are equal; CER {cer:.3f}")
    assert cer < max_cer


@torch.no_grad()
def test_greedy_decoding_matches_generate(device, precision, clips):
    whisper = load_whisper("whisper-tiny")
    model, vocabulary = whisper.model.to(device, DTYPES[precision]), whisper.vocabulary
    windows = [compute_padded_features(clip.load_audio(), get_mel_filters(80)) for clip in clips]
    prefixes, token_limits = [vocabulary.build_prefix("es")] * len(clips), [40] * len(clips)
    rows = decode_tokens(
        model, (encode_windows(model, windows)[0].states, None), prefixes, token_limits
    )
    features = torch.from_numpy(np.stack([w.mel for w in windows])).to(device, model.dtype)
    generated = model.generate(features, language="es", task="transcribe", max_new_tokens=40)
    actual = [vocabulary.decode(row.tokens) for row in rows]
    assert_texts_close(actual, list(map(vocabulary.decode, generated.tolist())), MAX_CER[precision])


@cache
def evaluate_demo_corpus(device_type, precision):
    return ray_asr.evaluate("tiny", data=DEMO_CORPUS, device=device_type, precision=precision)


def test_evaluate_matches_cpu(device, precision):
    actual, expected = evaluate_demo_corpus("cuda", precision), evaluate_demo_corpus("cpu", "fp32")
    assert torch.cuda.get_device_name(device) in actual.runtime
    assert actual.cer == pytest.approx(expected.cer, abs=MAX_CER[precision])


@cache
def transcribe_files(files, device_type, precision):
    return ray_asr.transcribe(model="tiny", files=files, device=device_type, precision=precision)


@pytest.fixture(scope="module")
def recordings(speech, tmp_path_factory):
    """Clean speech, since the temperature fallback samples from each device's own generator."""
    directory = speech / "librispeech" / "test-clean"
    paths = sorted(map(str, directory.rglob("*.flac")))[:6]
    long_path = tmp_path_factory.mktemp("recordings") / "long.wav"
    soundfile.write(long_path, np.concatenate(list(map(load_audio, paths))), SAMPLE_RATE)
    return *paths[:2], long_path


def test_transcribe_matches_cpu_on_short_and_long_audio(precision, recordings):
    actual = transcribe_files(recordings, "cuda", precision)
    expected = transcribe_files(recordings, "cpu", "fp32")
    assert [item.language for item in actual] == ["en"] * len(recordings)
    assert actual[-1].segments[-1].end_sec > 30
    texts = ([item.text for item in side] for side in (actual, expected))
    assert_texts_close(*texts, MAX_CER[precision])


@torch.no_grad()
def compute_reference_log_probs(whisper, clips):
    model, vocabulary = whisper.model, whisper.vocabulary
    windows = [compute_padded_features(clip.load_audio(), get_mel_filters(80)) for clip in clips]
    references = vocabulary.encode([clip.text for clip in clips])
    labels = [make_label(vocabulary, "es", "transcribe", [TokenSegment(r)]) for r in references]
    return compute_logits(model, encode_windows(model, windows), labels)[0].log_softmax(-1).cpu()


@pytest.mark.parametrize("method", list(filter(has_gpu_kernels, METHODS)))
def test_quantized_model_is_as_accurate_as_on_cpu(device, clips, method, tmp_path):
    """Quantized activations amplify rounding, so the two devices' texts can differ."""
    if method == "bnb-int8" and torch.cuda.get_device_capability(device) < (7, 5):
        pytest.skip("LLM.int8 needs compute capability 7.5")
    whisper, clips = load_whisper("whisper-tiny"), clips[:3]
    save_quantized(whisper, method, tmp_path, clips)
    ExportMetadata(method, "es").write(tmp_path)
    on_gpu, on_cpu = (InferenceModel(str(tmp_path)).load(kind) for kind in ("cuda", "cpu"))
    assert on_gpu.model.device == device
    assert on_gpu.decode_clip(clips[0].load_audio(), "es", 16).text
    expected = compute_reference_log_probs(whisper, clips)
    gpu_divergence, cpu_divergence = (
        kl_div(
            compute_reference_log_probs(item.whisper, clips),
            expected,
            reduction="batchmean",
            log_target=True,
        )
        for item in (on_gpu, on_cpu)
    )
    print(f"KL divergence from fp32: GPU {gpu_divergence:.4f}, CPU {cpu_divergence:.4f}")
    assert gpu_divergence < 1.5 * cpu_divergence + 0.01
