"""Scores and loss of clips that are evaluated repeatedly during training."""

import math
from collections.abc import Mapping, Sequence
from itertools import batched

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ray_asr.data.clips import Clip, load_clips, make_clips
from ray_asr.data.timeline import split_clip
from ray_asr.evaluation.runner import EvaluationOutput, evaluate_clips, make_batches, merge_outputs
from ray_asr.evaluation.samples import add_token_limits
from ray_asr.inference.backends.pytorch import EncodedWindow, TorchTranscriber
from ray_asr.inference.transcriber import DecodeOptions, Hypothesis, WindowRequest
from ray_asr.model.forward import EncoderOutput, compute_loss_sum
from ray_asr.model.whisper import Whisper
from ray_asr.text.labels import TokenSegment, make_label


class _CachingTranscriber(TorchTranscriber):
    """Caches up to `cache_bytes` of encoder states, and accumulates the references' loss."""

    memory_fraction = 0.1  # a trainer may share the device

    def __init__(self, whisper: Whisper, task: str, cache_bytes: int) -> None:
        super().__init__(whisper.model, whisper.vocabulary, task, str(whisper.model.dtype))
        self._cache_bytes = cache_bytes
        self._cache: dict[Clip, torch.Tensor] = {}
        self.loss_sum, self.target_count = 0.0, 0

    @torch.no_grad()
    def decode_clips(
        self, token_limits: Mapping[Clip, int], options: DecodeOptions
    ) -> tuple[dict[Clip, Hypothesis], dict[str, str]]:
        states, unreadable = self._encode_clips(list(token_limits))
        requests = [
            WindowRequest(EncodedWindow(row), clip.language, token_limits[clip])
            for clip, row in states.items()
        ]
        hypotheses = self.decode_windows(requests, options) if requests else []
        self._add_loss(states)
        return dict(zip(states, hypotheses, strict=True)), unreadable

    def add_recording_loss(self, recording: Clip) -> None:
        """The loss of a recording is that of consecutive windows of its segments."""
        counts = list(map(len, self.vocabulary.encode([s.text for s in recording.segments])))
        windows = split_clip(recording, counts, self.vocabulary.max_text_tokens)
        for batch in batched(windows, self.get_batch_size(), strict=False):
            self._add_loss(self._encode_clips(batch)[0])

    @torch.no_grad()
    def _add_loss(self, states: dict[Clip, torch.Tensor]) -> None:
        if not states:
            return
        vocabulary = self.vocabulary
        labels = [
            make_label(
                vocabulary,
                clip.language,
                self.task,
                [TokenSegment(tokens[: vocabulary.max_text_tokens])],
            )
            for clip, tokens in zip(
                states, vocabulary.encode([c.text for c in states]), strict=True
            )
        ]
        encoded = [EncoderOutput(torch.stack(list(states.values())))]
        self.loss_sum += compute_loss_sum(self.model, encoded, labels).item()
        self.target_count += sum(label.target_count for label in labels)

    def _encode_clips(
        self, clips: Sequence[Clip]
    ) -> tuple[dict[Clip, torch.Tensor], dict[str, str]]:
        audios, unreadable = load_clips([clip for clip in clips if clip not in self._cache])
        windows = self.encode_audios(list(audios.values()))
        encoded = {clip: window.states for clip, window in zip(audios, windows, strict=True)}
        available = self._add_to_cache(encoded) | self._cache
        readable = (clip for clip in clips if clip in available)
        return {clip: available[clip].to(self.device, self.dtype) for clip in readable}, unreadable

    def _add_to_cache(self, states: dict[Clip, torch.Tensor]) -> dict[Clip, torch.Tensor]:
        """Returns the states that do not fit, rounded like the others so that scores agree."""
        if not self._cache_bytes:
            return states
        uncached = {}
        for clip, state in states.items():
            state = state.half() if state.dtype == torch.float32 else state
            if (len(self._cache) + 1) * state.nbytes <= self._cache_bytes:
                self._cache[clip] = state.cpu()
            else:
                uncached[clip] = state
        return uncached


class ValidationSet:
    """Computes on the model's device and in its dtype. `cache_bytes` needs a frozen encoder."""

    def __init__(
        self,
        whisper: Whisper,
        clips: pa.Table,
        task: str = "transcribe",
        normalizer: str = "default",
        cache_bytes: int = 0,
    ) -> None:
        self.whisper, self._clips, self._normalizer = whisper, clips, normalizer
        self._transcriber = _CachingTranscriber(whisper, task, cache_bytes)
        table = add_token_limits(clips, whisper.vocabulary)
        parts = [table, table.slice(0, 0)]
        if "weight" in table.column_names:
            parts = [table.filter(pc.field("weight") > 0), table.filter(pc.field("weight") == 0)]
        self._batches, self._monitored_batches = (
            make_batches(part, self._transcriber.get_batch_size(), "token_count") for part in parts
        )

    def evaluate(self) -> tuple[EvaluationOutput, float]:
        """The scored clips, and the mean loss over the tokens of those that are ranked."""
        transcriber = self._transcriber
        transcriber.loss_sum, transcriber.target_count = 0.0, 0
        outputs = [evaluate_clips(transcriber, batch, self._normalizer) for batch in self._batches]
        for clip in (clip for batch in self._batches for clip in make_clips(batch) if clip.is_long):
            transcriber.add_recording_loss(clip)
        loss = transcriber.loss_sum / (transcriber.target_count or math.nan)
        for batch in self._monitored_batches:
            outputs.append(evaluate_clips(transcriber, batch, self._normalizer))
        return merge_outputs(outputs, self._clips), loss
