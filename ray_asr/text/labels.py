"""Decoder inputs and targets for training windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ray_asr.text.style import NO_STYLE, Style
from ray_asr.text.vocabulary import MAX_TOKENS, Vocabulary

IGNORE_INDEX = -100
_MAX_PHRASE_TOKENS = 8
_MAX_REPEATED_TOKENS = 32
_RECOVERABLE_REPEATS = 3
_MAX_INITIAL_TIMESTAMP_SEC = 1.0  # the limit that Whisper's decoders enforce


@dataclass(frozen=True)
class TokenSegment:
    """One clip's text tokens, with its start and end time in the window."""

    tokens: Sequence[int]
    start_sec: float = 0.0
    end_sec: float = 0.0


@dataclass(frozen=True)
class Label:
    inputs: list[int]
    targets: list[int]  # the token after each input, or IGNORE_INDEX
    missing_style: Style = NO_STYLE  # the loss ignores the tokens that have it
    # For distillation: [target_count, token classes]. `targets` then only selects the positions.
    teacher_logits: np.ndarray | None = None

    @property
    def loss_targets(self) -> list[int]:
        return [target for target in self.targets if target != IGNORE_INDEX]

    @property
    def target_count(self) -> int:
        return len(self.targets) - self.targets.count(IGNORE_INDEX)


def make_label(
    vocabulary: Vocabulary,
    language: str,
    task: str,
    segments: Sequence[TokenSegment],
    timestamps: bool = False,
    truncated_start_sec: float | None = None,
    learns_language: bool = True,
) -> Label:
    """`truncated_start_sec` is the start time of a segment that the end of the window truncates.

    Such a segment gets only a start timestamp, where a long-form decoder starts its next window.
    """
    prefix = vocabulary.build_prefix(language, task, timestamps)
    body: list[int] = []
    for segment in segments:
        start = segment.start_sec if body else min(segment.start_sec, _MAX_INITIAL_TIMESTAMP_SEC)
        if timestamps:
            body += [vocabulary.encode_timestamp(start), *segment.tokens]
            body.append(vocabulary.encode_timestamp(segment.end_sec))
        else:
            body += segment.tokens
    if body[:1] == [vocabulary.space_token]:
        del body[0]  # decoders suppress a bare space as the first token
    if truncated_start_sec is not None:
        body.append(vocabulary.encode_timestamp(truncated_start_sec))
    # The language is predictable from the audio, so it is a target; task and timestamp mode aren't.
    targets = prefix[1:2] if vocabulary.languages and learns_language else []
    targets += [IGNORE_INDEX] * (len(prefix) - 1 - len(targets))
    return Label(inputs=[*prefix, *body], targets=[*targets, *body, vocabulary.end_token])


def make_no_speech_label(vocabulary: Vocabulary, language: str, task: str) -> Label:
    """The no-speech token, and an empty text for a decoder that is given the language."""
    prefix = vocabulary.build_prefix(language, task)
    ignored = [IGNORE_INDEX] * (len(prefix) - 2)
    return Label(prefix, [vocabulary.no_speech_token, *ignored, vocabulary.end_token])


def add_prompt(label: Label, vocabulary: Vocabulary, previous_tokens: Sequence[int]) -> Label:
    """Prepend `previous_tokens` as a prompt, as long-form decoding does with its previous text."""
    max_length = min(MAX_TOKENS // 2, MAX_TOKENS - len(label.inputs)) - 1
    if max_length < 1 or not previous_tokens:
        return label
    prompt = [vocabulary.prompt_token, *previous_tokens[-max_length:]]
    targets = [IGNORE_INDEX] * len(prompt) + label.targets
    return replace(label, inputs=[*prompt, *label.inputs], targets=targets)


def add_repetition(label: Label, vocabulary: Vocabulary, rng: np.random.Generator) -> Label:
    """Repetition augmentation: repeat a phrase in the inputs, with targets that exit the loop.

    A decoder trained only on correct text copies any phrase that it has generated twice, up to the
    token limit. The target after the first repeats is the correct next token. After later ones it
    is end-of-text, which a decoder can predict even when it can't recognize the speech.
    """
    is_text = [token < vocabulary.end_token for token in label.inputs]
    if not any(is_text):
        return label
    end = rng.choice(np.flatnonzero(is_text)) + 1
    start, max_length = end - 1, rng.integers(1, _MAX_PHRASE_TOKENS + 1)
    while end - start < max_length and is_text[start - 1]:
        start -= 1
    phrase = label.inputs[start:end]
    repeat_count = rng.integers(4, min(_MAX_REPEATED_TOKENS // len(phrase), 10) + 1)
    if len(label.inputs) + repeat_count * len(phrase) > MAX_TOKENS:
        return label
    loop_targets: list[int] = []
    for repeat in range(repeat_count):
        target = label.targets[end - 1] if repeat < _RECOVERABLE_REPEATS else vocabulary.end_token
        loop_targets += [IGNORE_INDEX] * (len(phrase) - 1) + [target]
    inputs = label.inputs[:end] + phrase * repeat_count + label.inputs[end:]
    targets = label.targets[:end] + loop_targets + label.targets[end:]
    return replace(label, inputs=inputs, targets=targets)
