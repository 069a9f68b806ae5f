"""A script around faster-whisper's batched pipeline: MODEL LANGUAGE BEAM_SIZE OUTPUT FILE..."""

import json
import os
import sys
from pathlib import Path

from ray_asr.audio.decoding import load_audio


def transcribe_files(model: str, language: str, beam_size: str, output: str, *files: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=os.process_cpu_count())
    pipeline, texts = BatchedInferencePipeline(whisper), {}
    for file in files:
        # faster-whisper 1.2.1 can't open a file with PyAV 19, so it gets the samples.
        segments, _ = pipeline.transcribe(load_audio(file), language, beam_size=int(beam_size))
        texts[file] = "".join(segment.text for segment in segments).strip()
    Path(output).write_text(json.dumps(texts))


if __name__ == "__main__":
    transcribe_files(*sys.argv[1:])
