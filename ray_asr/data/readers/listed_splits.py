"""The splits that a table gives its rows: in a column, or in the directories of its paths."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.data.keys import get_relative_paths
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.names import is_plain_split_name
from ray_asr.data.rows import NO_SPLIT, count_values, map_distinct


def parse_split_column(cells: Mapping[str, Any], split: str, context: ReadContext) -> Any:
    """Return each row's split, or None if the table's own `split` applies to all of them."""
    if "split" not in cells or (split and context.is_legacy):
        return None
    values = pc.utf8_trim_whitespace(cells["split"].fill_null(""))
    splits = context.parse_split_names(pc.unique(values).to_pylist())
    listed = set(splits.values()) - {NO_SPLIT}
    # Tables that were split from a larger one often keep its column, which then says nothing, or
    # the opposite of their names. There, the column can only hold rows out of train.
    if split and context.has_named_splits:
        is_used = split == "train" and "train" in listed and len(listed) > 1
    else:
        is_used = bool(listed) and not (split and listed == {"train"})
    return (
        map_distinct(values, lambda value: splits[value] if value else split) if is_used else None
    )


def parse_split_directories(paths: Any, context: ReadContext) -> Any:
    """Return each row's split if the audio is in `train/` and `dev/` or `test/`, else None."""
    parts = pc.split_pattern(get_relative_paths(paths), "/", max_splits=1)
    is_nested = pc.greater(pc.list_value_length(parts), 1)
    directories = pc.if_else(is_nested, pc.list_element(parts, 0), pa.scalar(""))
    splits = context.parse_split_names(filter(is_plain_split_name, count_values(directories)))
    if context.is_legacy or "train" not in splits.values() or len(set(splits.values())) < 2:
        return None
    return map_distinct(directories, lambda name: splits.get(name, NO_SPLIT))
