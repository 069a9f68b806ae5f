"""The bytes of a byte-level BPE vocabulary's text tokens."""

import json
from functools import lru_cache


@lru_cache(maxsize=1)
def list_token_bytes(tokenizer_json: str, end_token: int) -> tuple[bytes, ...]:
    """The tokens below `end_token`, in ID order. One may be only a part of a UTF-8 character."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    char_to_byte = {char: byte for byte, char in bytes_to_unicode().items()}
    ids = json.loads(tokenizer_json)["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)[:end_token]
    return tuple(bytes(char_to_byte[char] for char in token) for token in tokens)
