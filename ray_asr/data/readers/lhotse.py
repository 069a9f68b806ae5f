"""Lhotse's manifests: cuts, or recordings with supervisions. Each supervision is one clip.

The `lhotse` package imports torch, so the JSON is read directly.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ray_asr.audio.decoding import MISSING
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.json_tables import convert_to_text, iter_json_records
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.rows import MALFORMED, NEEDS_PROCESSING

_TOLERANCE_SEC = 0.001


def is_lhotse_record(file: StoragePath, record: dict[str, Any]) -> bool:
    keys = record.keys()
    is_supervision = "supervisions" in file.name and {"recording_id", "start", "duration"} <= keys
    return is_supervision or "supervisions" in keys or {"id", "tracks"} <= keys


def _locate_audio(recording: dict[str, Any], channel: int | list[int]) -> dict[str, str]:
    """Return the file that holds exactly the supervision's channels, or a drop reason."""
    channels = set(channel) if isinstance(channel, list) else {channel}
    source = next(item for item in recording["sources"] if channels & set(item["channels"]))
    transforms = {transform["name"] for transform in recording.get("transforms") or []}
    is_plain_file = source["type"] in ("file", "url") and set(source["channels"]) == channels
    if is_plain_file and transforms <= {"Resample"}:
        return {"path": convert_to_text(source["source"])}
    return {"path": convert_to_text(recording["id"]), "reason": NEEDS_PROCESSING}


def _convert_supervision(
    supervision: dict[str, Any], recording: dict[str, Any] | None, offset_sec: float
) -> dict[str, str]:
    labels = ["text", "speaker", "language", "gender", "duration"]
    row = {name: convert_to_text(supervision.get(name)) for name in labels}
    if recording is None:
        return row | {"path": convert_to_text(supervision["recording_id"]), "reason": MISSING}
    start_sec = round(offset_sec + supervision["start"], 6)
    end_sec = round(start_sec + supervision["duration"], 6)
    if not (abs(start_sec) <= _TOLERANCE_SEC and end_sec >= recording["duration"] - _TOLERANCE_SEC):
        row |= {"start": str(start_sec), "end": str(end_sec)}
    return row | _locate_audio(recording, supervision.get("channel", 0))


def _convert_record(record: Any, recordings: dict[str, Any] | None) -> list[dict[str, str]]:
    if recordings is not None:
        return [_convert_supervision(record, recordings.get(record["recording_id"]), 0)]
    if "recording" not in record:  # a mixed cut, or one that has only features
        return [{"path": convert_to_text(record["id"]), "reason": NEEDS_PROCESSING}]
    supervisions = record["supervisions"]
    return [_convert_supervision(s, record["recording"], record["start"]) for s in supervisions]


def _iter_rows(
    records: Iterable[tuple[int, Any]], recordings: dict[str, Any] | None
) -> Iterator[dict[str, str]]:
    for line_number, record in records:
        try:
            rows = _convert_record(record, recordings)
        except AttributeError, KeyError, OverflowError, StopIteration, TypeError:
            rows = [{"text": str(record)[:200], "reason": MALFORMED}]
        yield from (row | {"line": str(line_number)} for row in rows)


def read_lhotse(file: StoragePath, records: Iterable[tuple[int, Any]], first: Any) -> RawTable:
    """The `first` object of `records` shows whether they are cuts or supervisions."""
    if "recording_id" not in first:
        return RawTable.from_records(file, list(_iter_rows(records, None)))
    recordings_file = file.parent / file.name.replace("supervisions", "recordings")
    if not recordings_file.exists():
        raise UserError(f"{file} needs its recordings manifest, {recordings_file.name}, beside it.")
    listed = (item for _, item in iter_json_records(recordings_file) if isinstance(item, dict))
    recordings = {convert_to_text(item.get("id")): item for item in listed}
    table = RawTable.from_records(file, list(_iter_rows(records, recordings)))
    return replace(table, other_files=(str(recordings_file),))
