"""Resolving MODEL: a hub id, a model directory, a run, a checkpoint, an export or a `.pt` file.

torch is imported only when weights are loaded.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ray_asr.common.errors import UserError
from ray_asr.common.hub import fetch_model, read_model_file, resolve_hub_id
from ray_asr.common.storage import StoragePath
from ray_asr.runs.checkpoint import INDEX_FILE, Checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.export_metadata import GGML_FILE, ExportMetadata
from ray_asr.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from ray_asr.model.whisper import Whisper
    from ray_asr.runs.original_checkpoint import OriginalCheckpoint


def is_original_checkpoint(path: StoragePath) -> bool:
    return path.name.endswith(".pt") and path.exists() and not path.is_dir()


@dataclass(frozen=True)
class ModelSource:
    kind: Literal["hub", "directory", "export", "run", "checkpoint", "original"]
    name: str  # the hub id or the absolute path, valid from any working directory
    export: ExportMetadata | None = None

    @classmethod
    def resolve(cls, model: str | Path) -> ModelSource:
        """A nonexistent path resolves to the kind `directory`, and raises when it is read."""
        if hub_id := resolve_hub_id(str(model)):
            return cls("hub", hub_id)
        path = StoragePath.parse(model)
        path = path.parent if path.name == GGML_FILE else path
        if is_original_checkpoint(path):
            return cls("original", str(path))
        if not path.is_dir():
            return cls("directory", str(path))
        if export := ExportMetadata.read(path):
            return cls("export", str(path), export)
        if (path / INDEX_FILE).exists():
            return cls("checkpoint", str(path))
        return cls("run" if RunDirectory(path).is_run else "directory", str(path))

    @property
    def path(self) -> StoragePath:
        return StoragePath.parse(self.name)

    def find_run(self) -> RunDirectory | None:
        """The run directory at this path, or at its parent or grandparent."""
        paths = [] if self.kind == "hub" else [self.path, self.path.parent, self.path.parent.parent]
        runs = (RunDirectory(path) for path in paths if path.is_dir())
        return next((run for run in runs if run.is_run or (run / "train_log.csv").exists()), None)

    def find_step(self) -> int | None:
        """The training step of the weights, for a checkpoint, run, best_model or final_model."""
        if self.kind == "checkpoint":
            return Checkpoint.open(self.path).step
        model = self.path / "best_model" if self.kind == "run" else self.path
        key = {"best_model": "best_step", "final_model": "step"}.get(model.name)
        return RunDirectory(model.parent).read_summary().get(key) if key else None

    def find_local_directory(self) -> Path | None:
        """The Hugging Face directory with the weights, if there is one on a disk or on the hub."""
        path = self.path / "best_model" if self.kind == "run" else self.path
        if self.kind in ("original", "checkpoint") or not path.is_local:
            return None
        if self.kind == "run":
            return fetch_model(str(path), weights=True) if path.exists() else None
        return fetch_model(self.name, weights=True)

    def load(self) -> Whisper:
        """The unquantized weights, in fp32 on the CPU. For a run, those of its best model."""
        from ray_asr.model.whisper import load_pretrained
        from ray_asr.runs.checkpoint_models import load_from_checkpoint, load_from_original

        if self.kind == "original":
            return load_from_original(self._original)
        if self.kind == "checkpoint":
            return load_from_checkpoint(Checkpoint.open(self.path))
        if self.kind == "run":
            if not (self.path / "best_model").exists():
                raise UserError(
                    f"{self.name} has no validated model yet. Wait for the first validation, "
                    "or pass one of its checkpoints."
                )
            return load_whisper(str(self.path / "best_model"))
        if self.path.is_local:
            return load_pretrained(fetch_model(self.name, weights=True))
        if not self.path.is_dir():
            raise UserError(f"There is no model directory, run or checkpoint at {self.name}.")
        with self.path.open_local() as directory:
            return load_pretrained(fetch_model(str(directory), weights=True))

    @cached_property
    def config(self) -> dict[str, Any]:
        """config.json, read without the weights."""
        return self._parse_file("config.json", json.loads)

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        return self._parse_file("generation_config.json", json.loads)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The tokenizer and special tokens, read without the weights."""
        generation = self.generation_config
        return Vocabulary.from_json(self._parse_file("tokenizer.json", bytes.decode), generation)

    @cached_property
    def _original(self) -> OriginalCheckpoint:
        from ray_asr.runs.original_checkpoint import read_original_checkpoint

        return read_original_checkpoint(self.path)

    def _parse_file[T](self, name: str, parse: Callable[[bytes], T]) -> T:
        if self.kind == "original":
            return ModelSource.resolve(self._original.resolve_base_model())._parse_file(name, parse)
        directory = self.path
        if self.kind == "run":
            best_model = directory / "best_model"
            directory = best_model if best_model.exists() else RunDirectory(directory).shared
        elif self.kind == "checkpoint":
            return parse(Checkpoint.open(directory).open_shared().read_file(name))
        try:
            if self.kind in ("hub", "directory") and directory.is_local:
                return parse(read_model_file(fetch_model(self.name, weights=False), name))
            return parse((directory / name).read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(
                f"Can't read {name} of {self.name} ({error}). Export or copy the model again."
            ) from error


def load_whisper(model: str | Path) -> Whisper:
    return ModelSource.resolve(model).load()
