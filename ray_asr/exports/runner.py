"""Exporting a model to each requested format."""

from typing import TYPE_CHECKING

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_writable
from ray_asr.common.storage import INCOMPLETE_FILE, StoragePath
from ray_asr.evaluation.training_runs import find_training_run
from ray_asr.inference.model import InferenceModel
from ray_asr.runs.export_metadata import METADATA_FILE

if TYPE_CHECKING:
    from ray_asr.exports.formats import Export


def check_export_directory(directory: StoragePath, overwrite: bool) -> None:
    check_writable(directory)
    if not directory.exists() or (directory.is_dir() and not directory.list_children()):
        return
    if {METADATA_FILE, INCOMPLETE_FILE}.isdisjoint(directory.list_names()):
        raise UserError(f"{directory} exists and is not an export. Choose another --output-dir.")
    if not overwrite:
        raise UserError(f"{directory} exists. Pass --overwrite, or choose another --output-dir.")


def export_model(
    model: InferenceModel, directories: dict[str, StoragePath], average_best: int
) -> list[Export]:
    """`directories` maps each format to its output directory."""
    from ray_asr.exports import averaging, formats, model_card  # these import torch

    best = averaging.get_best_checkpoints(model.source, average_best) if average_best > 1 else []
    whisper = averaging.average_checkpoints(best) if best else model.whisper
    formats.check_formats(whisper.model.config, list(directories))
    formats.check_finite_weights(whisper)
    provenance = model_card.read_provenance(model.name, [checkpoint.step for checkpoint in best])
    model_card.warn_if_untrained(provenance, model.source)
    exports, run = [], find_training_run(model.source)
    for format, directory in directories.items():
        exports.append(export := formats.export_format(whisper, format, directory, provenance, run))
        log_info(f"{format} loads in its runtime. Test clip hypothesis: {export.hypothesis}")
    return exports
