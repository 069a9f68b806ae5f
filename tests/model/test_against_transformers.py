"""Features, the forward pass and greedy decoding match transformers."""

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor

from ray_asr.audio.decoding import load_audio
from ray_asr.audio.features import (
    compute_log_mel,
    compute_padded_features,
    compute_trimmed_features,
    get_mel_filters,
)
from ray_asr.model.decoding import SearchOptions, decode_tokens
from ray_asr.model.forward import compute_logits, compute_loss_sum, encode_windows
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.runs.model_source import load_whisper
from ray_asr.text.labels import TokenSegment, make_label
from tests.support.local_runs import get_demo_calibration_windows, get_demo_manifest


@pytest.fixture(scope="module")
def whisper(whisper_tiny):
    return load_whisper(whisper_tiny)


@pytest.fixture(scope="module")
def clips():
    rows = get_demo_manifest().get_split("dev").slice(0, 3).to_pylist()
    return [(load_audio(row["path"]), row["text"]) for row in rows]


def make_text_label(vocabulary, text):
    return make_label(vocabulary, "es", "transcribe", [TokenSegment(vocabulary.encode([text])[0])])


@pytest.mark.parametrize("n_mels", [80, 128])
@pytest.mark.parametrize("sample_count", [1, 40_001, 479_900, 480_000])
def test_log_mel_matches_feature_extractor(clips, n_mels, sample_count):
    audio = np.resize(clips[0][0][4000:], sample_count)
    expected = WhisperFeatureExtractor(feature_size=n_mels)(audio, sampling_rate=16000)
    actual = compute_log_mel(audio, get_mel_filters(n_mels))
    np.testing.assert_allclose(actual, expected["input_features"][0], atol=2e-4)


# Short labels use absorbed cross-attention; long ones project keys and values.
@pytest.mark.parametrize("repeat_count", [1, 6])
@pytest.mark.slow
def test_loss_and_gradients_match_transformers(whisper, clips, repeat_count):
    model = whisper.model.requires_grad_(False)
    parameters = [*model.model.decoder.parameters(), *model.model.encoder.layers[-1].parameters()]
    for parameter in parameters:
        parameter.requires_grad_(True)
    features = compute_padded_features(clips[0][0], get_mel_filters(80))
    label = make_text_label(whisper.vocabulary, " ".join([clips[0][1]] * repeat_count))

    actual = (
        compute_loss_sum(model, encode_windows(model, [features]), [label]) / label.target_count
    )
    expected = model(
        torch.from_numpy(features.mel)[None],
        decoder_input_ids=torch.tensor([label.inputs]),
        labels=torch.tensor([label.targets]),
    ).loss

    assert actual.item() == pytest.approx(expected.item(), abs=1e-4)
    gradients = (torch.autograd.grad(loss, parameters) for loss in (actual, expected))
    for gradient, reference in zip(*gradients, strict=True):
        assert (gradient - reference).norm() <= 1e-3 * reference.norm() + 1e-6


@torch.no_grad()
@pytest.mark.slow
def test_greedy_decoding_matches_generate(whisper, clips):
    features = [compute_padded_features(audio, get_mel_filters(80)) for audio, _ in clips]
    states = encode_windows(whisper.model, features)[0].states
    prefixes = [whisper.vocabulary.build_prefix("es")] * 3
    actual = decode_tokens(whisper.model, (states, None), prefixes)

    mel = torch.from_numpy(np.stack([window.mel for window in features]))
    expected = whisper.model.generate(mel, language="es", task="transcribe").tolist()

    end_token = whisper.vocabulary.end_token
    assert [row.tokens for row in actual] == [
        [t for t in row if t != end_token] for row in expected
    ]
    truncated = decode_tokens(whisper.model, (states, None), prefixes, [2, 400, 3])
    assert [row.hit_token_limit for row in truncated] == [True, False, True]
    assert truncated[1].tokens == actual[1].tokens


@pytest.mark.slow
@pytest.mark.parametrize(("timestamps", "beam_size"), [(True, 1), (False, 4)])
@torch.no_grad()
def test_timestamps_and_beams_match_generate(whisper, clips, timestamps, beam_size):
    features = [compute_padded_features(audio, get_mel_filters(80)) for audio, _ in clips]
    encoded = encode_windows(whisper.model, features)[0].states, None
    prefixes = [whisper.vocabulary.build_prefix("es", timestamps=timestamps)] * 3
    actual = decode_tokens(
        whisper.model, encoded, prefixes, (), SearchOptions(timestamps, beam_size)
    )
    expected = whisper.model.generate(
        torch.from_numpy(np.stack([window.mel for window in features])),
        language="es",
        task="transcribe",
        num_beams=beam_size,
        return_timestamps=timestamps,
        force_unique_generate_call=True,
    )
    special = range(whisper.vocabulary.end_token, whisper.vocabulary.encode_timestamp(0))
    expected = [[token for token in row if token not in special] for row in expected.tolist()]
    # transformers moves a finished beam out of the search, so a close second can win there.
    assert sum(row.tokens == tokens for row, tokens in zip(actual, expected, strict=True)) >= (
        3 if beam_size == 1 else 2
    )


@torch.no_grad()
def test_loss_is_independent_of_batch_composition(whisper, clips):
    audios = [clips[0][0], clips[0][0], np.concatenate([audio for audio, _ in clips])]
    features = [compute_trimmed_features(audio, get_mel_filters(80)) for audio in audios]
    labels = [
        make_text_label(whisper.vocabulary, text) for text in ["Sí.", clips[0][1], clips[1][1] * 5]
    ]
    model = whisper.model
    padding_cache = build_padding_cache(model, get_demo_calibration_windows()[:1])
    unbatched_losses = [
        compute_loss_sum(model, encode_windows(model, [window], padding_cache), [label]).item()
        for window, label in zip(features, labels, strict=True)
    ]
    batched_loss = compute_loss_sum(
        model, encode_windows(model, features, padding_cache), labels
    ).item()
    assert batched_loss == pytest.approx(sum(unbatched_losses), rel=1e-4)


@torch.no_grad()
@pytest.mark.slow
def test_padding_cache_restores_end_of_text_probabilities_of_trimmed_windows(whisper, clips):
    labels = [make_text_label(whisper.vocabulary, text) for _, text in clips]
    model, filters = whisper.model, get_mel_filters(80)

    def compute_end_log_probs(features, padding_cache=None):
        logits, targets = compute_logits(
            model, encode_windows(model, features, padding_cache), labels
        )
        return logits[targets == whisper.vocabulary.end_token].log_softmax(-1)

    trimmed = [compute_trimmed_features(audio, filters) for audio, _ in clips]
    padded = compute_end_log_probs([compute_padded_features(audio, filters) for audio, _ in clips])
    kl_with_cache, kl_without_cache = (
        (padded.exp() * (padded - compute_end_log_probs(trimmed, padding_cache))).sum(-1).mean()
        for padding_cache in (build_padding_cache(model, get_demo_calibration_windows()), None)
    )

    assert all(len(window) < 300 for window in trimmed)
    assert kl_with_cache < 0.1
    assert kl_with_cache < kl_without_cache / 5
