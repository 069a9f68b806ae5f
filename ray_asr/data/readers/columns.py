"""Match a table's headers to the canonical columns, and choose between several that match."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow.compute as pc

from ray_asr.common.credentials import redact_credentials
from ray_asr.common.errors import UserError, suggest_match
from ray_asr.data.readers import legacy
from ray_asr.data.readers.file_index import AUDIO_SUFFIXES
from ray_asr.data.readers.names import parse_split_name
from ray_asr.data.rows import count_values

# Each canonical column and its normalized header aliases, in order of preference.
_COLUMN_ALIASES = {
    "path": "audiofilepath filename audiofilename audiofile audiopath filepath wavfilename wavpath "
    "path audio file wav clip",
    "text": "sentence rawtranscription transcription transcript text rawtext normalizedtext",
    "duration": "duration durationsec durationseconds durations",
    "duration_ms": "durationms",
    "offset": "offset",
    "start": "start starttime startsec startseconds starts starttimes begin begintime "
    "segmentstart tmin onset",
    "start_ms": "startms starttimems beginms offsetms",
    "end": "end endtime endsec endseconds ends endtimes stop stoptime segmentend tmax",
    "end_ms": "endms endtimems stopms",
    "language": "locale language lang sourcelang",
    "speaker": "clientid speakerid speaker speakername spkid spk spkname",
    "accent": "accents accent",
    "age": "age",
    "gender": "gender sex",
    "up_votes": "upvotes",
    "down_votes": "downvotes",
    "split": "split splitname datasplit set subset partition dataset fold",
}
# A text column whose name says that it is another form of a column beside it is not a candidate.
_SUPERSEDED_BY = {
    "transcription": {"rawtranscription"},
    "rawtext": {"sentence", "rawtranscription", "transcription", "transcript", "text"},
    "normalizedtext": set(_COLUMN_ALIASES["text"].split()) - {"normalizedtext"},
}
_AUDIO_SUFFIX_PATTERN = rf"(?i)\.({'|'.join(suffix[1:] for suffix in AUDIO_SUFFIXES)})\s*$"
FLAGS = {"path": "--audio-column", "text": "--text-column"}


class MissingColumnsError(UserError):
    """The file is not a table of clips."""


@cache
def normalize_header(name: str) -> str:
    """Remove case, spacing and punctuation. A later `#` stays, since `Sentence #` is a counter."""
    return re.sub(r"[^\w#№]|_", "", name.lower().strip().lstrip("#"))


@dataclass(frozen=True)
class ColumnQuery:
    """The columns to look for. A table needs `path` and one of `required`."""

    required: tuple[str, ...] = ("text",)
    audio_column: str | None = None
    text_column: str | None = None
    is_legacy: bool = False

    @property
    def overrides(self) -> dict[str, str]:
        headers = {"path": self.audio_column, "text": self.text_column}
        return {column: header for column, header in headers.items() if header}

    def find_candidates(self, headers: Sequence[str]) -> dict[str, list[int]]:
        """Map each canonical column to the indices of the `headers` that match it, best first."""
        indices: dict[str, list[int]] = {}
        for index, header in enumerate(headers):
            indices.setdefault(normalize_header(header), []).append(index)
        named = {
            column: [index for index, header in enumerate(headers) if header.strip() == name]
            or indices.get(normalize_header(name), [])
            for column, name in self.overrides.items()
        }
        taken = {index for matches in named.values() for index in matches}
        column_aliases = _COLUMN_ALIASES | (legacy.COLUMN_ALIASES if self.is_legacy else {})
        if "onset" in indices and not self.is_legacy:  # annotators' terms for the start and end
            column_aliases |= {"offset": "", "end": "offset"}
        candidates = {
            column: named.get(column)
            or [
                index
                for alias in aliases.split()
                if alias in indices and indices.keys().isdisjoint(_SUPERSEDED_BY.get(alias, ()))
                for index in indices[alias]
                if index not in taken
            ]
            for column, aliases in column_aliases.items()
        }
        return {column: matches for column, matches in candidates.items() if matches}

    def is_header(self, headers: Sequence[str]) -> bool:
        candidates = self.find_candidates(headers)
        return "path" in candidates and any(column in candidates for column in self.required)

    def list_indices(self, headers: Sequence[str]) -> list[int]:
        """Return the indices of every candidate: the only columns that a reader must load."""
        return sorted({i for matches in self.find_candidates(headers).values() for i in matches})

    def make_missing_error(self, source: object, headers: Iterable[str]) -> MissingColumnsError:
        headers = [header.strip() for header in headers if header.strip()]
        hints = [suggest_match(name, headers) for name in self.overrides.values()]
        return MissingColumnsError(
            f"{source} needs a header with a column for the audio (file_name, path or audio) and "
            f"one for the text (sentence, text or transcription). It has: "
            f"{', '.join(headers)[:200]}. Name other columns with --audio-column and "
            f"--text-column.{''.join(hints)}"
        )


def _trim_cells(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(cells.fill_null(""))


def _get_file_stems(paths: Any) -> Any:
    return pc.replace_substring_regex(_trim_cells(paths), rf"^.*[/\\]|{_AUDIO_SUFFIX_PATTERN}", "")


def _choose_candidate(
    source: object, column: str, indices: list[int], headers: Sequence[str], data: Mapping[int, Any]
) -> int:
    """Return the first of `indices` if the others are empty or agree with it."""
    has_value = _AUDIO_SUFFIX_PATTERN if column == "path" else r"\S"
    filled = [i for i in indices if pc.any(pc.match_substring_regex(data[i], has_value)).as_py()]
    first, *others = filled or indices
    get_keys = _get_file_stems if column == "path" else _trim_cells
    for other in others:
        row = pc.index(pc.equal(get_keys(data[first]), get_keys(data[other])), False).as_py()
        if row >= 0:
            names = [headers[index].strip() for index in (first, other)]
            values = [
                repr(redact_credentials(data[i][row].as_py() or "")[:60]) for i in (first, other)
            ]
            hint = "Rename one" if names[0] == names[1] else f"Choose one with {FLAGS[column]} NAME"
            raise UserError(
                f"{source} has two {FLAGS[column][2:-7]} columns that differ: {names[0]} and "
                f"{names[1]}, as in {values[0]} and {values[1]}. {hint}."
            )
    return first


def _lists_splits(header: str, cells: Any) -> bool:
    """A column with a vague header, such as `subset`, may list anything else."""
    counts = count_values(_trim_cells(cells))
    split_count = sum(count for value, count in counts.items() if parse_split_name(value))
    filled_count = len(cells) - counts.get("", 0)
    return split_count > (0 if "split" in normalize_header(header) else filled_count / 2)


def choose_columns(
    source: object, headers: Sequence[str], data: Mapping[int, Any], query: ColumnQuery
) -> dict[str, int]:
    """Map each canonical column to one index of `headers`. `data` holds the candidates' cells."""
    candidates = query.find_candidates(headers)
    if splits := [i for i in candidates.pop("split", []) if _lists_splits(headers[i], data[i])]:
        candidates["split"] = splits
    return {
        column: _choose_candidate(source, column, indices, headers, data)
        if column in FLAGS and len(indices) > 1 and not query.is_legacy
        else indices[0]
        for column, indices in candidates.items()
    }
