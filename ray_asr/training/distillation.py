"""A fixed set of short windows with the starting model's outputs, a few of which join each step.

The outputs are computed once and stored with the run, so training holds no second model.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
import torch

from ray_asr.audio import features
from ray_asr.audio.features import MIN_FRAMES, WINDOW_FRAMES, WindowFeatures
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.distillation_audio import Excerpt, sample_excerpts
from ray_asr.data.packing import PackingConfig, Window
from ray_asr.model.decoding import decode_tokens
from ray_asr.model.devices import Precision, autocast
from ray_asr.model.forward import compute_logits, encode_windows
from ray_asr.model.loss import TrainingLoss
from ray_asr.model.padding_calibration import build_padding_cache
from ray_asr.model.tensors import Tensors
from ray_asr.runs.checkpoint import Checkpoint, CorruptCheckpointError
from ray_asr.text.labels import IGNORE_INDEX, Label
from ray_asr.training.job import TrainingJob

_PART = "windows"
_STEP_SEC_PER_WINDOW = 30
_WINDOW_COUNT_RANGE = 30, 1024
_USES_PER_WINDOW = 2
_MAX_TRANSCRIPTS, _MAX_TRANSCRIPT_TOKENS = 64, 16
# Added to the right language's logit on the corpus's excerpts, so that drift does not lower it.
_LANGUAGE_BONUS = 0.5
_BATCH_FRAMES = 4 * WINDOW_FRAMES


def _make_labels(model: Any, excerpts: Sequence[Excerpt], packing: PackingConfig) -> list[Label]:
    """The start token, followed by the model's own transcript if the labels lack a style."""
    vocabulary, first_target = packing.vocabulary, IGNORE_INDEX if packing.learns_language else 0
    labels = [Label([vocabulary.start_token], [first_target])] * len(excerpts)
    indices = [
        i for i, excerpt in enumerate(excerpts) if excerpt.language in packing.missing_styles
    ]
    for batch in batched(indices[:_MAX_TRANSCRIPTS], _BATCH_FRAMES // WINDOW_FRAMES, strict=False):
        padded = [
            features.compute_padded_features(excerpts[i].audio, packing.filters) for i in batch
        ]
        prefixes = [vocabulary.build_prefix(excerpts[i].language, packing.task) for i in batch]
        limits = [_MAX_TRANSCRIPT_TOKENS] * len(batch)
        states = encode_windows(model, padded)[0].states
        decoded = decode_tokens(model, (states, None), prefixes, limits)
        for index, prefix, row in zip(batch, prefixes, decoded, strict=True):
            targets = [first_target] + [IGNORE_INDEX] * (len(prefix) - 2)
            labels[index] = Label(prefix + row.tokens, targets + [0] * (len(row.tokens) + 1))
    return labels


@torch.no_grad()
def _compute_tensors(job: TrainingJob, model: Any, loss: TrainingLoss, count: int) -> Tensors:
    packing, tokens = job.packing, job.packing.vocabulary.languages
    # Whisper's tokens start with the most common languages, and a short run uses only a few.
    languages = sorted(tokens, key=tokens.__getitem__)
    excerpts = sample_excerpts(job.clips, count, job.settings.seed, languages)
    labels = _make_labels(model, excerpts, packing)
    pairs = [pair for pair in zip(excerpts, labels, strict=True) if pair[1].target_count]
    cache = build_padding_cache(model, load_calibration_windows(job.clips, packing.filters, 1))
    tensors: Tensors = {}
    for batch in batched(pairs, _BATCH_FRAMES // MIN_FRAMES, strict=False):
        windows = [features.compute_trimmed_features(e.audio, packing.filters) for e, _ in batch]
        labels = [label for _, label in batch]
        logits, _ = compute_logits(model, encode_windows(model, windows, cache), labels)
        rows = loss.compute_class_logits(logits).cpu().split([x.target_count for x in labels])
        for (excerpt, label), window, teacher_logits in zip(batch, windows, rows, strict=True):
            if excerpt.language in tokens and not packing.learns_language:
                teacher_logits[0, loss.get_class_index(tokens[excerpt.language])] += _LANGUAGE_BONUS
            index = len(tensors) // 3
            tensors[f"{index}/mel"] = torch.from_numpy(window.mel).half()
            tensors[f"{index}/label"] = torch.tensor([label.inputs, label.targets])
            tensors[f"{index}/logits"] = teacher_logits.clone()
    return tensors


def _parse_window(tensors: Tensors, index: int) -> Window:
    mel = WindowFeatures(tensors[f"{index}/mel"].float().numpy(), MIN_FRAMES)
    inputs, targets = tensors[f"{index}/label"].tolist()
    label = Label(inputs, targets, teacher_logits=tensors[f"{index}/logits"].numpy().copy())
    return Window(mel, label, paths=[], audio_sec=0.0)


def _pad_window(window: Window) -> Window:
    """The last mel frame of a trimmed window is padding."""
    mel = window.features.mel
    mel = np.pad(mel, ((0, 0), (0, 2 * WINDOW_FRAMES - mel.shape[1])), "edge")
    return replace(window, features=WindowFeatures(mel, WINDOW_FRAMES))


@dataclass(frozen=True)
class DistillationSet:
    windows: Sequence[Window]
    windows_per_step: int
    padded: bool = False
    rank: int = 0
    world_size: int = 1

    @classmethod
    def load(
        cls, job: TrainingJob, model: Any, loss: TrainingLoss, precision: Precision, rank: int
    ) -> DistillationSet:
        """Read the run's set, or compute it with `model` if the run is new or has lost it."""
        packing, tensors = job.packing, None
        if packing.learns_language and not packing.missing_styles:
            return cls([], 0)
        per_step = max(round(job.step_sec / _STEP_SEC_PER_WINDOW), 1)
        with suppress(CorruptCheckpointError):
            tensors = Checkpoint.open(job.run.distillation).load_tensors(_PART)
        if tensors is None:
            use_count = per_step * (job.hyperparameters.max_steps - job.provenance.first_step)
            count = int(np.clip(use_count // _USES_PER_WINDOW, *_WINDOW_COUNT_RANGE))
            with autocast(model.device, precision):
                tensors = _compute_tensors(job, model, loss, count)
            if rank == 0:
                Checkpoint.write(job.run.distillation, {_PART: tensors}, {})
        windows = [_parse_window(tensors, index) for index in range(len(tensors) // 3)]
        return cls(windows, per_step if windows else 0, packing.padded, rank, job.settings.trainers)

    def get_windows(self, cursor: int) -> list[Window]:
        """This rank's shard of the windows that join the batch at `cursor`."""
        start = cursor * self.windows_per_step
        indices = range(start + self.rank, start + self.windows_per_step, self.world_size)
        windows = [self.windows[index % len(self.windows)] for index in indices]
        return [_pad_window(window) for window in windows] if self.padded else windows
