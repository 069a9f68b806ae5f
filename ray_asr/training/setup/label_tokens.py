"""Removing the tokens of a run's labels from its model's `suppress_tokens`."""

import json
from collections.abc import Collection
from pathlib import Path

from ray_asr.common.console import log_info
from ray_asr.common.storage import StoragePath
from ray_asr.runs.checkpoint import INDEX_FILE, Checkpoint, write_checkpoint_files
from ray_asr.text.suppression import find_used_tokens
from ray_asr.training.job import TrainingJob

_FROZEN_FILE = "frozen.safetensors"


def find_suppressed_label_tokens(job: TrainingJob, suppressed: Collection[int] | None) -> set[int]:
    return find_used_tokens(job.packing.vocabulary, job.clips["text"], suppressed or ())


def allow_tokens(model_directory: Path, tokens: Collection[int]) -> None:
    for file in (model_directory / "config.json", model_directory / "generation_config.json"):
        config = json.loads(file.read_bytes())
        if tokens and (suppressed := config.get("suppress_tokens")):
            config["suppress_tokens"] = [token for token in suppressed if token not in tokens]
            file.write_text(json.dumps(config, indent=2) + "\n")


def update_shared_files(job: TrainingJob) -> None:
    """Allow the labels' tokens in a resumed run. Release 0.1.0 kept the base model's list."""
    shared = Checkpoint.open(job.run.shared)
    suppressed = json.loads(shared.read_file("generation_config.json")).get("suppress_tokens")
    if not (tokens := find_suppressed_label_tokens(job, suppressed)):
        return
    with job.run.shared.write_directory_atomically(last=INDEX_FILE) as directory:
        shared.copy_config_files(directory)
        allow_tokens(directory, tokens)
        write_checkpoint_files(directory, {"frozen": shared.load_tensors("frozen")}, {})
        digests = Checkpoint.open(StoragePath.parse(directory)).digests
        if digests[_FROZEN_FILE] == shared.digests[_FROZEN_FILE]:
            (directory / _FROZEN_FILE).unlink()  # the run has no index during an upload
    symbols = dict.fromkeys(job.packing.vocabulary.decode([token]) for token in sorted(tokens))
    log_info(f"Note: decoding no longer suppresses {' '.join(symbols)}, which the labels use.")
