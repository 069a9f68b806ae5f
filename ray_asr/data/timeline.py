"""The segments of a recording as a timeline: windows for training, and whole spans for scoring.

A row or a clip that was cut from a timeline has a `previous_text`, which is null for any other.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.audio.features import WINDOW_SEC
from ray_asr.data.clips import PREVIOUS_TEXT, Clip, Supervision, format_clip_path
from ray_asr.data.keys import combine_codes, encode_values
from ray_asr.data.rows import to_mask

_MAX_OVERLAP_SEC = 0.3  # segments that overlap by more become one
_MAX_MERGED_SEC = 25
_MAX_WINDOW_GAP_SEC = 12  # a longer gap ends a window, and can be a non-speech example
_MIN_WINDOW_SEC = 5
_FULL_WINDOW_FRACTION = 0.7
_NON_SPEECH_FRACTION, _NON_SPEECH_SEC = 0.25, 8
_MAX_LEAD_SEC = 1.0
_MAX_PROMPT_SEGMENTS = 6
_SPEAKER_COLUMNS = ("speaker", "accent", "age", "gender")
_MAX_SPAN_GAP_SEC, _MAX_SPAN_SEC = 60, 600


@dataclass(frozen=True)
class _Turn:
    """One or more overlapping segments, on the recording's clock."""

    start_sec: float
    end_sec: float
    text: str
    row_indices: tuple[int, ...]

    @property
    def row_index(self) -> int:
        return self.row_indices[0]


def mark_timeline(clips: pa.Table) -> pa.Table:
    """Add PREVIOUS_TEXT if any recording has several transcribed excerpts among `clips`."""
    is_excerpt = to_mask(clips["start_sec"].is_valid())
    if not is_excerpt.any():
        return clips
    is_excerpt &= to_mask(pc.not_equal(clips["text"], ""))
    is_excerpt &= ~to_mask(pc.greater(pc.list_value_length(clips["segments"]), 1))
    codes = encode_values(clips["recording_id"])[0]
    if not (mask := is_excerpt & (np.bincount(codes, is_excerpt)[codes] > 1)).any():
        return clips
    return clips.append_column(PREVIOUS_TEXT, pc.if_else(mask, "", None))


def _merge_overlaps(segments: Sequence[_Turn]) -> list[_Turn]:
    turns = [segments[0]]
    for segment in segments[1:]:
        last = turns[-1]
        end_sec = max(last.end_sec, segment.end_sec)
        is_inside = segment.end_sec <= last.end_sec
        overlaps = last.end_sec - segment.start_sec > _MAX_OVERLAP_SEC
        if is_inside or (overlaps and end_sec - last.start_sec <= _MAX_MERGED_SEC):
            text, indices = f"{last.text} {segment.text}", last.row_indices + segment.row_indices
            turns[-1] = _Turn(last.start_sec, end_sec, text, indices)
        else:
            turns[-1] = replace(last, end_sec=min(last.end_sec, segment.start_sec))
            turns.append(segment)
    return turns


def _find_timelines(clips: pa.Table) -> list[list[_Turn]]:
    """The turns of each recording. One language of one corpus counts as a recording."""
    indices = np.flatnonzero(to_mask(clips[PREVIOUS_TEXT].is_valid()))
    if not len(rows := clips.take(indices)):
        return []
    # In order of appearance, which does not change if the corpus is moved.
    codes = combine_codes(encode_values(rows["recording_id"])[0], rows["language"], rows["corpus"])
    starts, durations = rows["start_sec"].to_numpy(), rows["duration"].to_numpy()
    columns = starts.tolist(), (starts + durations).tolist(), rows["text"].to_pylist()
    segments = list(map(_Turn, *columns, zip(indices.tolist(), strict=True), strict=True))
    groups = groupby(np.lexsort([starts, codes]), codes.__getitem__)
    return [_merge_overlaps([segments[index] for index in group]) for _, group in groups]


def _split_at_gaps(turns: Sequence[_Turn], max_gap_sec: float) -> list[Sequence[_Turn]]:
    ends = [
        i + 1 for i, (a, b) in enumerate(pairwise(turns)) if b.start_sec - a.end_sec > max_gap_sec
    ]
    return [turns[start:end] for start, end in pairwise([0, *ends, len(turns)])]


def _make_record(
    row_index: int,
    start_sec: float,
    end_sec: float,
    turns: Sequence[_Turn],
    previous_text: str = "",
) -> dict[str, Any]:
    start_sec, end_sec = round(start_sec, 3), round(end_sec, 3)
    segments = [
        {
            "start_sec": t.start_sec - start_sec,
            "duration_sec": t.end_sec - t.start_sec,
            "text": t.text,
        }
        for t in turns
    ]
    return {
        "row_index": row_index,
        "start_sec": start_sec,
        "end_sec": end_sec,
        "duration": round(end_sec - start_sec, 3),
        "text": " ".join(turn.text for turn in turns if turn.text),
        "segments": segments,
        PREVIOUS_TEXT: previous_text,
    }


def _replace_timeline_rows(clips: pa.Table, records: list[dict[str, Any]]) -> pa.Table:
    """The other rows, then `records`, whose other columns are those of their `row_index`."""
    if not records:
        return clips
    rows = clips.take([record.pop("row_index") for record in records])
    columns = {name: [record[name] for record in records] for name in records[0]}
    recordings = rows["recording_id"].to_pylist()
    columns["path"] = list(
        map(format_clip_path, recordings, columns["start_sec"], columns["end_sec"], strict=True)
    )
    for name, values in columns.items():
        field = rows.schema.field(name)
        rows = rows.set_column(
            rows.schema.get_field_index(name), field, pa.array(values, field.type)
        )
    return pa.concat_tables([clips.filter(clips[PREVIOUS_TEXT].is_null()), rows])


