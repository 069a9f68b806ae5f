"""Measures abilities that fine-tuning can remove without raising the validation WER."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import jiwer
import torch
import xxhash

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.features import WINDOW_SEC
from ray_asr.data.clips import Clip
from ray_asr.data.packing import find_speech_bounds_sec
from ray_asr.evaluation import regression_audio
from ray_asr.evaluation.regression_audio import Utterance
from ray_asr.inference.backends.pytorch import EncodedWindow, TorchTranscriber, stack_windows
from ray_asr.inference.transcriber import DecodeOptions, WindowRequest
from ray_asr.model.decoding import compute_first_logits
from ray_asr.model.whisper import Whisper
from ray_asr.runs.regression_store import Measurement
from ray_asr.runs.validation_store import ClipResult
from ray_asr.text.languages import get_output_language
from ray_asr.text.normalization import normalize_text
from ray_asr.text.vocabulary import MAX_TOKENS

_MAX_NEW_TOKENS = MAX_TOKENS - 4
_MAX_WINDOWS = 4
_TIMESTAMP_TOLERANCE_SEC = 1.0
_WORD_INTERNAL_MARK = re.compile(r"(?<=\w)['’-](?=\w)")


def _is_mixed_case(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def _has_punctuation(text: str) -> bool:
    """Apostrophes and hyphens inside words are spelling, which unpunctuated labels have too."""
    return any(unicodedata.category(c)[0] == "P" for c in _WORD_INTERNAL_MARK.sub("", text))


def _make_measurement(
    name: str, language: str, sample: Sequence[Utterance | Clip], values: Sequence[float]
) -> Measurement:
    # The digest excludes paths, which change if the corpus is moved before a run resumes.
    lines = sorted(f"{item.language} {item.text}" for item in sample)
    digest = xxhash.xxh3_64_hexdigest("\n".join(lines).encode())
    return Measurement(name, language, round(fmean(values), 4), len(values), digest)


def measure_style(clips: Sequence[Clip], results: Sequence[ClipResult]) -> Iterator[Measurement]:
    """Case and punctuation by language, from a validation's hypotheses for all of `clips`."""
    hypotheses = {result.path: result.hypothesis for result in results}
    clips = [clip for clip in clips if clip.text and clip.path in hypotheses]
    for language in sorted({clip.language for clip in clips}):
        sample = [clip for clip in clips if clip.language == language]
        texts = [hypotheses[clip.path] for clip in sample]
        if 2 * sum(clip.text.lower() != clip.text.upper() for clip in sample) > len(sample):
            # The language's script has case.
            yield _make_measurement("case", language, sample, list(map(_is_mixed_case, texts)))
        yield _make_measurement("punctuation", language, sample, list(map(_has_punctuation, texts)))


