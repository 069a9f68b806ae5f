"""Finding the languages whose labels lack case or punctuation."""

import numpy as np
import pyarrow as pa

from ray_asr.data.keys import encode_values
from ray_asr.text.style import NO_STYLE, Style, find_missing_style

_SAMPLE_COUNT = 200


def find_missing_styles(clips: pa.Table) -> dict[str, Style]:
    """By language, the styles that one of its corpora lacks, if there are any."""
    language_codes, languages = encode_values(clips["language"])
    groups = encode_values(clips["corpus"])[0].astype(np.int64) * len(languages) + language_codes
    missing: dict[str, Style] = {}
    for group in np.flatnonzero(np.bincount(groups)):
        indices = np.flatnonzero(groups == group)
        texts = clips["text"].take(indices[:: -(-len(indices) // _SAMPLE_COUNT)]).to_pylist()
        if style := find_missing_style([text for text in texts if text]):
            language = languages[group % len(languages)].as_py()
            missing[language] = missing.get(language, NO_STYLE) | style
    return missing
