"""Transcribing recordings of any length to text, subtitles or JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_output_file
from ray_asr.common.storage import StoragePath
from ray_asr.config.transcribe import TranscribeSettings
from ray_asr.inference.engine import DecodedRecording
from ray_asr.inference.inputs import AudioInput
from ray_asr.inference.jobs import JobRunner
from ray_asr.inference.recordings import TranscriptionError as TranscriptionError
from ray_asr.inference.recordings import decode_inputs, make_transcription_error
from ray_asr.inference.segments import Segment
from ray_asr.inference.subtitles import format_subtitles, make_cues
from ray_asr.inference.transcriber import DecodeOptions

_SUBTITLE_FORMATS = ("srt", "vtt")


@dataclass(frozen=True)
class Transcript:
    path: str
    language: str  # empty if it is to be detected, and the recording has no speech
    duration_sec: float
    text: str
    segments: list[Segment]


def dump_transcript(transcript: Transcript) -> dict[str, Any]:
    content = asdict(transcript)
    for segment in content["segments"]:
        del segment["confidence"]
        if segment["words"] is None:
            del segment["words"]
    return content


def format_transcript(transcript: Transcript, format: str) -> str:
    if format == "json":
        return json.dumps(dump_transcript(transcript), ensure_ascii=False, indent=2) + "\n"
    if format == "text":
        return transcript.text + "\n"
    return format_subtitles(make_cues(transcript.segments), format)


def resolve_output_files(
    inputs: Sequence[AudioInput], output_directory: str, suffix: str
) -> dict[str, StoragePath]:
    directory = StoragePath.parse(output_directory)
    files = {item.path: directory / f"{item.stem}.{suffix}" for item in inputs}
    for file, count in Counter(files.values()).items():
        if count > 1:
            raise UserError(f"{count} recordings would be written to {file}. Rename them.")
    return files


def _make_transcript(item: AudioInput, decoded: DecodedRecording) -> Transcript:
    language = decoded.language or ""
    return Transcript(item.path, language, decoded.duration_sec, decoded.text, decoded.segments)


def transcribe_inputs(
    inputs: Sequence[AudioInput], settings: TranscribeSettings, run_job: JobRunner
) -> Iterator[Transcript]:
    """Yield a transcript per input, after writing it to `settings.output_dir` if that is set.

    Unreadable files are skipped, and raise `TranscriptionError` after the last transcript.
    """
    output_files, is_subtitles = {}, settings.format in _SUBTITLE_FORMATS
    if settings.output_dir:
        suffix = "txt" if settings.format == "text" else settings.format
        output_files = resolve_output_files(inputs, settings.output_dir, suffix)
    elif is_subtitles and len(inputs) > 1:
        raise UserError("Subtitles need one file per recording. Pass --output-dir.")
    if settings.skip_existing:
        inputs = [item for item in inputs if not output_files[item.path].exists()]
        if skipped_count := len(output_files) - len(inputs):
            log_info(f"Skipping {skipped_count:,} recordings that have a transcript.")
    for item in inputs if output_files else ():
        check_output_file(output_files[item.path], settings.overwrite)
    options = DecodeOptions(
        beam_size=settings.beam_size,
        prompt=settings.prompt,
        timestamps=settings.format != "text",
        word_timestamps=settings.word_timestamps or is_subtitles,
        trims_windows=settings.windows == "trimmed",
    )
    failures: dict[str, str] = {}
    transcripts = []
    for transcript in decode_inputs(
        inputs, settings, options, _make_transcript, run_job, failures, settings.task
    ):
        if output_files:
            output_files[transcript.path].write(format_transcript(transcript, settings.format))
        transcripts.append(transcript)
        yield transcript
    if failures:
        raise make_transcription_error(failures, transcripts)
