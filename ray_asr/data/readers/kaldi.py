"""A Kaldi data directory. A command in `wav.scp` is never run."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ray_asr.audio.errors import MISSING
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.metadata import build_corpus, resolve_table_paths
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.text_files import read_lines
from ray_asr.data.rows import MALFORMED, NEEDS_PROCESSING, NO_TRANSCRIPT, Corpus
from ray_asr.text.languages import parse_locale

FILE_NAMES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang", "spk2gender")
# A command, standard input, or an offset into an archive.
_EXTENDED_FILE_NAME = re.compile(r"\|$|^-$|\.ark:\d+$")


def is_kaldi_directory(names: list[str]) -> bool:
    return "wav.scp" in names


def _iter_entries(file: StoragePath) -> Iterator[tuple[str, str]]:
    for line in filter(None, read_lines(file) if file.exists() else []):
        key, *value = line.split(maxsplit=1)
        yield key, "".join(value)


def _read_mapping(file: StoragePath) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for key, value in _iter_entries(file):
        if mapping.setdefault(key, value) != value:
            raise UserError(f"{file} lists {key[:100]} twice, with different values. Remove one.")
    return mapping


def _locate_audio(utterance: str, scp: dict[str, str], segments: dict[str, str]) -> dict[str, str]:
    recording, *times = (segments.get(utterance, "").split() if segments else []) or [utterance]
    if recording not in scp:
        return {"path": recording, "reason": MISSING}
    if _EXTENDED_FILE_NAME.search(scp[recording]) or len(times) == 3:  # the third is a channel
        return {"path": recording, "reason": NEEDS_PROCESSING}
    row = {"path": scp[recording].strip("\"'")}
    if len(times) == 2:
        return row | {"start": times[0], "end": re.sub(r"^-1(\.0*)?$", "", times[1])}
    return row | {"reason": MALFORMED} if segments else row


def read_kaldi(directory: StoragePath, split: str, context: ReadContext) -> Corpus:
    if not (directory / "text").exists():
        raise UserError(f"{directory} has a wav.scp but no file named text with the transcripts.")
    scp, segments, speakers, languages, genders = (
        _read_mapping(directory / name) for name in FILE_NAMES if name != "text"
    )
    records, transcribed = [], set()
    for utterance, text in _iter_entries(directory / "text"):
        speaker = speakers.get(utterance, "")
        labels = {"language": languages.get(utterance, ""), "gender": genders.get(speaker, "")}
        # By Kaldi's convention, an utterance of an unknown speaker is its own speaker.
        labels |= {"speaker": "" if speaker == utterance else speaker, "text": text}
        records.append(labels | _locate_audio(utterance, scp, segments))
        transcribed.add(utterance)
    for utterance in segments or scp:
        if utterance not in transcribed:
            row = _locate_audio(utterance, scp, segments)
            records.append(row | {"text": "", "reason": NO_TRANSCRIPT})
    headers = {"path": "wav.scp", "text": "text"} | ({"speaker": "utt2spk"} if speakers else {})
    headers |= {"start": "segments", "end": "segments"} if segments else {}
    headers |= {"language": "utt2lang"} if languages else {}
    table = replace(RawTable.from_records(directory, records), headers=headers)
    table = resolve_table_paths(table, directory, context)
    return build_corpus(table, split, parse_locale(directory.name), context)