class RegressionChecker(TorchTranscriber):
    """Decodes greedily, with no temperature fallback and with limits on tokens and windows."""

    def __init__(self, whisper: Whisper, task: str) -> None:
        super().__init__(whisper.model, whisper.vocabulary, task, str(whisper.model.dtype))

    @torch.no_grad()
    def measure_abilities(
        self, clips: Sequence[Clip], results: Sequence[ClipResult], main_language: str
    ) -> list[Measurement]:
        """`results` are the model's validation results on `clips`.

        Timestamps and long-form decoding are measured on one language only.
        """
        counts = Counter(clip.language for clip in clips if clip.text)
        # A model that always loops has no timing to measure, and is the slowest to decode.
        can_decode = not all(result.score.looped for result in results)
        languages = sorted(counts, key=lambda code: (code != main_language, -counts[code]))
        measurements = list(self._measure_synthetic_audio(languages))
        for language in languages:
            is_timed = can_decode and language == languages[0]
            measurements += self._measure_language(clips, language, is_timed)
        return [*measurements, *measure_style(clips, results)]

    def _measure_synthetic_audio(self, validated_languages: list[str]) -> Iterator[Measurement]:
        sample = regression_audio.generate_non_speech()
        logits = self._compute_first_logits(self._encode_sample(sample))
        yield _make_measurement("no_speech", "", sample, self._get_no_speech_probabilities(logits))
        sample = regression_audio.load_other_languages(validated_languages)
        if sample and self.vocabulary.languages:
            logits = self._compute_first_logits(self._encode_sample(sample))
            values = self._get_language_probabilities(logits, sample)
            yield _make_measurement("other_languages", "", sample, values)

    def _measure_language(
        self, clips: Sequence[Clip], language: str, is_timed: bool
    ) -> Iterator[Measurement]:
        if not (sample := regression_audio.sample_utterances(clips, language)):
            return
        encoded = self._encode_sample(sample)
        logits = self._compute_first_logits(encoded)
        values = [1 - value for value in self._get_no_speech_probabilities(logits)]
        yield _make_measurement("speech", language, sample, values)
        if self.vocabulary.languages:
            values = self._get_language_probabilities(logits, sample)
            yield _make_measurement("language", language, sample, values)
        if is_timed:
            is_correct = self._check_end_times(sample, encoded)
            yield _make_measurement("timestamps", language, sample, is_correct)
            recording = regression_audio.build_recording(clips, language)
            recall = self._compute_recall(recording)
            yield _make_measurement("long_form", language, [recording], [recall])

    def _encode_sample(self, sample: Sequence[Utterance]) -> list[EncodedWindow]:
        return self.encode_audios([utterance.audio for utterance in sample])

    def _compute_first_logits(self, encoded: Sequence[EncodedWindow]) -> torch.Tensor:
        return compute_first_logits(self.model, stack_windows(encoded)).cpu()

    def _get_no_speech_probabilities(self, logits: torch.Tensor) -> list[float]:
        return logits.softmax(-1)[:, self.vocabulary.no_speech_token].tolist()

    def _get_language_probabilities(
        self, logits: torch.Tensor, sample: Sequence[Utterance]
    ) -> list[float]:
        """The probability of each utterance's own language, among the language tokens."""
        tokens = self.vocabulary.languages
        rows = zip(logits[:, list(tokens.values())].softmax(-1), sample, strict=True)
        return [row[list(tokens).index(utterance.language)].item() for row, utterance in rows]

    def _compute_token_limit(self, utterance: Utterance) -> int:
        """Twice the reference's token count in one window."""
        token_count = len(self.vocabulary.encode([utterance.text])[0])
        window_fraction = min(WINDOW_SEC / utterance.duration_sec, 1)
        return min(16 + round(2 * token_count * window_fraction), _MAX_NEW_TOKENS)

    def _decode_with_timestamps(
        self, encoded: Sequence[EncodedWindow], sample: Sequence[Utterance]
    ) -> list[list[int]]:
        """Each window's text and timestamp tokens, under Whisper's timestamp rules."""
        requests = [
            WindowRequest(window, utterance.language, self._compute_token_limit(utterance))
            for window, utterance in zip(encoded, sample, strict=True)
        ]
        hypotheses = self.decode_windows(requests, DecodeOptions(timestamps=True))
        special_tokens = range(self.vocabulary.end_token, self.vocabulary.encode_timestamp(0))
        return [[t for t in x.tokens if t not in special_tokens] for x in hypotheses]

    def _check_end_times(
        self, sample: Sequence[Utterance], encoded: Sequence[EncodedWindow]
    ) -> list[bool]:
        """Whether each clip's last token is a timestamp near the end of its speech or audio."""
        decoded = self._decode_with_timestamps(encoded, sample)
        return [
            max(find_speech_bounds_sec(utterance.audio)[1] - _TIMESTAMP_TOLERANCE_SEC, 0)
            < self.vocabulary.decode_timestamp(tokens[-1])
            < utterance.duration_sec + _TIMESTAMP_TOLERANCE_SEC
            for utterance, tokens in zip(sample, decoded, strict=True)
        ]

    def _decode_long_form(self, recording: Utterance) -> str:
        """Whisper's sequential decoding. It stands for other runtimes, at a bounded cost."""
        text_tokens, offset_sec = [], 0.0
        for _ in range(_MAX_WINDOWS):
            window = recording.audio[round(offset_sec * SAMPLE_RATE) :]
            (tokens,) = self._decode_with_timestamps(self.encode_audios([window]), [recording])
            is_time = [self.vocabulary.decode_timestamp(token) >= 0 for token in tokens]
            segment_ends = [i for i in range(len(tokens) - 1) if is_time[i] and is_time[i + 1]]
            if segment_ends and is_time[-2:] != [False, True]:
                # The last segment is incomplete, so the next window starts where it does.
                tokens = tokens[: segment_ends[-1] + 1]
                offset_sec += self.vocabulary.decode_timestamp(tokens[-1])
            else:
                offset_sec += WINDOW_SEC
            text_tokens += tokens
            if offset_sec > recording.duration_sec - _TIMESTAMP_TOLERANCE_SEC:
                break
        return self.vocabulary.decode(text_tokens)

    def _compute_recall(self, recording: Utterance) -> float:
        """The fraction of the reference's characters that long-form decoding gets right."""
        language = get_output_language(recording.language, self.task)
        texts = recording.text, self._decode_long_form(recording)
        reference, hypothesis = (normalize_text(text, language) for text in texts)
        return jiwer.process_characters(reference, hypothesis).hits / max(len(reference), 1)
