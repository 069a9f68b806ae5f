"""The substitutions, deletions and insertions behind an error rate."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

import jiwer

from ray_asr.metrics.scores import select_scored_characters
from ray_asr.text.normalization import normalize_text

CONFUSION_COUNT = 10


@dataclass(frozen=True)
class Confusion:
    """`reference` is empty for an insertion, and `hypothesis` for a deletion."""

    reference: str
    hypothesis: str
    count: int


@dataclass(frozen=True)
class Edits:
    """Counts of words, or of characters for CER. The three kinds sum to the errors."""

    reference_length: int
    substitutions: int
    deletions: int
    insertions: int
    confusions: list[Confusion]  # the most frequent


def count_edits(texts: Iterable[tuple[str, str, str]], metric: str, normalizer: str) -> Edits:
    """`texts` has each clip's reference, hypothesis and output language."""
    pairs: Counter[tuple[str, str]] = Counter()
    length, align = 0, jiwer.process_words if metric == "wer" else jiwer.process_characters
    for *pair, language in texts:
        pair = [normalize_text(text, language, normalizer) for text in pair]
        if metric == "cer":
            pair = [select_scored_characters(text, language) for text in pair]
        output = align(pair[0], pair[1])
        (reference,), (hypothesis,) = output.references, output.hypotheses
        length += len(reference)
        for chunk in output.alignments[0]:
            if chunk.type != "equal":
                expected = reference[chunk.ref_start_idx : chunk.ref_end_idx]
                actual = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
                pairs.update(zip_longest(expected, actual, fillvalue=""))
    insertions = sum(count for pair, count in pairs.items() if not pair[0])
    deletions = sum(count for pair, count in pairs.items() if not pair[1])
    confusions = [Confusion(*pair, count) for pair, count in pairs.most_common(CONFUSION_COUNT)]
    return Edits(length, pairs.total() - deletions - insertions, deletions, insertions, confusions)
