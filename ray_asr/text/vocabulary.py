"""A model's vocabulary, loaded without torch so that data workers and `inspect` start fast."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ray_asr.common.errors import UserError

MAX_TOKENS = 448  # the decoder's positions: prefix, text and end-of-text together
TIMESTAMP_SEC = 0.02
TIMESTAMP_COUNT = 1501


@lru_cache(maxsize=4)
def _get_tokenizer(tokenizer_json: str) -> Tokenizer:
    """Cached per process, because a data worker receives a new Vocabulary with each task."""
    # Omit the added tokens: "<|endoftext|>" or "<|1.00|>" in a transcript is plain text.
    config = json.loads(tokenizer_json) | {"added_tokens": [], "post_processor": None}
    return Tokenizer.from_str(json.dumps(config | {"padding": None, "truncation": None}))


@lru_cache(maxsize=1)
def _decode_tokens(tokenizer_json: str, count: int) -> tuple[str, ...]:
    return tuple(_get_tokenizer(tokenizer_json).decode_batch([[token] for token in range(count)]))


@dataclass(frozen=True)
class Vocabulary:
    """Stores the tokenizer as JSON, so that it can be sent to workers without the model files."""

    tokenizer_json: str
    start_token: int
    end_token: int
    no_timestamps_token: int
    languages: dict[str, int]  # by Whisper's code; empty for an English-only model
    tasks: dict[str, int]

    @classmethod
    def load(cls, directory: Path) -> Vocabulary:
        generation = json.loads((directory / "generation_config.json").read_bytes())
        return cls.from_json((directory / "tokenizer.json").read_text("utf-8"), generation)

    @classmethod
    def from_json(cls, tokenizer_json: str, generation: dict[str, Any]) -> Vocabulary:
        if "no_timestamps_token_id" not in generation:
            raise UserError(
                "The model's generation_config.json does not list Whisper's special tokens. "
                "Replace it with the base model's."
            )
        language_tokens = generation.get("lang_to_id") or {}
        return cls(
            tokenizer_json=tokenizer_json,
            start_token=generation["decoder_start_token_id"],
            end_token=generation["eos_token_id"],
            no_timestamps_token=generation["no_timestamps_token_id"],
            languages={name.strip("<|>"): token for name, token in language_tokens.items()},
            tasks=generation.get("task_to_id") or {},
        )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize each text with a leading space, as in Whisper's pretraining."""
        tokenizer, prefixed = _get_tokenizer(self.tokenizer_json), [f" {text}" for text in texts]
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(prefixed)]

    def decode(self, tokens: Sequence[int]) -> str:
        text_tokens = [token for token in tokens if token < self.end_token]
        return _get_tokenizer(self.tokenizer_json).decode(text_tokens).strip()

    def decode_pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, int]]:
        """Yield (text, token count) for the shortest runs of tokens that are whole characters."""
        tokenizer, start = _get_tokenizer(self.tokenizer_json), 0
        for end in range(1, len(tokens) + 1):
            text = tokenizer.decode(tokens[start:end])
            if not text.endswith("\ufffd") or end == len(tokens):
                yield text, end - start
                start = end

    @property
    def token_texts(self) -> tuple[str, ...]:
        """The text of each token before end-of-text."""
        return _decode_tokens(self.tokenizer_json, self.end_token)

    def build_prefix(
        self, language: str, task: str = "transcribe", timestamps: bool = False
    ) -> list[int]:
        """The start-of-transcript sequence of every label and every decoding."""
        options = [self.languages[language], self.tasks[task]] if self.languages else []
        return [self.start_token, *options, *([] if timestamps else [self.no_timestamps_token])]

    def encode_timestamp(self, seconds: float) -> int:
        return self.no_timestamps_token + 1 + round(seconds / TIMESTAMP_SEC)

    def decode_timestamp(self, token: int) -> float:
        """Negative for any other token."""
        return (token - self.no_timestamps_token - 1) * TIMESTAMP_SEC

    @property
    def prompt_token(self) -> int:
        return self.no_timestamps_token - 2  # <|startofprev|>

    @property
    def no_speech_token(self) -> int:
        return self.no_timestamps_token - 1

    @cached_property
    def space_token(self) -> int:
        return self.encode([""])[0][0]

    @property
    def max_text_tokens(self) -> int:
        """The longest text whose label, with its prefix and end-of-text, fits the decoder."""
        return MAX_TOKENS - (4 if self.languages else 2) - 1
