"""PyTorch models, quantized or not."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ray_asr.audio import features
from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.audio.features import WINDOW_FRAMES
from ray_asr.common.memory import get_memory_limit
from ray_asr.data.calibration import load_bundled_calibration_windows
from ray_asr.inference.transcriber import (
    CPU_BATCH_SIZE,
    DecodeOptions,
    Hypothesis,
    TokenTimes,
    Transcriber,
    WindowRequest,
)
from ray_asr.model.bucketed_attention import (
    BiasedStates,
    append_padding_states,
    can_absorb_projections,
)
from ray_asr.model.decoding import SearchOptions, compute_first_logits, decode_tokens
from ray_asr.model.devices import get_device_name
from ray_asr.model.forward import encode_windows
from ray_asr.model.padding_cache import PaddingKVCache
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.model.token_alignment import align_tokens
from ray_asr.text.vocabulary import MAX_TOKENS, Vocabulary

_MAX_GPU_BATCH_SIZE = 256
# The frames per call of the encoder. On a CPU, activations must stay in the cache.
_ENCODER_FRAMES = {"cpu": WINDOW_FRAMES, "cuda": 8 * WINDOW_FRAMES}


@dataclass(frozen=True)
class EncodedWindow:
    states: Tensor  # [positions, d_model]
    bias: Tensor | None = None  # [positions], for a trimmed window
    frame_count: int = WINDOW_FRAMES  # of the audio


def stack_windows(windows: Sequence[EncodedWindow]) -> BiasedStates:
    states = pad_sequence([window.states for window in windows], batch_first=True)
    if all(window.bias is None for window in windows):
        return states, None
    zeros = torch.zeros(WINDOW_FRAMES, device=states.device)
    biases = [zeros if window.bias is None else window.bias for window in windows]
    return states, pad_sequence(biases, True, -torch.inf).to(states.dtype)


class TorchTranscriber(Transcriber):
    memory_fraction = 0.25  # of the device, for the caches of one batch

    def __init__(self, model: Any, vocabulary: Vocabulary, task: str, precision: str) -> None:
        self.model, self.vocabulary, self.task = model, vocabulary, task
        weight = model.model.decoder.layer_norm.weight
        self.device, self.dtype = weight.device, weight.dtype
        self.runtime = f"PyTorch, {precision}, {get_device_name(self.device)}"
        self._filters = features.get_mel_filters(model.config.num_mel_bins)

    def get_batch_size(self, beam_size: int = 1) -> int:
        """From the total memory rather than the free memory, so that scores are reproducible."""
        config, attention = self.model.config, self.model.model.decoder.layers[0].encoder_attn
        cached_rows = beam_size * MAX_TOKENS * (1 + (beam_size > 1))  # reordering beams copies
        cached_rows += 0 if can_absorb_projections(attention) else WINDOW_FRAMES
        row_count = 2 * config.decoder_layers * cached_rows + 3 * WINDOW_FRAMES
        if self.device.type == "cuda":
            total_bytes = torch.cuda.get_device_properties(self.device).total_memory
            total_bytes = int(total_bytes * torch.cuda.get_per_process_memory_fraction(self.device))
            max_size = _MAX_GPU_BATCH_SIZE
        else:
            total_bytes, max_size = get_memory_limit(), CPU_BATCH_SIZE
        window_bytes = row_count * config.d_model * self.dtype.itemsize
        return max(1, min(int(self.memory_fraction * total_bytes / window_bytes), max_size))

    @cached_property
    def _padding_cache(self) -> PaddingKVCache:
        return build_padding_cache(self.model, load_bundled_calibration_windows(self._filters))

    @torch.no_grad()
    def encode_audios(self, audios: Sequence[np.ndarray], trim: bool = False) -> list[Any]:
        compute = features.compute_trimmed_features if trim else features.compute_padded_features
        audios = [audio[:WINDOW_SAMPLES] for audio in audios]
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            windows = list(executor.map(partial(compute, filters=self._filters), audios))
        groups, frame_count = [], _ENCODER_FRAMES[self.device.type]
        for index in sorted(range(len(windows)), key=lambda i: len(windows[i])):
            if (frame_count := frame_count + len(windows[index])) > _ENCODER_FRAMES[
                self.device.type
            ]:
                groups.append(list[int]())
                frame_count = len(windows[index])
            groups[-1].append(index)
        encoded = {}
        for group in groups:
            cache = self._padding_cache if len(windows[group[0]]) < WINDOW_FRAMES else None
            indices = iter(group)
            for bucket in encode_windows(self.model, [windows[i] for i in group], cache):
                states, biases = append_padding_states(bucket)
                for row, index in zip(states, indices, strict=False):
                    frame_count = len(audios[index]) * features.FRAMES_PER_SEC // SAMPLE_RATE
                    bias = None if biases is None else biases[0]
                    encoded[index] = EncodedWindow(row, bias, frame_count)
        return [encoded[index] for index in range(len(windows))]

    def detect_languages(self, encoded: Sequence[EncodedWindow]) -> list[str]:
        codes, tokens = zip(*self.vocabulary.languages.items(), strict=True)
        logits = compute_first_logits(self.model, stack_windows(encoded))
        return [codes[index] for index in logits[:, list(tokens)].argmax(1).tolist()]

    def align_text(self, window: EncodedWindow, language: str, text: Sequence[int]) -> TokenTimes:
        prefix = self.vocabulary.build_prefix(language, self.task)
        encoded, text = stack_windows([window]), text[: MAX_TOKENS - len(prefix)]
        times, probabilities = align_tokens(self.model, encoded, window.frame_count, prefix, text)
        return TokenTimes(times[:-1].tolist(), times[1:].tolist(), probabilities.tolist())

    def decode_windows(
        self, requests: Sequence[WindowRequest], options: DecodeOptions
    ) -> list[Hypothesis]:
        search = SearchOptions(
            options.timestamps, options.beam_size, options.temperature, options.stops_loops
        )
        prefixes = [self.build_prefix(request.language, options) for request in requests]
        encoded = stack_windows([request.encoded for request in requests])
        limits = [request.token_limit for request in requests]
        decoded = decode_tokens(self.model, encoded, prefixes, limits, search)
        hypotheses = []
        for request, row in zip(requests, decoded, strict=True):
            text, times = [t for t in row.tokens if t < self.vocabulary.end_token], None
            if options.word_timestamps and text:
                times = self.align_text(request.encoded, request.language, text)
            scores = row.log_probabilities, row.no_speech_probability
            hypotheses.append(
                Hypothesis(
                    self.vocabulary.decode(text), row.hit_token_limit, row.tokens, *scores, times
                )
            )
        return hypotheses
