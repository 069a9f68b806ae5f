"""Parse a table's text cells into numbers, times and labels."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.rows import INVALID_TEXT, MISENCODED_TEXT, drop_rows, make_rows, to_mask

_LABEL_COLUMNS = ("language", "speaker", "accent", "age", "gender")
_MAX_LISTED_DURATION_SEC = 100
_CLOCK_TIME = r"^(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]?\d(?:[.,]\d*)?)$"
# Single spaces between Latin, Cyrillic or Han characters that no NFC composition affects.
_CLEAN_WORD = r"[!-~¡-\x{2ff}Ѐ-ҁ‐-‧一-鿿]+"
_CLEAN_TEXT = rf"^{_CLEAN_WORD}( {_CLEAN_WORD})*$"
# A spreadsheet's error value in any locale, or a program's representation of a value.
_INVALID_TEXT = (
    r"^\s*(#[¿¡]?[\p{Lu}/0_]+[!?]|#N/[ADV]|#NV|Err:\d+|NaN|nan|<NA>|\[object Object\]"
    r"""|\[['"].*['"]\]|b'.*')\s*$"""
)
# What a two-byte UTF-8 sequence looks like in Windows-1252 and Mac Roman. ftfy has the last word.
_SUSPECT_ENCODING = (
    r"[Â-ð][\x{80}-\x{bf}ŒœŠšŸŽžƒˆ˜–—‘’‚“”„†‡•…‰‹›€™]|[√¬‚–—ÿŸ‡„][^\x00-\x7f]|\x{fffd}"
)


def parse_numbers(cells: Any) -> Any:
    """Parse numbers with a decimal point or a decimal comma. Anything else is null."""
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), ",", ".")
    is_number = pc.match_substring_regex(cells, r"^(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$")
    return pc.if_else(is_number, cells, None).cast(pa.float64())


def _parse_seconds(cells: Any) -> Any:
    """Parse seconds, `MM:SS.mmm` or `HH:MM:SS.mmm`. Anything else is null."""
    seconds = parse_numbers(cells)
    if not seconds.null_count:
        return seconds
    parts = pc.extract_regex(pc.utf8_trim_whitespace(cells), _CLOCK_TIME)
    hours, minutes, rest = (parse_numbers(pc.struct_field(parts, index)) for index in range(3))
    minutes = pc.add(pc.multiply(hours.fill_null(0), 60), minutes)
    return pc.coalesce(seconds, pc.add(pc.multiply(minutes, 60), rest))


def parse_times(cells: Mapping[str, Any], column: str) -> Any:
    """Return `column`, or its variant in milliseconds, in seconds. None if both are absent."""
    if f"{column}_ms" in cells:
        return pc.divide(parse_numbers(cells[f"{column}_ms"]), 1000)
    return _parse_seconds(cells[column]) if column in cells else None


def mask_invalid_durations(durations: Any) -> Any:
    """Null each duration that is probably a placeholder or in another unit, so it is measured."""
    is_valid = pc.and_(pc.greater(durations, 0), pc.less(durations, _MAX_LISTED_DURATION_SEC))
    return pc.if_else(is_valid, durations, None)


def _clean_text(texts: Any) -> Any:
    # Remove control characters and ANSI color codes, which are not speech.
    texts = pc.replace_substring_regex(texts, r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]", "")
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    return pc.utf8_normalize(pc.binary_join(words, " "), "NFC")


def _clean_where_needed(texts: Any) -> Any:
    """Unicode normalization is slow, and most texts visibly need none."""
    texts = texts.fill_null("")
    chunks = []
    for chunk in texts.chunks:
        mask = pc.invert(pc.match_substring_regex(chunk, _CLEAN_TEXT))
        chunks.append(pc.replace_with_mask(chunk, mask, _clean_text(chunk.filter(mask))))
    return pa.chunked_array(chunks, pa.string())


def _find_misencoded(texts: Any) -> np.ndarray:
    """Mark the texts that were decoded with the wrong encoding before they were saved."""
    mask = to_mask(pc.match_substring_regex(texts, _SUSPECT_ENCODING)).copy()
    if mask.any():
        from ftfy import fix_encoding

        suspects = texts.filter(mask).to_pylist()
        mask[mask] = ["\ufffd" in text or fix_encoding(text) != text for text in suspects]
    return mask


def parse_rows(cells: Mapping[str, Any]) -> pa.Table:
    """Parse the canonical columns that need no context. `path` must be resolved already."""
    parsers = dict.fromkeys(_LABEL_COLUMNS, pc.utf8_trim_whitespace)
    parsers |= {"up_votes": parse_numbers, "down_votes": parse_numbers}
    with ThreadPoolExecutor(1) as pool:  # Arrow releases the GIL
        texts = pool.submit(_clean_where_needed, cells["text"])
        invalid = pool.submit(pc.match_substring_regex, cells["text"], _INVALID_TEXT)
        misencoded = pool.submit(_find_misencoded, cells["text"])
        parsed = {name: parse(cells[name]) for name, parse in parsers.items() if name in cells}
        if (durations := parse_times(cells, "duration")) is not None:
            parsed["duration"] = mask_invalid_durations(durations)
    parsed |= {"path": cells["path"], "text": texts.result(), "reason": cells.get("reason")}
    rows = drop_rows(make_rows(parsed), invalid.result(), INVALID_TEXT)
    return drop_rows(rows, misencoded.result(), MISENCODED_TEXT)
