"""The checkpoint format: safetensors files, and a `checkpoint.json` index of their digests.

The index is written last, so a checkpoint is either complete or absent. Nothing is pickled.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import xxhash
from pydantic import PlainSerializer, PlainValidator

from ray_asr.common.credentials import extract_stored_credentials
from ray_asr.common.errors import UserError
from ray_asr.common.records import Key, parse_record, pop_format_version
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import LEGACY_DEFAULTS, TrainSettings
from ray_asr.model.tensors import Tensors, save_tensors
from ray_asr.runs.provenance import RunProvenance
from ray_asr.runs.train_state import TrainState

FORMAT_VERSION = 1
INDEX_FILE = "checkpoint.json"
SHARED_DIRECTORY = "shared"  # next to a run's checkpoints: frozen weights, tokenizer and config
_PARTS = ["weights", "optimizer", "rollback_weights", "rollback_optimizer"]
CHECKPOINT_FILES = frozenset([INDEX_FILE, *(f"{part}.safetensors" for part in _PARTS)])


class CorruptCheckpointError(UserError):
    def __init__(self, directory: StoragePath, cause: str) -> None:
        super().__init__(directory, cause)
        self.directory, self.cause = directory, cause

    def __str__(self) -> str:
        return f"The checkpoint {self.directory} is corrupt: {self.cause}. Use another checkpoint."


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def _hash_index(index: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(index, sort_keys=True).encode())


def _format_index(digests: Mapping[str, str], state: Mapping[str, Any]) -> str:
    index = {"format_version": FORMAT_VERSION, "files": digests, "state": state}
    return json.dumps(index | {"digest": _hash_index(index)}, indent=1)


def remove_checkpoint(directory: StoragePath) -> None:
    """Delete a checkpoint's own files. Its directory stays if the user has added others."""
    names = set(CHECKPOINT_FILES)
    with suppress(CorruptCheckpointError):
        names.update(Checkpoint.open(directory).digests)
    directory.remove_files(names, first=INDEX_FILE)


def write_checkpoint_files(
    directory: Path, parts: Mapping[str, Tensors], state: Mapping[str, Any]
) -> None:
    """Save each part as a safetensors file, then write the index of all files in `directory`."""
    for name, tensors in parts.items():
        save_tensors(tensors, directory / f"{name}.safetensors")
    digests = {file.name: _hash_file(file) for file in sorted(directory.iterdir())}
    (directory / INDEX_FILE).write_text(_format_index(digests, state))


def _restore_settings(values: dict[str, Any]) -> TrainSettings:
    """Not validated again: a resumed run combines stored and new settings without validation."""
    if unknown := values.keys() - TrainSettings.model_fields.keys():
        raise UserError(f"Unknown setting {min(unknown)} in the checkpoint. Upgrade ray-asr.")
    return TrainSettings.model_construct(**LEGACY_DEFAULTS | values)


_SETTINGS_CODEC = PlainValidator(_restore_settings), PlainSerializer(lambda s: s.model_dump())


@dataclass(frozen=True)
class CheckpointState:
    """Everything in a training checkpoint other than tensors."""

    step: Annotated[int, Key("step")]
    needs_validation: Annotated[bool, Key("validate")]
    train_state: Annotated[TrainState, Key("progress")]
    epoch_batches: Annotated[int, Key("epoch_batches")]
    provenance: Annotated[RunProvenance, Key("origin")]
    settings: Annotated[TrainSettings, Key("settings"), *_SETTINGS_CODEC]
    rollback_step: Annotated[int | None, Key("rollback_step")] = None  # of a stored snapshot


@dataclass(frozen=True)
class Checkpoint:
    directory: StoragePath
    digests: dict[str, str]
    stored_state: dict[str, Any]  # empty for the shared directory

    @classmethod
    def write(
        cls, directory: StoragePath, parts: Mapping[str, Tensors], state: Mapping[str, Any]
    ) -> Checkpoint:
        with directory.write_directory_atomically(INDEX_FILE, CHECKPOINT_FILES) as staging:
            write_checkpoint_files(staging, parts, state)
        return cls.open(directory)

    @classmethod
    def open(cls, directory: StoragePath) -> Checkpoint:
        """Read only the index. Checksums are verified when a file is read, or by `verify`."""
        try:
            index = json.loads((directory / INDEX_FILE).read_bytes())
            pop_format_version(dict(index), FORMAT_VERSION, directory)
            index_digest = index.pop("digest")
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            cause = f"{INDEX_FILE} is missing or unreadable"
            raise CorruptCheckpointError(directory, cause) from error
        if index_digest != _hash_index(index):
            raise CorruptCheckpointError(directory, f"{INDEX_FILE} fails its checksum")
        return cls(directory, index["files"], extract_stored_credentials(index["state"]))

    @property
    def step(self) -> int:
        return self.stored_state["step"]

    @cached_property
    def state(self) -> CheckpointState:
        return parse_record(CheckpointState, self.stored_state)

    @property
    def weights_digest(self) -> str:
        return self.digests["weights.safetensors"]

    def open_shared(self) -> Checkpoint:
        directory = self.directory.parent / SHARED_DIRECTORY
        if not directory.exists():
            raise UserError(
                f"{self.directory} contains only the trained weights, and {directory} with the "
                f"frozen ones is missing. Copy the run's checkpoints/{SHARED_DIRECTORY} next to it."
            )
        return Checkpoint.open(directory)

    def load_tensors(self, part: str) -> Tensors:
        from safetensors.torch import load_file

        with self._open_verified(f"{part}.safetensors") as file:
            return load_file(file)

    def read_file(self, name: str) -> bytes:
        with self._open_verified(name) as file:
            return file.read_bytes()

    def copy_config_files(self, target: Path) -> None:
        for name in self.digests:
            if not name.endswith(".safetensors"):
                (target / name).write_bytes(self.read_file(name))

    def verify(self) -> None:
        for name in self.digests:
            with self._open_verified(name):
                pass

    def copy_to(self, target: StoragePath) -> None:
        """The index is written anew, since one from release 0.1.0 may contain credentials."""
        index = _format_index(self.digests, self.stored_state)
        if (file := target / INDEX_FILE).exists() and file.read_bytes() == index.encode():
            return  # a validator may be reading that copy
        names = [name for name in self.directory.list_names() if name in self.digests]
        contents: dict[str, str | None] = {**dict.fromkeys(names), INDEX_FILE: index}
        self.directory.copy_directory(target, INDEX_FILE, contents, CHECKPOINT_FILES)

    @contextmanager
    def _open_verified(self, name: str) -> Iterator[Path]:
        if Path(name).name != name or not (self.directory / name).exists():
            raise CorruptCheckpointError(self.directory, f"{name} is missing")
        with (self.directory / name).open_local() as file:
            if _hash_file(file) != self.digests[name]:
                raise CorruptCheckpointError(self.directory, f"{name} fails its checksum")
            yield file
