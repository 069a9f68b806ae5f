"""Validation and `ray-asr evaluate`, against `generate` and faster-whisper."""

import csv
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import jiwer

from benchmarks.options import Options, print_comparison
from benchmarks.runner import build_command, run_command, time_call
from ray_asr.audio.decoding import load_audio
from ray_asr.data.clips import make_clips
from ray_asr.text.normalization import normalize_text


def benchmark_validation(options: Options) -> None:
    """A validation with cached encoder states, against `generate` and a loss forward pass."""
    import torch

    from benchmarks.peer import MAX_NEW_TOKENS, TransformersPeer, collate_examples
    from ray_asr.evaluation.validation_set import ValidationSet
    from ray_asr.model.devices import DTYPES, configure_allocator
    from ray_asr.runs.model_source import load_whisper

    table, dtype = options.get_split("dev").slice(0, options.clips), DTYPES[options.precision]
    peer = TransformersPeer(options.model, make_clips(table)[0].language, dtype)
    batch, texts = collate_examples(peer.make_examples(make_clips(table))), []
    features = batch["input_features"].to(dtype)

    @torch.no_grad()
    def validate_peer() -> None:
        tokens = peer.model.generate(features, max_new_tokens=MAX_NEW_TOKENS)
        texts.extend(peer.processor.batch_decode(tokens, skip_special_tokens=True))
        peer.model(features, labels=batch["labels"])

    peer_sec = time_call(validate_peer)
    configure_allocator()
    whisper, outputs = load_whisper(options.model), []
    whisper.model.to(dtype)
    validate = ValidationSet(whisper, table, cache_bytes=2**32).evaluate
    cold_sec, warm_sec = (time_call(lambda: outputs.append(validate()[0])) for _ in range(2))
    print_comparison(warm_sec, peer_sec, "s")
    matches = sum(a.hypothesis == b.strip() for a, b in zip(outputs[-1].clips, texts, strict=True))
    print(f"  {cold_sec:.1f} s with a cold cache; {matches} of {len(texts)} hypotheses match")


def _read_rows(directory: Path) -> list[dict[str, str]]:
    with (directory / "hypotheses.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def benchmark_evaluation(options: Options) -> None:
    """`evaluate` against a `generate` script and a faster-whisper script, including startup."""
    language = options.get_split("test")["language"][0].as_py()
    settings = {"data": options.data, "max_clips": options.clips, "precision": options.precision}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        settings["hypotheses"] = directory / "hypotheses.csv"
        seconds = time_call(run_command, build_command("evaluate", options.model, **settings))
        rows = _read_rows(directory)
        run_command(build_command("export", options.model, format="ct2-int8", output_dir=directory))
        hypotheses = {"ray-asr": [row["hypothesis"] for row in rows]}
        peer_models = {"generate": options.model, "faster-whisper": directory / "ct2-int8"}
        for peer, model in peer_models.items():
            command = [sys.executable, "-m", __name__, peer, str(model), language, name]
            print_comparison(seconds, time_call(run_command, command), "s", peer)
            hypotheses[peer] = json.loads((directory / "texts.json").read_bytes())
    indices = [index for index, row in enumerate(rows) if row["looped"] != "True"]
    references = [normalize_text(rows[index]["reference"], language) for index in indices]
    for system, texts in hypotheses.items():
        wer = jiwer.wer(references, [normalize_text(texts[index], language) for index in indices])
        matches = sum(texts[index] == rows[index]["hypothesis"] for index in indices)
        print(
            f"  {system}: WER {wer:.4f} on the {len(indices)} clips without a repetition loop; "
            f"{matches} hypotheses match ray-asr's"
        )


def _decode_with_peer(peer: str, model: str, language: str, directory: str) -> None:
    audios = [load_audio(row["path"]) for row in _read_rows(Path(directory))]
    if peer == "generate":
        from benchmarks.peer import MAX_NEW_TOKENS, TransformersPeer

        texts = TransformersPeer(model, language).transcribe(audios, max_new_tokens=MAX_NEW_TOKENS)
    else:
        from faster_whisper import WhisperModel

        greedy = {"beam_size": 1, "temperature": 0, "without_timestamps": True}
        transcribe = partial(WhisperModel(model).transcribe, language=language, **greedy)
        texts = ["".join(s.text for s in transcribe(audio)[0]).strip() for audio in audios]
    Path(directory, "texts.json").write_text(json.dumps(texts))


if __name__ == "__main__":
    _decode_with_peer(*sys.argv[1:])
