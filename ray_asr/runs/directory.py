"""The layout of a run directory, and selecting the checkpoint to resume from."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import yaml

from ray_asr.common.credentials import extract_stored_credentials
from ray_asr.common.errors import UserError
from ray_asr.common.records import Key, dump_record, parse_record, parse_versioned_json
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.runs.checkpoint import (
    CHECKPOINT_FILES,
    INDEX_FILE,
    SHARED_DIRECTORY,
    Checkpoint,
    CorruptCheckpointError,
    remove_checkpoint,
)

SUMMARY_VERSION = 1
_CHECKPOINT_NAME = re.compile(r"[a-z]+_step-\d{7,}((_[wc]er-\d+\.\d+)+(_[0-9a-f]{8})?)?")


def format_checkpoint_name(kind: str, step: int) -> str:
    return f"{kind}_step-{step:07d}"


def parse_step(path: StoragePath) -> int:
    return int(path.name.partition("_step-")[2].partition("_")[0])


@dataclass(frozen=True)
class BestEntry:
    """An entry of best_meta.json, which lists the best checkpoints, best first."""

    name: Annotated[str, Key("file")]  # of the checkpoint's directory
    wer: Annotated[float, Key("wer")]
    cer: Annotated[float, Key("cer")]
    step: Annotated[int, Key("step")]


@dataclass(frozen=True)
class RunDirectory:
    root: StoragePath

    @classmethod
    def open(cls, path: str) -> RunDirectory:
        run = cls(StoragePath.parse(path))
        if not run.is_run:
            raise UserError(f"{path} is not a run directory. Pass the --output-dir of a run.")
        return run

    def __truediv__(self, name: str) -> StoragePath:
        return self.root / name

    @property
    def checkpoints(self) -> StoragePath:
        return self.root / "checkpoints"

    @property
    def shared(self) -> StoragePath:
        return self.checkpoints / SHARED_DIRECTORY

    @property
    def distillation(self) -> StoragePath:
        return self.checkpoints / "distillation"

    @property
    def validations(self) -> StoragePath:
        return self.root / "validations"

    @property
    def is_run(self) -> bool:
        return (self.shared / INDEX_FILE).exists() or self.validations.exists()

    def read_summary(self) -> dict[str, Any]:
        """summary.json under its stored keys; empty if there is none yet."""
        file = self / "summary.json"
        if not file.exists():
            return {}
        summary = parse_versioned_json(file.read_bytes(), SUMMARY_VERSION, file)
        return extract_stored_credentials(summary)

    def read_settings(self) -> TrainSettings:
        """config.yaml as the run wrote it, without validation."""
        values = yaml.safe_load((self / "config.yaml").read_bytes())
        return TrainSettings.model_construct(**extract_stored_credentials(values))

    def list_checkpoints(self, kind: str) -> list[StoragePath]:
        """The rolling, pending or best checkpoints, oldest first."""
        paths = self.checkpoints.list_children(f"{kind}_step-")
        # Exclude the original trainer's files, which have the same prefixes and must stay intact.
        paths = [path for path in paths if _CHECKPOINT_NAME.fullmatch(path.name)]
        # The directory of a deleted checkpoint remains if it contains files of the user's.
        return [path for path in paths if not CHECKPOINT_FILES.isdisjoint(path.list_names())]

    def write_best_entries(self, entries: Iterable[BestEntry]) -> None:
        text = json.dumps([dump_record(entry) for entry in entries], indent=1)
        (self.checkpoints / "best_meta.json").write(text)

    def open_best_checkpoints(self) -> list[Checkpoint]:
        """The best checkpoints, best first."""
        file = self.checkpoints / "best_meta.json"
        stored = json.loads(file.read_bytes()) if file.exists() else []
        entries = [parse_record(BestEntry, entry) for entry in stored]
        return [Checkpoint.open(self.checkpoints / entry.name) for entry in entries]

    def list_newest_first(self) -> list[StoragePath]:
        """Best checkpoints come last, since a rewind does not remove those of later steps."""
        recent = self.list_checkpoints("rolling") + self.list_checkpoints("pending")
        return sorted(recent, key=parse_step, reverse=True) + self.list_checkpoints("best")[::-1]

    @staticmethod
    def open_complete(paths: Iterable[StoragePath]) -> Iterator[Checkpoint]:
        """Skips checkpoints that are being deleted, or still being uploaded to an object store."""
        for path in paths:
            with suppress(CorruptCheckpointError):
                yield Checkpoint.open(path)

    def find_latest_checkpoint(
        self,
        on_corrupt: Callable[[StoragePath, str], None] = lambda *_: None,
        candidates: list[StoragePath] | None = None,
    ) -> Checkpoint | None:
        """The newest checkpoint that passes its checksums."""
        for path in candidates or self.list_newest_first():
            try:
                checkpoint = Checkpoint.open(path)
                checkpoint.verify()
            except CorruptCheckpointError as error:
                on_corrupt(path, error.cause)
            else:
                return checkpoint
        return None

    def queue_validation(self, checkpoint: Checkpoint) -> None:
        """The queue is the `pending` checkpoints in storage, so it survives a killed process."""
        checkpoint.copy_to(self.checkpoints / format_checkpoint_name("pending", checkpoint.step))

    def prune_rolling(self, newest_step: int, keep: int) -> None:
        """Keep the last `keep` up to `newest_step`. Later steps predate a rollback: delete them."""
        paths = self.list_checkpoints("rolling")
        kept = [path for path in paths if parse_step(path) <= newest_step][-keep:]
        for path in paths:
            if path not in kept:
                remove_checkpoint(path)

    def quarantine(self, path: StoragePath, reason: str, copy: bool = False) -> StoragePath:
        """Move `path` to `set_aside/<reason>/`. With `copy`, copy the file there instead."""
        target = (self / "set_aside" / reason / path.name).make_unused_path()
        if copy:
            target.write(path.read_bytes())
        else:
            path.move(target)
        return target
