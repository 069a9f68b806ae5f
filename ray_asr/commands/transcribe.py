"""`ray-asr transcribe`: recordings of any length as text, subtitles or JSON."""

import json
from collections.abc import Sequence

from ray_asr.cluster.inference_launch import open_job_runner
from ray_asr.common.errors import UserError
from ray_asr.config.transcribe import TranscribeSettings
from ray_asr.inference.inputs import resolve_inputs
from ray_asr.inference.transcription import (
    Transcript,
    dump_transcript,
    format_transcript,
    transcribe_inputs,
)


def run_command(settings: TranscribeSettings) -> list[Transcript]:
    inputs, transcripts = resolve_inputs(settings.files), []
    paths = [item.path for item in inputs]
    order = {path: index for index, path in enumerate(paths)}
    try:
        with open_job_runner(settings.address) as run_job:
            for transcript in transcribe_inputs(inputs, settings, run_job):
                transcripts.append(transcript)
    except UserError, KeyboardInterrupt:
        if transcripts:  # otherwise the finished transcripts would be lost
            print_result(transcripts, settings, paths)
        raise
    if len(order) == len(paths):  # a cluster returns them in completion order
        transcripts.sort(key=lambda transcript: order[transcript.path])
    return transcripts


def print_result(
    transcripts: list[Transcript], settings: TranscribeSettings, paths: Sequence[str] = ()
) -> None:
    if settings.output_dir:
        print(f"Wrote {len(transcripts)} {settings.format} transcripts to {settings.output_dir}")
    elif settings.format == "json":
        print(json.dumps(list(map(dump_transcript, transcripts)), ensure_ascii=False, indent=2))
    elif settings.format == "text":
        # A failed file gets an empty line, so that line numbers match the order of `paths`.
        texts = {transcript.path: transcript.text for transcript in transcripts}
        for path in paths or [transcript.path for transcript in transcripts]:
            print(texts.get(path, ""))
    else:
        for transcript in transcripts:
            print(format_transcript(transcript, settings.format), end="")
