"""The digests by which the labeling commands resume, and recognize their own outputs."""

import json
from typing import Any

import xxhash

from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_writable
from ray_asr.common.storage import StoragePath
from ray_asr.data.durations import get_file_signatures
from ray_asr.runs.model_source import ModelSource

RECORDS_DIRECTORY = ".records"
_DIGESTS_FILE = "outputs.txt"  # of every version of the output files that was written


def compute_digest(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, default=str).encode())


def compute_model_digest(model: str) -> str:
    """Changes when a run gets a new best model."""
    source = ModelSource.resolve(model)
    path = source.path / "best_model" if source.kind == "run" else source.path
    is_listed = source.kind != "hub" and path.is_dir()
    files = [str(file) for file in path.list_children()] if is_listed else [source.name]
    return compute_digest(source.name, get_file_signatures(sorted(files)))


def make_modified_error(file: StoragePath) -> UserError:
    return UserError(
        f"{file} was edited, or another program wrote it. Pass --overwrite to replace it, "
        "or choose another --output-dir."
    )


def _read_digests(root: StoragePath) -> str:
    file = root / RECORDS_DIRECTORY / _DIGESTS_FILE
    return file.read_text() if file.exists() else ""


def check_unmodified(root: StoragePath, name: str, overwrite: bool) -> None:
    """Raise UserError unless the file is missing, or is as `write_output` left it."""
    check_writable(file := root / name)
    if file.exists() and not overwrite:
        digest = xxhash.xxh3_64_hexdigest(file.read_bytes())
        if digest not in _read_digests(root):
            raise make_modified_error(file)


def write_output(root: StoragePath, name: str, content: str) -> None:
    digests = f"{_read_digests(root)}{xxhash.xxh3_64_hexdigest(content.encode())}\n"
    (root / RECORDS_DIRECTORY / _DIGESTS_FILE).write(digests)
    (root / name).write(content)