def _cut_windows(turns: Sequence[_Turn], rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Each turn is complete in one window. A full window ends with the next turn's start."""
    first = 0
    while first < len(turns):
        turn = turns[first]
        earliest_sec = turns[first - 1].end_sec if first else turn.start_sec - _MAX_LEAD_SEC
        earliest_sec = max(earliest_sec, turn.end_sec - WINDOW_SEC, 0)
        # Sequential decoders start a window at the previous segment's end, and a VAD near speech.
        lead_sec = math.inf if rng.random() < 0.5 else rng.uniform(0, _MAX_LEAD_SEC)
        start_sec = max(earliest_sec, turn.start_sec - lead_sec)
        is_full = first > 0 and rng.random() < _FULL_WINDOW_FRACTION
        length_sec = WINDOW_SEC if is_full else rng.uniform(_MIN_WINDOW_SEC, WINDOW_SEC)
        end = first + 1
        while end < len(turns) and turns[end].end_sec <= start_sec + length_sec:
            end += 1
        included, end_sec = list(turns[first:end]), turns[end - 1].end_sec
        if end < len(turns):
            limit_sec, following = start_sec + WINDOW_SEC, turns[end]
            tail_sec = rng.uniform(0, _MAX_LEAD_SEC)
            end_sec = (
                limit_sec if is_full else min(end_sec + tail_sec, following.start_sec, limit_sec)
            )
            if following.start_sec < end_sec:
                included.append(replace(following, end_sec=end_sec, text=""))
        previous = " ".join(t.text for t in turns[max(first - _MAX_PROMPT_SEGMENTS, 0) : first])
        yield _make_record(turn.row_index, start_sec, end_sec, included, previous)
        first = end


class Timeline:
    """`clips` are from `mark_timeline`."""

    def __init__(self, clips: pa.Table) -> None:
        self._clips = clips
        self._recordings = [_split_at_gaps(x, _MAX_WINDOW_GAP_SEC) for x in _find_timelines(clips)]

    def sample_windows(self, seed: int, epoch: int) -> pa.Table:
        """Replace the segments with windows, which depend only on `seed` and `epoch`."""
        rng, records = np.random.default_rng([seed, epoch, 3]), list[dict[str, Any]]()
        for runs in self._recordings:
            for run in runs:
                records += _cut_windows(run, rng)
            for before, after in pairwise(runs):
                if rng.random() < _NON_SPEECH_FRACTION:
                    latest_sec = after[0].start_sec - _MAX_LEAD_SEC - _NON_SPEECH_SEC
                    start_sec = rng.uniform(before[-1].end_sec + _MAX_LEAD_SEC, latest_sec)
                    end_sec = start_sec + _NON_SPEECH_SEC
                    records.append(_make_record(after[0].row_index, start_sec, end_sec, []))
        return _replace_timeline_rows(self._clips, records)


def join_recordings(clips: pa.Table) -> pa.Table:
    """Replace each recording's segments with one row, or with equal parts of up to 10 minutes."""
    if PREVIOUS_TEXT not in (clips := mark_timeline(clips)).column_names:
        return clips
    records = []
    for timeline in _find_timelines(clips):
        for run in _split_at_gaps(timeline, _MAX_SPAN_GAP_SEC):
            starts = np.array([turn.start_sec for turn in run]) - run[0].start_sec
            count = math.ceil(starts[-1] / _MAX_SPAN_SEC) or 1
            bounds = np.searchsorted(starts, np.arange(count) * starts[-1] / count)
            for part in (run[start:end] for start, end in pairwise([*bounds, len(run)])):
                record = _make_record(part[0].row_index, part[0].start_sec, part[-1].end_sec, part)
                rows = clips.take([index for turn in part for index in turn.row_indices])
                for name in _SPEAKER_COLUMNS:  # unknown, unless all segments agree
                    values = pc.unique(rows[name])
                    record[name] = values[0].as_py() if len(values) == 1 else ""
                records.append(record)
    return _replace_timeline_rows(clips, records)


def cut_segments(clip: Clip, first: int, end: int) -> Clip:
    """The part of a timeline clip from the start of segment `first` to the end of `end - 1`."""
    segments, before = clip.segments[first:end], clip.segments[:first]
    offset_sec = segments[0].start_sec
    duration_sec = segments[-1].start_sec + segments[-1].duration_sec - offset_sec
    start_sec = round((clip.start_sec or 0) + offset_sec, 3)
    return replace(
        clip,
        text=" ".join(segment.text for segment in segments if segment.text),
        duration_sec=duration_sec / clip.speed,
        start_sec=start_sec,
        end_sec=round(start_sec + duration_sec, 3),
        segments=tuple(
            Supervision(s.start_sec - offset_sec, s.duration_sec, s.text) for s in segments
        ),
        previous_text=" ".join(segment.text for segment in before) or clip.previous_text,
    )


def split_clip(clip: Clip, token_counts: Sequence[int], max_tokens: int) -> Iterator[Clip]:
    """Yield parts of a timeline clip of up to 30 s and `max_tokens`. A segment is never split."""
    first, segments = 0, [segment for segment in clip.segments if segment.text]
    for end in range(1, len(segments) + 1):
        if end < len(segments):
            end_sec = segments[end].start_sec + segments[end].duration_sec
            fits = (end_sec - segments[first].start_sec) / clip.speed <= WINDOW_SEC
            if fits and sum(token_counts[first : end + 1]) <= max_tokens:
                continue
        yield cut_segments(clip, first, end)
        first = end
