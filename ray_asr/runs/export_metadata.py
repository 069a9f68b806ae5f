"""The file that marks a directory as an export, and stores the metadata that its format cannot."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from ray_asr.common.errors import UserError
from ray_asr.common.records import (
    Key,
    dump_record,
    format_versioned_json,
    parse_record,
    parse_versioned_json,
)
from ray_asr.common.storage import StoragePath

METADATA_FILE = "ray_asr_export.json"
FORMAT_VERSION = 1
GGML_FILE = "ggml-model.bin"


@dataclass(frozen=True)
class ExportMetadata:
    format: Annotated[str, Key("format")]  # an export format or a quantization method
    language: Annotated[str | None, Key("language")] = None
    task: Annotated[str, Key("task")] = "transcribe"
    files: Annotated[tuple[str, ...], Key("files")] = ()  # not listed by release 0.1.0
    # The path of the run that trained the model, relative to the export. Only if both are local.
    run: Annotated[str | None, Key("run")] = None

    @property
    def is_legacy(self) -> bool:
        return not self.files

    def write(self, directory: Path) -> None:
        """Call last: it lists the other files in `directory`."""
        metadata = replace(self, files=tuple(sorted(file.name for file in directory.iterdir())))
        text = format_versioned_json(dump_record(metadata), FORMAT_VERSION, indent=2)
        (directory / METADATA_FILE).write_text(text + "\n")

    @classmethod
    def read(cls, directory: StoragePath) -> ExportMetadata | None:
        file = directory / METADATA_FILE
        if not (directory.is_dir() and file.exists()):
            return None
        try:
            content = parse_versioned_json(file.read_bytes(), FORMAT_VERSION, directory)
            return parse_record(cls, content)
        except ValueError as error:
            raise UserError(f"{file} is corrupt. Export the model again.") from error
