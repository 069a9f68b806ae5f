"""The stored results of regression checks: one file for each step and weights digest."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from ray_asr.common.records import (
    Key,
    dump_record,
    format_versioned_json,
    parse_record,
    parse_versioned_json,
)
from ray_asr.common.storage import StoragePath
from ray_asr.runs.directory import RunDirectory, format_checkpoint_name

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Measurement:
    name: Annotated[str, Key("name")]  # a key of `regression_summary.CRITERIA`
    language: Annotated[str, Key("language")]  # empty unless measured on validation clips
    value: Annotated[float, Key("value")]  # from 0 to 1; higher is better
    clip_count: Annotated[int, Key("clips")]
    # Identifies the audio. Values are comparable only if their digests are equal.
    sample_digest: Annotated[str, Key("sample_digest")]


@dataclass(frozen=True)
class RegressionCheck:
    step: Annotated[int, Key("step")]
    weights: Annotated[str, Key("weights")]  # the weights file's digest
    measurements: Annotated[list[Measurement], Key("measurements")]
    # If set, the user asked for the labels' case and punctuation, so a decrease is no regression.
    learns_label_style: Annotated[bool, Key("learns_label_style")] = False


type Checks = dict[tuple[int, str], RegressionCheck]  # by step and weights digest


def _get_check_file(run: RunDirectory, step: int, weights_digest: str) -> StoragePath:
    name = format_checkpoint_name("regression", step)
    return run.validations / f"{name}_{weights_digest[:8]}.json"


def write_check(run: RunDirectory, check: RegressionCheck) -> None:
    text = format_versioned_json(dump_record(check), FORMAT_VERSION, indent=1)
    _get_check_file(run, check.step, check.weights).write(text)


def read_checks(run: RunDirectory) -> Checks:
    """A corrupt file is skipped, so that its check is repeated."""
    checks = {}
    for file in run.validations.list_children("regression_step-"):
        with suppress(ValueError):
            content = parse_versioned_json(file.read_bytes(), FORMAT_VERSION, file)
            check = parse_record(RegressionCheck, content)
            checks[check.step, check.weights] = check
    return checks


def find_first_check(checks: Checks, first_step: int) -> RegressionCheck | None:
    return next((check for check in checks.values() if check.step == first_step), None)
