"""The decoder's probabilities for given texts, in one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ray_asr.model.bucketed_attention import BiasedStates
from ray_asr.model.forward import project_vocabulary
from ray_asr.model.kv_cache import KVCache

_LOGIT_ROWS = {"cpu": 64, "cuda": 2048}  # at a time


@dataclass(frozen=True)
class TextScores:
    log_probabilities: list[float]  # of the text's tokens, then of end-of-text
    predictions: list[int]  # the most probable token at each of those positions
    first_logits: Tensor  # [vocab_size], after start-of-transcript


@torch.no_grad()
def score_texts(
    model: Any, encoded: BiasedStates, prefixes: Sequence[list[int]], texts: Sequence[list[int]]
) -> list[TextScores]:
    end_token, device = model.generation_config.eos_token_id, encoded[0].device
    rows = [torch.tensor([*a, *b, end_token]) for a, b in zip(prefixes, texts, strict=True)]
    tokens, start = pad_sequence(rows, batch_first=True).to(device), len(prefixes[0])
    counts = [len(text) + 1 for text in texts]
    hidden = KVCache(model, encoded, tokens.shape[1] - 1).append_tokens(tokens[:, :-1])
    is_target = (torch.arange(tokens.shape[1] - start) < torch.tensor(counts)[:, None]).to(device)
    states, targets = hidden[:, start - 1 :][is_target], tokens[:, start:][is_target]
    scores, predictions, size = [], [], _LOGIT_ROWS[device.type]
    for part, indices in zip(states.split(size), targets.split(size), strict=True):
        all_scores = project_vocabulary(model.proj_out, part).float().log_softmax(1)
        scores.append(all_scores.gather(1, indices[:, None])[:, 0])
        predictions.append(all_scores.max(1).indices)
    columns = (
        [row.tolist() for row in torch.cat(x).cpu().split(counts)] for x in (scores, predictions)
    )
    first_logits = project_vocabulary(model.proj_out, hidden[:, 0]).float().cpu()
    return list(map(TextScores, *columns, first_logits, strict=True))
