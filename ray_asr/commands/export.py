"""`ray-asr export`: a model for transformers, whisper.cpp or faster-whisper."""

from typing import TYPE_CHECKING

from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table
from ray_asr.config.export import ExportSettings
from ray_asr.exports.runner import check_export_directory, export_model
from ray_asr.inference.extras import check_libraries
from ray_asr.inference.model import InferenceModel

if TYPE_CHECKING:
    from ray_asr.exports.formats import Export


def run_command(settings: ExportSettings) -> list[Export]:
    root = StoragePath.parse(settings.output_dir)
    directories = {str(format): root / format for format in settings.format}
    for directory in directories.values():
        check_export_directory(directory, settings.overwrite)
    check_libraries(*directories)
    return export_model(InferenceModel(settings.model), directories, settings.average_best)


def print_result(exports: list[Export], settings: ExportSettings) -> None:
    rows = [(item.format, f"{item.size_bytes / 1e6:,.0f} MB", item.directory) for item in exports]
    print(format_table(rows, align="<>"))
