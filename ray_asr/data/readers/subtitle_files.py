"""A directory in which each recording has its subtitles beside it: `a.mp4` and `a.srt`."""

import re
from collections.abc import Iterable

import pyarrow as pa

from ray_asr.audio.features import WINDOW_SEC
from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import transcript_files
from ray_asr.data.readers.cells import parse_rows
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.file_index import fold_name, is_audio_name
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.text_files import read_lines
from ray_asr.data.rows import (
    MALFORMED,
    NO_SPEECH_CUE,
    NO_SPLIT,
    Corpus,
    TableSummary,
    set_column,
    set_excerpts,
)
from ray_asr.text.cues import Cue, parse_cues
from ray_asr.text.languages import WHISPER_LANGUAGES, parse_locale, to_whisper_code

SUFFIXES = (".srt", ".vtt")
_LANGUAGE_SUFFIX = re.compile(r"(.*)\.([a-z]{2,3})(?:[-_]\w+)?")


def _index_subtitles(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """By stem and language. `a.en.srt` is listed under `a.en`, and under `a` as English."""
    index: dict[str, dict[str, str]] = {}
    for name in sorted(name for name in names if name.lower().endswith(SUFFIXES)):
        index.setdefault(stem := fold_name(name)[:-4], {}).setdefault("", name)
        match = _LANGUAGE_SUFFIX.fullmatch(stem)
        if match and (code := to_whisper_code(match[2])) in WHISPER_LANGUAGES:
            index.setdefault(match[1], {}).setdefault(code, name)
    return index


def _select_subtitles(files: dict[str, str], language: str | None, audio: StoragePath) -> str:
    """Return the key of `files` to read. Subtitles in another language are a translation."""
    for code in (to_whisper_code(language or ""), ""):
        if code in files:
            return code
    if len(files) > 1:
        raise UserError(
            f"{audio} has subtitles in several languages: {', '.join(files.values())}. "
            "Pass the spoken one as --language."
        )
    return next(iter(files))


def _read_cues(file: StoragePath) -> list[Cue]:
    lines = read_lines(file)
    try:
        cues = parse_cues(lines)
    except ValueError as error:
        raise UserError(f"{file} has invalid cue times: {error}. Correct that line.") from None
    if not cues and any(
        line and not line.startswith(("WEBVTT", "Kind:", "Lang")) for line in lines
    ):
        raise UserError(
            f"{file} has no cue times such as 00:01:02,500 --> 00:01:04,000. Save it as SRT or "
            "WebVTT. For a transcript without times, use `ray-asr align`."
        )
    return cues


def _make_rows(audio: StoragePath, cues: list[Cue], locale: str, is_copy: bool) -> pa.Table:
    def get_reason(cue: Cue) -> str | None:
        if is_copy or not cue.text:
            return "duplicate" if is_copy else NO_SPEECH_CUE
        return MALFORMED if cue.end_sec <= cue.start_sec else None

    records = [{"path": str(audio), "text": cue.text, "reason": get_reason(cue)} for cue in cues]
    rows = set_column(parse_rows(RawTable.from_records(audio, records).cells), "language", locale)
    durations = pa.array([round(cue.end_sec - cue.start_sec, 3) for cue in cues])
    times = (
        pa.array(column) for column in zip(*((c.start_sec, c.end_sec) for c in cues), strict=True)
    )
    return set_excerpts(set_column(rows, "duration", durations), *times)


def read_subtitle_files(
    directory: StoragePath, names: list[str], context: ReadContext
) -> tuple[Corpus | None, list[str]]:
    """Return a row for each cue, and the names that are left for other readers."""
    if context.is_legacy or not (index := _index_subtitles(names)):
        return None, names
    default_locale = parse_locale(directory.parent.name) or parse_locale(directory.name)
    transcripts = transcript_files.pair_files(directory, names)
    tables, locales, used, ignored = [], [], set[str](), {}
    errors: list[UserError] = []
    for name in filter(is_audio_name, names):
        key, audio = fold_name(name), directory / name
        if not (files := index.get(key) or index.get(key.rpartition(".")[0])):
            if not transcripts.get(name):
                ignored[str(audio)] = "no subtitles"
            continue
        try:
            code = _select_subtitles(files, context.settings.language, audio)
            cues = _read_cues(directory / files[code])
        except UserError as error:
            if not transcripts.get(name):
                raise
            errors.append(error)
            continue
        # A clip that has both a transcript and subtitles is read as a clip.
        if not cues or (transcripts.get(name) and cues[-1].end_sec <= WINDOW_SEC):
            continue
        locale = code or default_locale
        tables.append(_make_rows(audio, cues, locale, is_copy=files[code] in used))
        used |= {name, files[code], transcripts.get(name) or ""}
        locales.append(locale)
    if errors:
        log_warning(f"Reading the .txt files of {len(errors):,} recordings. {errors[0]}")
    if not tables:
        return None, names
    known = {
        name
        for stem in map(fold_name, used)
        for name in index.get(stem.rpartition(".")[0], {}).values()
    }
    for name in names:
        if name.lower().endswith(SUFFIXES) and name not in used:
            ignored[str(directory / name)] = (
                "not selected" if name in known else "no audio of that name"
            )
    rows = pa.concat_tables(tables)
    locale = locales[0] if len(set(locales)) == 1 else ""
    summary = TableSummary(str(directory / "*.srt, *.vtt"), len(rows), {}, NO_SPLIT, locale)
    return Corpus(rows, tables=(summary,), ignored=ignored), [n for n in names if n not in used]
