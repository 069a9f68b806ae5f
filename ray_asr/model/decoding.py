"""Greedy decoding, sampling and beam search. Greedy tokens equal those of `generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ray_asr.model.bucketed_attention import BiasedStates
from ray_asr.model.forward import project_vocabulary
from ray_asr.model.kv_cache import KVCache, get_beam_rows
from ray_asr.model.logit_rules import LogitRules
from ray_asr.text.vocabulary import MAX_TOKENS

_GPU_SYNC_INTERVAL = 8  # tokens between checks for finished windows
_MAX_ACTIVE_FRACTION = 0.8  # removing finished windows copies the cache
_SAMPLING_TOP_K = 50
# A row loops if each of its last _LOOP_TOKENS tokens repeats the one a period before it.
_LOOP_TOKENS, _MAX_LOOP_PERIOD, _LOOP_CHECK_INTERVAL = 40, 24, 8


@dataclass(frozen=True)
class SearchOptions:
    timestamps: bool = False
    beam_size: int = 1
    temperature: float = 0.0  # above 0, sample one sequence
    stops_loops: bool = False  # end a repetition loop early, as if at the token limit


@dataclass(frozen=True)
class DecodedTokens:
    tokens: list[int]  # without the prefix and end-of-text
    hit_token_limit: bool
    log_probabilities: list[float]  # of `tokens`
    no_speech_probability: float


def _find_loops(generated: Tensor, first_timestamp: int) -> Tensor:
    tail = generated[:, -_LOOP_TOKENS - _MAX_LOOP_PERIOD :].clamp(max=first_timestamp)
    shifted = tail.unfold(1, _LOOP_TOKENS, 1)
    return (shifted[:, :-1] == shifted[:, -1:]).all(2).any(1)


class _Search:
    """The rows of the unfinished windows. A finished row repeats end-of-text at no cost."""

    def __init__(self, model: Any, limits: Tensor, length: int, options: SearchOptions) -> None:
        device, config = limits.device, model.generation_config
        self._options, self._end_token = options, config.eos_token_id
        self._first_timestamp = config.no_timestamps_token_id + 1
        self._rules = LogitRules(model, device, options.timestamps)
        self._generator = torch.Generator(device).manual_seed(0)
        self.beam_size = 1 if options.temperature else options.beam_size
        self._limits = limits.repeat_interleave(self.beam_size)
        self._tokens = self._limits.new_empty(len(self._limits), length)
        self._log_probabilities = torch.zeros(self._tokens.shape, device=device)
        self._lengths = torch.zeros_like(self._limits)  # including end-of-text
        self.is_finished = torch.zeros_like(self._limits, dtype=torch.bool)
        self.count = 0

    def select_rows(self, rows: Tensor) -> None:
        self._limits, self._lengths = self._limits[rows], self._lengths[rows]
        self._tokens, self._log_probabilities = self._tokens[rows], self._log_probabilities[rows]
        self.is_finished = self.is_finished[rows]

    def _sample_tokens(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        values, tokens = scores.topk(_SAMPLING_TOP_K)
        # All rows share the noise, so that a window's text does not depend on its batch.
        noise = torch.empty_like(values[0]).exponential_(generator=self._generator).log()
        choices = (values / self._options.temperature - noise).argmax(1, keepdim=True)
        return values.gather(1, choices)[:, 0], tokens.gather(1, choices)[:, 0]

    def _extend_beams(self, scores: Tensor, cache: KVCache) -> tuple[Tensor, Tensor]:
        size = self.beam_size
        values, tokens = scores.topk(size)
        only_first = torch.where(torch.arange(size, device=scores.device) > 0, -torch.inf, 0)
        values = torch.where(self.is_finished[:, None], only_first, values)
        totals = (self._log_probabilities.sum(1, keepdim=True) + values).view(-1, size, size)
        if not self.count:  # all beams are equal
            totals += only_first[:, None]
        offsets = torch.arange(len(totals), device=scores.device)[:, None] * size**2
        candidates = (totals.flatten(1).topk(size).indices + offsets).flatten()
        self.select_rows(candidates // size)
        cache.select_rows(candidates // size)
        return values.flatten()[candidates], tokens.flatten()[candidates]

    def select_tokens(self, logits: Tensor, cache: KVCache) -> Tensor:
        """Append the next token of each row, and return it as [rows, 1]."""
        scores = self._rules.apply(logits, self._tokens[:, : self.count]).log_softmax(1)
        if self.beam_size > 1:
            values, tokens = self._extend_beams(scores, cache)
        else:
            is_greedy = not self._options.temperature
            values, tokens = scores.max(1) if is_greedy else self._sample_tokens(scores)
        self._tokens[:, self.count] = tokens.masked_fill_(self.is_finished, self._end_token)
        self._log_probabilities[:, self.count] = values.masked_fill_(self.is_finished, 0)
        self._lengths += ~self.is_finished
        self.count += 1
        self.is_finished |= (tokens == self._end_token) | (self._limits <= self.count)
        should_check_loops = self.count > _LOOP_TOKENS and self.count % _LOOP_CHECK_INTERVAL == 0
        if self._options.stops_loops and should_check_loops:
            self.is_finished |= _find_loops(self._tokens[:, : self.count], self._first_timestamp)
        return tokens[:, None]

    def read_results(self, indices: Tensor) -> list[tuple[list[int], bool, list[float]]]:
        """For each window, the beam with the highest mean log-probability. Prefers one that ended:
        a loop's tokens are very probable."""
        has_ended = self._tokens.gather(1, self._lengths[:, None] - 1)[:, 0] == self._end_token
        scores = self._log_probabilities.sum(1) / self._lengths + 100 * has_ended
        rows = indices * self.beam_size + scores.view(-1, self.beam_size).argmax(1)[indices]
        columns = self._tokens, self._log_probabilities, self._lengths - has_ended.long(), has_ended
        return [
            (tokens[:length], not ended, values[:length])
            for tokens, values, length, ended in zip(
                *(column[rows].tolist() for column in columns), strict=True
            )
        ]


