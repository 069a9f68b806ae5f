"""Checks that a command's output paths are writable, which run before any computation."""

import os
from pathlib import Path

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath

# Where Ray unpacks a job's --working-dir, against which the job's relative paths resolve.
_RAY_WORKING_DIR = "/runtime_resources/working_dir_files/"


def check_writable(target: StoragePath) -> None:
    check_persistent(target)
    if not target.is_local:
        return
    ancestor = next(parent for parent in Path(target.path).parents if parent.exists())
    if not ancestor.is_dir():
        raise UserError(f"Can't write {target}: {ancestor} is a file. Choose another path.")
    if not os.access(ancestor, os.W_OK):
        raise UserError(f"Can't write {target}: {ancestor} is read-only. Choose another path.")


def check_output_file(file: StoragePath, overwrite: bool) -> None:
    check_writable(file)
    if file.is_dir():
        raise UserError(f"{file} is a directory. Choose another name.")
    if file.exists() and not overwrite:
        raise UserError(f"{file} exists. Pass --overwrite, or choose another path.")


def check_persistent(output: StoragePath) -> None:
    if output.is_local and _RAY_WORKING_DIR in f"{output.path}/":
        name = output.path.partition(_RAY_WORKING_DIR)[2].partition("/")[2] or "."
        raise UserError(
            f"{name} is inside this job's working directory, a temporary copy that Ray deletes. "
            "Write to an absolute path on storage that every node shares, or to s3://, "
            "as in --output-dir /shared/runs/es."
        )
