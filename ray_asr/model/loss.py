"""The training loss: cross-entropy that ignores a missing style, and distillation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ray_asr.model.devices import to_device
from ray_asr.text.labels import Label
from ray_asr.text.style import STYLE_COUNT, Style, get_token_styles, list_token_variants
from ray_asr.text.vocabulary import Vocabulary

# The loss copies its logits several times. Large CPU allocations page-fault; small ones are reused.
_CPU_CHUNK_TOKENS = 32
_MASK_BIAS = -1e4
_MIN_PROBABILITY = 1e-12
# At temperature 1, a clip would constrain only the few languages that it resembles.
_TEMPERATURE = 3
_DISTILLATION_WEIGHT = 4  # of one distilled position, relative to one token of a label


def sum_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    chunk_size = _CPU_CHUNK_TOKENS if logits.is_cpu else max(len(logits), 1)
    chunks = zip(logits.split(chunk_size), targets.split(chunk_size), strict=True)
    losses = [functional.cross_entropy(x.float(), y, reduction="sum") for x, y in chunks]
    return torch.stack(losses).sum()


class TrainingLoss:
    def __init__(self, vocabulary: Vocabulary, vocab_size: int, device: torch.device) -> None:
        self._vocabulary, self._device = vocabulary, device
        self._styles = get_token_styles(vocabulary, vocab_size)
        one_hot = self._styles[: vocabulary.end_token, None] == np.arange(STYLE_COUNT)
        self._style_indicators = to_device(one_hot.astype(np.float32), device)

    @cached_property
    def _style_biases(self) -> Tensor:
        """[missing styles, vocab_size]."""
        is_masked = np.arange(STYLE_COUNT)[:, None] & self._styles & Style.PUNCTUATION > 0
        return to_device(np.float32(_MASK_BIAS) * is_masked, self._device)

    @cached_property
    def _variants(self) -> np.ndarray:
        return list_token_variants(self._vocabulary, len(self._styles))

    def ignore_missing_styles(self, logits: Tensor, labels: Sequence[Label]) -> Tensor:
        """Logits under which a label is not evidence against the case or punctuation that it lacks.

        A target's styled variants count as the target, and punctuation is masked. Other
        cased tokens are wrong words: if masked, their logits would rise unopposed.
        """
        if not any(label.missing_style for label in labels):
            return logits
        counts = [label.target_count for label in labels]
        missing = np.repeat([int(label.missing_style) for label in labels], counts)
        variants = self._variants[np.concatenate([label.loss_targets for label in labels])]
        added = self._styles[variants] & ~self._styles[variants[:, :1]]
        is_accepted = (added > 0) & (added & ~missing[:, None] == 0)
        # A period that packing added stands for any final mark.
        is_other_mark = (variants != variants[:, :1]) & (added == 0)
        is_accepted |= (
            is_other_mark
            & (self._styles[variants[:, :1]] == Style.PUNCTUATION)
            & (missing[:, None] > 0)
        )
        is_accepted[:, 0] = True
        indices = to_device(variants, self._device)
        biases = to_device(np.float32(_MASK_BIAS) * ~is_accepted, self._device)
        merged = (logits.gather(1, indices) + biases).logsumexp(-1, keepdim=True)
        masked = functional.embedding(to_device(missing, self._device), self._style_biases) + logits
        masked = masked.scatter_add_(1, indices, (_MASK_BIAS - biases).to(masked.dtype))
        return masked.scatter_(1, indices[:, :1], merged)

    def compute_class_logits(self, logits: Tensor) -> Tensor:
        """Log-probabilities of each special token, then of the text tokens of each style.

        Words are pooled, so that distillation constrains a text's style but not its wording.
        """
        bounds = [self._vocabulary.end_token, self._vocabulary.no_timestamps_token + 1]
        with torch.autocast(logits.device.type, enabled=False):
            text, special, timestamps = logits.float().softmax(-1).tensor_split(bounds, -1)
            classes = [special, text @ self._style_indicators, timestamps.sum(-1, keepdim=True)]
            return (torch.cat(classes, -1) + _MIN_PROBABILITY).log()

    def get_class_index(self, special_token: int) -> int:
        return special_token - self._vocabulary.end_token

    def sum_terms(self, logits: Tensor, targets: Tensor, labels: Sequence[Label]) -> Tensor:
        """The value is the cross-entropy alone, and the gradient is that of both terms.

        Labels with `teacher_logits` must come first.
        """
        teachers = [label.teacher_logits for label in labels if label.teacher_logits is not None]
        row_count = sum(map(len, teachers))
        if teachers:
            student, logits = logits.split([row_count, len(logits) - row_count])
        logits = self.ignore_missing_styles(logits, labels[len(teachers) :])
        loss = sum_cross_entropy(logits, targets[row_count:])
        if not teachers:
            return loss
        pair = self.compute_class_logits(student), to_device(np.concatenate(teachers), self._device)
        student, teacher = ((x / _TEMPERATURE).log_softmax(-1) for x in pair)
        divergence = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        return loss + _DISTILLATION_WEIGHT * _TEMPERATURE**2 * (divergence - divergence.detach())
