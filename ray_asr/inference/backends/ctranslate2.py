"""CTranslate2 models, as faster-whisper runs them."""

import ctypes
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.audio.features import FRAMES_PER_SEC, compute_log_mel, get_mel_filters
from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.inference.transcriber import (
    DecodeOptions,
    Hypothesis,
    TokenTimes,
    Transcriber,
    WindowRequest,
    format_cpu_name,
)
from ray_asr.text.vocabulary import MAX_TOKENS, Vocabulary

_BATCH_ROWS = 8  # each row caches cross-attention keys and values: 0.3 GB on whisper-medium
_SAMPLING_TOP_K = 50
_CUBLAS = "libcublas.so.12"


def _load_cublas() -> bool:
    """CTranslate2 loads cuBLAS 12 at its first product, and torch's default build ships 13."""
    paths = [_CUBLAS]
    with suppress(PackageNotFoundError):
        paths += [
            str(distribution("nvidia-cublas-cu12").locate_file(f"nvidia/cublas/lib/{_CUBLAS}"))
        ]
    for path in paths:
        with suppress(OSError):
            return bool(ctypes.CDLL(path, ctypes.RTLD_GLOBAL))
    return False


def _resolve_device(device: str) -> str:
    if device == "cpu":
        return device
    if not ctranslate2.get_cuda_device_count():
        if device == "cuda":
            raise UserError("CTranslate2 finds no GPU on this machine. Pass --device cpu.")
        return "cpu"
    if _load_cublas():
        return "cuda"
    message = f"CTranslate2 needs {_CUBLAS} to use the GPU. Run: pip install nvidia-cublas-cu12"
    if device == "cuda":
        raise UserError(message)
    log_warning(f"Decoding on the CPU. {message}")
    return "cpu"


def _stack_states(encoded: Sequence[tuple[np.ndarray, int]]) -> Any:
    return ctranslate2.StorageView.from_array(np.stack([states for states, _ in encoded]))


class CTranslate2Transcriber(Transcriber):
    """An encoded window is (states, mel frame count of the audio)."""

    def __init__(self, directory: Path, task: str, device: str, threads: int) -> None:
        # Suppress the warning that the compute type is not the saved type: `runtime` reports it.
        ctranslate2.set_log_level(logging.ERROR)
        ctranslate2.set_random_seed(0)
        self.vocabulary, self.task = Vocabulary.load(directory), task
        device = _resolve_device(device)
        try:
            self._model = ctranslate2.models.Whisper(str(directory), device, intra_threads=threads)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"faster-whisper can't load {directory} ({error}).") from error
        device_name = format_cpu_name(threads) if device == "cpu" else "GPU"
        self.runtime = f"faster-whisper, {self._model.compute_type}, {device_name}"

    def get_batch_size(self, beam_size: int = 1) -> int:
        return max(_BATCH_ROWS // beam_size, 1)

    def encode_audios(self, audios: Sequence[np.ndarray], trim: bool = False) -> list[Any]:
        filters, encoded = get_mel_filters(self._model.n_mels), []
        for audio in (audio[:WINDOW_SAMPLES] for audio in audios):
            mel = ctranslate2.StorageView.from_array(compute_log_mel(audio, filters)[None])
            states = self._model.encode(mel, to_cpu=True).to(ctranslate2.DataType.float32)
            encoded.append((np.array(states)[0], 2 * len(audio) * FRAMES_PER_SEC // SAMPLE_RATE))
        return encoded

    def detect_languages(self, encoded: Sequence[Any]) -> list[str]:
        return [
            row[0][0].strip("<|>") for row in self._model.detect_language(_stack_states(encoded))
        ]

    def _align_text(self, request: WindowRequest, text: list[int]) -> TokenTimes:
        prefix = self.vocabulary.build_prefix(request.language, self.task, timestamps=True)
        frame_count = max(request.encoded[1], 2)
        (result,) = self._model.align(_stack_states([request.encoded]), prefix, [text], frame_count)
        starts = dict(reversed(result.alignments))
        times = [starts.get(i, frame_count // 2) / FRAMES_PER_SEC for i in range(len(text) + 1)]
        return TokenTimes(times[:-1], times[1:], result.text_token_probs)

    def decode_windows(
        self, requests: Sequence[WindowRequest], options: DecodeOptions
    ) -> list[Hypothesis]:
        prefixes = [self.build_prefix(request.language, options) for request in requests]
        prefix_length = len(prefixes[0])
        max_count = min(max(x.token_limit for x in requests), MAX_TOKENS - prefix_length)
        results = self._model.generate(
            _stack_states([request.encoded for request in requests]),
            prefixes,
            beam_size=1 if options.temperature else options.beam_size,
            # CTranslate2 generates min(max_length / 2, max_length - prefix_length + 1) tokens.
            max_length=max(2 * max_count, max_count + prefix_length - 1),
            return_scores=True,
            return_no_speech_prob=True,
            sampling_topk=_SAMPLING_TOP_K if options.temperature else 1,
            sampling_temperature=options.temperature or 1,
        )
        hypotheses = []
        for request, result in zip(requests, results, strict=True):
            limit = min(request.token_limit, max_count)
            tokens = result.sequences_ids[0][:limit]
            text = [token for token in tokens if token < self.vocabulary.end_token]
            scores = result.scores[:1] * len(tokens), result.no_speech_prob
            hypothesis = Hypothesis(
                self.vocabulary.decode(text), len(tokens) >= limit, tokens, *scores
            )
            if options.word_timestamps and text:
                hypothesis = replace(hypothesis, token_times=self._align_text(request, text))
            hypotheses.append(hypothesis)
        return hypotheses
