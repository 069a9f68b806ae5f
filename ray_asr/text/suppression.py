"""Finding the tokens that a model suppresses although its training labels use them."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as compute

from ray_asr.text.token_bytes import list_token_bytes
from ray_asr.text.vocabulary import Vocabulary

_CHUNK_ROWS = 10_000


def _make_pattern(tokens: Iterable[bytes]) -> str:
    """An RE2 pattern over bytes. A label's leading space is not in its text, so `^` matches it."""
    escaped = ("".join(f"\\x{byte:02x}" for byte in token) for token in tokens)
    return "|".join(token.replace("\\x20", "(?:^| )") for token in escaped)


def find_used_tokens(
    vocabulary: Vocabulary, texts: pa.ChunkedArray, candidates: Collection[int]
) -> set[int]:
    """The text tokens among `candidates` that occur in the labels of `texts`.

    Tokenizes only the texts that contain the bytes of a candidate that has not yet been found.
    """
    token_bytes = list_token_bytes(vocabulary.tokenizer_json, vocabulary.end_token)
    remaining, used = {token for token in candidates if token < len(token_bytes)}, set[int]()
    for start in range(0, len(texts), _CHUNK_ROWS):
        if not remaining:
            break
        chunk = texts.slice(start, _CHUNK_ROWS)
        pattern = _make_pattern(token_bytes[token] for token in remaining)
        matches = chunk.filter(compute.match_substring_regex(chunk.cast(pa.binary()), pattern))
        used.update(
            *(remaining.intersection(ids) for ids in vocabulary.encode(matches.to_pylist()))
        )
        remaining -= used
    return used
