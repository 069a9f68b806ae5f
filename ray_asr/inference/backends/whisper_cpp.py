"""GGML models, run by whisper.cpp through pywhispercpp."""

import atexit
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import _pywhispercpp as bindings
import numpy as np
from pywhispercpp.model import Model

from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.common.errors import UserError
from ray_asr.inference.transcriber import (
    DecodeOptions,
    Hypothesis,
    TokenTimes,
    Transcriber,
    WindowRequest,
    format_cpu_name,
)
from ray_asr.text.vocabulary import Vocabulary

_ERROR_LEVEL = 4
_MIN_SAMPLES = 2 * SAMPLE_RATE  # whisper.cpp skips audio that is very short
# The number of symbol tokens that Whisper's multilingual and English-only models suppress.
_MULTILINGUAL_SYMBOL_COUNT, _ENGLISH_SYMBOL_COUNT = 82, 84

# A model that fails to load is reported only in the log, and crashes the process when it is used.
_errors: list[str] = []


def _collect_error(level: int, line: str) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(line.strip())


bindings.whisper_log_set(_collect_error)
atexit.register(bindings.whisper_log_set, None)  # or it is freed after interpreter shutdown


def _suppresses_all_symbols(directory: Path) -> bool:
    """`suppress_nst` is all or nothing, and `suppress_regex` scans the vocabulary at each token."""
    config = json.loads((directory / "generation_config.json").read_bytes())
    count = sum(token < config["eos_token_id"] for token in config.get("suppress_tokens") or ())
    is_multilingual = bool(config.get("lang_to_id"))
    return count >= (_MULTILINGUAL_SYMBOL_COUNT if is_multilingual else _ENGLISH_SYMBOL_COUNT)


class WhisperCppTranscriber(Transcriber):
    def __init__(self, file: Path, task: str, threads: int) -> None:
        if not file.is_file():  # pywhispercpp would treat the path as a model name to download
            raise UserError(f"{file} is missing. Export the model again.")
        _errors.clear()
        self._model = Model(
            str(file),
            context_params={"use_gpu": False},
            n_threads=threads,
            translate=task == "translate",
            print_progress=False,
            suppress_nst=_suppresses_all_symbols(file.parent),
            n_max_text_ctx=0,
            greedy={"best_of": 1},
        )
        if _errors:
            raise UserError(f"whisper.cpp can't load {file} ({_errors[0]}). Export it again.")
        self.task, self._threads, self.vocabulary = task, threads, Vocabulary.load(file.parent)
        self.runtime = f"whisper.cpp, {format_cpu_name(threads)}"

    def get_batch_size(self, beam_size: int = 1) -> int:
        return 1

    def encode_audios(self, audios: Sequence[np.ndarray], trim: bool = False) -> list[Any]:
        """whisper.cpp encodes at each call, so an encoded window is its audio."""
        return [
            np.pad(audio[:WINDOW_SAMPLES], (0, max(_MIN_SAMPLES - len(audio), 0)))
            for audio in audios
        ]

    def detect_languages(self, encoded: Sequence[Any]) -> list[str]:
        detect = self._model.auto_detect_language
        return [detect(audio, n_threads=self._threads)[0][0] for audio in encoded]

    def _decode_window(self, request: WindowRequest, options: DecodeOptions) -> Hypothesis:
        if options.beam_size > 1 or options.prompt:
            raise UserError(
                "A ggml export is decoded greedily and without a prompt here. Pass the model that "
                "it was exported from, or use whisper.cpp's own command."
            )
        segments = self._model.transcribe(
            request.encoded,
            language=request.language,
            no_timestamps=not options.timestamps,
            token_timestamps=options.word_timestamps,
            max_tokens=0 if options.timestamps else request.token_limit,
            temperature=options.temperature,
            temperature_inc=0.0,
            no_speech_thold=1.0,
        )
        vocabulary, context = self.vocabulary, self._model._ctx  # type: ignore[attr-defined]
        scored, texts, has_ended = list[tuple[Any, Any]](), [], True
        for index, segment in enumerate(segments):
            count = bindings.whisper_full_n_tokens(context, index)
            data = [bindings.whisper_full_get_token_data(context, index, i) for i in range(count)]
            has_ended = options.timestamps or not data or data[-1].id == vocabulary.end_token
            texts += (text := [token for token in data if token.id < vocabulary.end_token])
            scored += [(token.id, token.plog) for token in text]
            if options.timestamps:
                start, end = (
                    vocabulary.encode_timestamp(t / 100) for t in (segment.t0, segment.t1)
                )
                scored.insert(len(scored) - len(text), (start, 0.0))
                scored.append((end, 0.0))
        tokens, log_probabilities = ([pair[i] for pair in scored] for i in range(2))
        rows = [(token.t0 / 100, token.t1 / 100, token.p) for token in texts]
        times = TokenTimes(*zip(*rows, strict=True)) if options.word_timestamps and rows else None
        content = vocabulary.decode(tokens)
        return Hypothesis(content, not has_ended, tokens, log_probabilities, token_times=times)

    def decode_windows(
        self, requests: Sequence[WindowRequest], options: DecodeOptions
    ) -> list[Hypothesis]:
        return [self._decode_window(request, options) for request in requests]
