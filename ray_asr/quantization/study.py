"""The study directory, and the trial that measures one method on one device."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
import xxhash

from ray_asr.common import records
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import Clip
from ray_asr.exports import formats
from ray_asr.exports.model_card import ModelProvenance
from ray_asr.inference.model import InferenceModel, has_gpu_kernels
from ray_asr.model.whisper import Whisper
from ray_asr.quantization.results import ALL_METHODS, BASELINE, MethodResult
from ray_asr.quantization.timing import Workload, format_error, measure_in_subprocess
from ray_asr.runs.export_metadata import METADATA_FILE

STUDY_VERSION = 1


def is_static(method: str) -> bool:
    return "-static-" in method


def compute_weights_digest(whisper: Whisper) -> str:
    digest = xxhash.xxh3_64()
    for weight in whisper.model.parameters():
        digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()


def compute_clips_digest(clips: pa.Table | None) -> str:
    """Excludes paths, so that moving the corpus does not change the digest."""
    columns = clips and clips.select(["text", "duration", "language"]).to_pydict()
    return xxhash.xxh3_64_hexdigest(json.dumps(columns).encode())


@dataclass(frozen=True)
class StudyDirectory:
    root: StoragePath

    def get_model_directory(self, method: str) -> StoragePath:
        return self.root / "models" / method

    def read_conditions(self) -> dict[str, Any] | None:
        """The conditions that the stored results were measured under; None for a new study."""
        file = self.root / "study.json"
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"{self.root} is a file. Pass a directory as --output-dir.")
        if not file.exists():
            if any(not child.name.startswith(".") for child in self.root.list_children()):
                raise UserError(f"{self.root} contains other files. Pass a new --output-dir.")
            return None
        try:
            return records.parse_versioned_json(file.read_bytes(), STUDY_VERSION, self.root)
        except ValueError as error:
            raise UserError(f"{file} is corrupt. Pass a new --output-dir.") from error

    def initialize(self, conditions: dict[str, Any], calibrates: bool) -> None:
        """Write study.json. Raises UserError if the stored results have other `conditions`."""
        saved = self.read_conditions() or conditions
        if changed := [name for name in conditions if saved.get(name) != conditions[name]]:
            raise UserError(
                f"{self.root} contains a study that differs in: {', '.join(changed)}. "
                "Rerun its original command to resume it, or pass a new --output-dir."
            )
        content = {"calibrates": calibrates} | conditions
        text = records.format_versioned_json(content, STUDY_VERSION, indent=2)
        (self.root / "study.json").write(text)
        (self.root / "models").remove_partial_writes()

    def _get_row_file(self, method: str, device: str) -> StoragePath:
        return self.root / "rows" / f"{method}_{device}.json"

    def read_result(self, method: str, device: str) -> MethodResult | None:
        if not (file := self._get_row_file(method, device)).exists():
            return None
        return records.parse_record(MethodResult, json.loads(file.read_bytes()))

    def read_results(self) -> list[MethodResult]:
        results = (self.read_result(m, device) for device in ("cpu", "cuda") for m in ALL_METHODS)
        return list(filter(None, results))

    def write_result(self, result: MethodResult) -> None:
        file = self._get_row_file(result.method, result.device)
        file.write(json.dumps(records.dump_record(result)))


def get_unavailable_reason(config: Any, method: str, device: str) -> str | None:
    """Why `method` can't run on `device` for a model of `config`, or None if it can."""
    if device == "cuda" and not has_gpu_kernels(method):
        return "This method runs only on the CPU."
    try:
        formats.check_formats(config, [method])
    except UserError as error:
        return str(error)
    return None


@dataclass(frozen=True)
class Study:
    """A trial's inputs. Apart from audio, a trial reads only files in the study directory."""

    directory: StudyDirectory
    provenance: ModelProvenance
    workload: Workload
    calibration: list[Clip]
    task: str = "transcribe"

    def save_model(self, whisper: Whisper, method: str) -> None:
        if is_static(method) and not self.calibration:
            raise UserError("The calibration set is empty. Pass a larger dataset as --data.")
        format = "hf-fp32" if method == BASELINE else method
        with self.directory.get_model_directory(method).write_directory_atomically(
            last=METADATA_FILE
        ) as staging:
            formats.write_format(whisper, format, staging, self.provenance, self.calibration)

    def is_saved(self, method: str) -> bool:
        return (self.directory.get_model_directory(method) / METADATA_FILE).exists()

    def run_trial(self, method: str, device: str, threads: int) -> MethodResult:
        """Quantize, save, then measure the saved model. An exception becomes the `reason`."""
        torch.set_num_threads(threads)
        model = self.directory.get_model_directory(method)
        try:
            if not self.is_saved(method):
                self.save_model(
                    InferenceModel(str(self.directory.get_model_directory(BASELINE))).whisper,
                    method,
                )
            measurement = measure_in_subprocess(str(model), device, threads, self.workload)
            if not all(output.clips for output in measurement.sets.values()):
                raise UserError("A set has no readable clip. Check for corrupt or missing audio.")
            result = MethodResult(method, device, measurement, formats.get_weights_bytes(model))
        except Exception as error:  # each library has its own exception types
            result = MethodResult(method, device, reason=format_error(error))
        self.directory.write_result(result)
        return result
