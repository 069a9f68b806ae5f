"""`ray-asr report`: regenerate report.html from the run directory."""

from ray_asr.common.errors import UserError
from ray_asr.config.report import ReportSettings
from ray_asr.reporting.page import write_report
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory


def run_command(settings: ReportSettings) -> str:
    try:
        history = RunHistory.read(RunDirectory.open(settings.run))
        return str(write_report(history, settings.embed_audio))
    except OSError as error:
        raise UserError(
            f"Can't write the report in {settings.run}: {error.strerror or error}. "
            "Check its read and write permissions, and the free disk space."
        ) from error


def print_result(file: str, settings: ReportSettings) -> None:
    print(file)
