"""`ray-asr transcribe` against faster-whisper's batched pipeline in int8, as whole commands."""

import json
import sys
import tempfile
from pathlib import Path

import jiwer

from benchmarks.options import Options, print_comparison
from benchmarks.runner import build_command, run_command, time_call
from ray_asr.data.clips import make_clips
from ray_asr.data.timeline import join_recordings
from ray_asr.text.normalization import normalize_text


def benchmark_transcription(options: Options) -> None:
    """`transcribe` on the files of the test split, against batched faster-whisper."""
    clips = make_clips(join_recordings(options.get_split("test")))
    files, language = [clip.recording_id for clip in clips], clips[0].language
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_command(build_command("export", options.model, format="ct2-int8", output_dir=directory))
        settings = {"language": language, "beam_size": options.beam_size, "output_dir": directory}
        settings["precision"] = options.precision
        command = build_command("transcribe", options.model, *files, **settings)
        seconds = time_call(run_command, command)
        command = [sys.executable, "-m", "benchmarks.faster_whisper_peer", f"{name}/ct2-int8"]
        command += [language, str(options.beam_size), f"{name}/peer.json", *files]
        print_comparison(seconds, time_call(run_command, command), "s", "faster-whisper")
        texts = [(directory / f"{Path(file).stem}.txt").read_text() for file in files]
        peer_texts = json.loads((directory / "peer.json").read_bytes()).values()
    references = [normalize_text(clip.text, language) for clip in clips]
    for system, hypotheses in (("ray-asr", texts), ("faster-whisper", peer_texts)):
        wer = jiwer.wer(references, [normalize_text(text, language) for text in hypotheses])
        print(f"  {system}: WER {wer:.4f} on {len(files)} files")
