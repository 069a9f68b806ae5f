"""Stored records: dataclasses with explicit keys, and files with a format version.

Each field of a stored dataclass names its key, as in `step: Annotated[int, Key("step")]`, so that
renaming the field does not change the file format.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import Field, TypeAdapter

from ray_asr.common.errors import UserError

_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def Key(name: str) -> Any:
    return Field(alias=name)


def dump_record(record: Any) -> dict[str, Any]:
    """A dataclass as a dict under its stored keys."""
    return _get_adapter(type(record)).dump_python(record, by_alias=True)


def parse_record[T](record_type: type[T], values: Mapping[str, Any]) -> T:
    """The inverse of `dump_record`. Raises ValueError for a missing key or a wrong type."""
    return _get_adapter(record_type).validate_python(values)


def pop_format_version(content: dict[str, Any], max_version: int, source: object) -> dict[str, Any]:
    """`content` without its `format_version`. Raises UserError if it exceeds `max_version`."""
    if int(content.pop("format_version")) > max_version:
        raise UserError(f"{source} was written by a newer ray-asr. Upgrade to read it.")
    return content


def parse_versioned_json(text: bytes, max_version: int, source: object) -> dict[str, Any]:
    """Raises ValueError unless `text` is a JSON object with a `format_version`."""
    try:
        return pop_format_version(json.loads(text), max_version, source)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("no valid format_version") from error


def format_versioned_json(content: Mapping[str, Any], version: int, **options: Any) -> str:
    return json.dumps({"format_version": version, **content}, **options)
