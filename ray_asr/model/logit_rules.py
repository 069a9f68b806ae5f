"""Whisper's constraints on the next token, applied without synchronizing with the host."""

from typing import Any

import torch
from torch import Tensor

from ray_asr.text.vocabulary import TIMESTAMP_COUNT

_MAX_INITIAL_TIMESTAMP = 50  # 1 s


class LogitRules:
    def __init__(self, model: Any, device: torch.device, timestamps: bool) -> None:
        config = model.generation_config
        self._timestamps, self._end_token = timestamps, config.eos_token_id
        self._first_timestamp = first = config.no_timestamps_token_id + 1
        suppressed = list(config.suppress_tokens or [])
        if timestamps:
            suppressed += [first - 1, *range(first + TIMESTAMP_COUNT, model.config.vocab_size)]
        self._suppressed, self._begin_suppressed = (
            torch.tensor(tokens, dtype=torch.long, device=device)
            for tokens in (suppressed, config.begin_suppress_tokens or [])
        )
        self._time_indices = torch.arange(model.config.vocab_size - first, device=device)

    def apply(self, logits: Tensor, generated: Tensor) -> Tensor:
        """Mask `logits` [rows, vocab_size] in place, given the `generated` tokens [rows, count]."""
        logits.index_fill_(1, self._suppressed, -torch.inf)
        if not generated.shape[1]:
            logits.index_fill_(1, self._begin_suppressed, -torch.inf)
        if self._timestamps:
            self._apply_timestamp_rules(logits, generated)
        return logits

    def _apply_timestamp_rules(self, logits: Tensor, generated: Tensor) -> None:
        """Timestamps never decrease, and come in pairs except at the start and the end."""
        first = self._first_timestamp
        others, times = logits[:, :first], logits[:, first:]
        if not generated.shape[1]:
            others.fill_(-torch.inf)
            times[:, _MAX_INITIAL_TIMESTAMP + 1 :] = -torch.inf
            return
        is_time = generated[:, -2:] >= first
        opens_segment = is_time.all(1, keepdim=True)
        closes_segment = is_time[:, -1:] & ~opens_segment
        # The first token is a timestamp, and timestamps have the highest IDs.
        min_time = generated.amax(1, keepdim=True) - first + ~closes_segment
        times.masked_fill_(opens_segment | (self._time_indices < min_time), -torch.inf)
        logits[:, : self._end_token] += torch.where(closes_segment, -torch.inf, 0)
        prefers_time = times.logsumexp(1, keepdim=True) > others.amax(1, keepdim=True)
        others += torch.where(prefers_time, -torch.inf, 0)