@torch.no_grad()
def compute_first_logits(model: Any, encoded: BiasedStates) -> Tensor:
    """[windows, vocab_size] after start-of-transcript, where language and no-speech are read."""
    states, start_token = encoded[0], model.generation_config.decoder_start_token_id
    tokens = torch.full((len(states), 1), start_token, device=states.device)
    hidden = KVCache(model, encoded, 1).append_tokens(tokens)
    return project_vocabulary(model.proj_out, hidden[:, 0]).float()


@torch.no_grad()
def decode_tokens(
    model: Any,
    encoded: BiasedStates,
    prefixes: Sequence[Sequence[int]],
    token_limits: Sequence[int] = (),
    options: SearchOptions = SearchOptions(),
) -> list[DecodedTokens]:
    """Decode each window until end-of-text or its token limit. `prefixes` have equal lengths."""
    config, device = model.generation_config, encoded[0].device
    max_new_tokens = MAX_TOKENS - len(prefixes[0])
    limits = [min(limit, max_new_tokens) for limit in token_limits or [MAX_TOKENS] * len(prefixes)]
    search = _Search(model, torch.tensor(limits, device=device), max(limits), options)
    size = search.beam_size
    cache = KVCache(model, encoded, len(prefixes[0]) + max(limits), size)
    hidden = cache.append_tokens(torch.tensor(prefixes, device=device).repeat_interleave(size, 0))
    start_states = hidden[::size, prefixes[0].index(config.decoder_start_token_id)]
    first_probabilities = project_vocabulary(model.proj_out, start_states).float().softmax(1)
    no_speech = first_probabilities[:, config.no_timestamps_token_id - 1].tolist()
    windows, results = list(range(len(prefixes))), {}
    while True:
        logits = project_vocabulary(model.proj_out, hidden[:, -1]).float()
        tokens = search.select_tokens(logits, cache)
        is_last = search.count == max(limits)
        if device.type == "cpu" or search.count % _GPU_SYNC_INTERVAL == 0 or is_last:
            is_done = search.is_finished.view(-1, size).all(1)
            active = (~is_done).nonzero()[:, 0]
            if len(active) <= _MAX_ACTIVE_FRACTION * len(windows):
                done = is_done.nonzero()[:, 0]
                for index, result in zip(done.tolist(), search.read_results(done), strict=True):
                    results[windows[index]] = DecodedTokens(*result, no_speech[windows[index]])
                if not len(active):
                    return [results[window] for window in range(len(prefixes))]
                rows = get_beam_rows(active, size)
                cache.select_windows(active)
                search.select_rows(rows)
                windows, tokens = [windows[index] for index in active.tolist()], tokens[rows]
        hidden = cache.append_tokens(tokens)
