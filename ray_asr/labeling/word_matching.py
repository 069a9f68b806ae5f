"""Matching a hypothesis's words to a transcript's, where either can have passages of its own."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, process

type Match = tuple[int, int]  # (hypothesis index, transcript index)

_MIN_SIMILARITY = 0.55
_MISMATCH_SCORE, _SKIP_SCORE = -0.3, -0.4  # within a run, for a substituted or an extra word
_JUMP_SCORE, _JUMP_WORD_SCORE = -1.2, -0.01  # between runs, and per transcript word jumped over
_START_WORD_SCORE = -1e-4  # of equal passages, match the first
_CHUNK_WORDS = 500
_NEIGHBOR_WORDS = 4
_MIN_MATCHED_FRACTION = 0.15  # of a chunk. Unrelated texts match less.


def _score_pairs(hypothesis: Sequence[str], transcript: Sequence[str]) -> np.ndarray:
    """A long word that matches is more evidence than a short one."""
    words, codes = np.unique(np.array(transcript, object), return_inverse=True)
    similarity = process.cdist(hypothesis, words, scorer=fuzz.ratio) / 100
    weights = np.array([0.5 + min(len(word.encode()), 6) / 5 for word in hypothesis], np.float32)
    scores = weights[:, None] * (similarity - 0.4) / 0.6
    return np.where(similarity >= _MIN_SIMILARITY, scores, _MISMATCH_SCORE)[:, codes]


def _find_best_chain(scores: np.ndarray) -> list[Match]:
    """Dynamic programming over runs of aligned pairs, with an affine cost between runs."""
    row_count, column_count = scores.shape
    offsets = _JUMP_WORD_SCORE * np.arange(column_count + 2)
    starts = _START_WORD_SCORE * np.arange(column_count)
    totals = np.full((row_count + 2, column_count + 2), -np.inf, np.float32)  # indices shift by 2
    best = np.full(column_count + 2, -np.inf)  # over the earlier rows, relative to `offsets`
    for row in range(row_count):
        jumps = (np.maximum.accumulate(best) + offsets)[1:-1] + _JUMP_SCORE
        skips = np.maximum(totals[row, 1:-1], totals[row + 1, :-2]) + _SKIP_SCORE
        totals[row + 2, 2:] = scores[row] + np.max([totals[row + 1, 1:-1], skips, jumps, starts], 0)
        best = np.maximum(best, totals[row + 2] - offsets)
    chain, (row, column) = [], divmod(int(totals.argmax()), column_count + 2)
    while True:
        if (score := scores[row - 2, column - 2]) > 0:
            chain.append((row - 2, column - 2))
        expected = totals[row, column] - score - 1e-3
        steps = {(1, 1): 0, (2, 1): _SKIP_SCORE, (1, 2): _SKIP_SCORE}
        step = next(
            (s for s in steps if totals[row - s[0], column - s[1]] + steps[s] >= expected), None
        )
        if step:
            row, column = row - step[0], column - step[1]
        elif starts[column - 2] >= expected:
            return chain[::-1]
        else:
            row, column = divmod(int((totals[:row, :column] - offsets[:column]).argmax()), column)


def _remove_isolated(chain: list[Match]) -> list[Match]:
    """A match with no other near it is probably a coincidence."""
    is_near = np.diff(np.reshape(chain, (-1, 2)), axis=0).max(1) <= _NEIGHBOR_WORDS
    return [chain[i] for i in np.flatnonzero(np.r_[is_near, False] + np.r_[False, is_near])]


def match_words(hypothesis: Sequence[str], transcript: Sequence[str]) -> list[Match]:
    """Increasing in both indices. Memory does not grow with the product of the lengths."""
    matches: list[Match] = []
    row = column = 0
    while row < len(hypothesis) and column < len(transcript):
        # Twice the chunk is matched, so that the chunk's end has context.
        words = hypothesis[row : row + 2 * _CHUNK_WORDS]
        count = len(words) if row + len(words) == len(hypothesis) else _CHUNK_WORDS
        width = 6 * _CHUNK_WORDS
        while True:
            chain = _find_best_chain(_score_pairs(words, transcript[column : column + width]))
            chain = chain if len(transcript) <= _NEIGHBOR_WORDS else _remove_isolated(chain)
            is_related = len(chain) >= _MIN_MATCHED_FRACTION * min(
                len(words), len(transcript) - column
            )
            if is_related or column + width >= len(transcript):
                break
            width *= 8  # the transcript may have a long passage of its own
        if is_related:
            matches += [(row + i, column + j) for i, j in chain if i < count]
        row, column = row + count, matches[-1][1] + 1 if matches else 0
    return matches
