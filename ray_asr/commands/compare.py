"""`ray-asr compare`: runs side by side."""

from ray_asr.common.output_paths import check_output_file
from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table
from ray_asr.config.compare import CompareSettings
from ray_asr.reporting.run_comparison import RunComparison, compare_runs
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.history import RunHistory


def run_command(settings: CompareSettings) -> RunComparison:
    if settings.output:
        check_output_file(StoragePath.parse(settings.output), settings.overwrite)
    comparison = compare_runs([RunHistory.read(RunDirectory.open(run)) for run in settings.runs])
    if settings.output:
        StoragePath.parse(settings.output).write(comparison.render_page())
    return comparison


def print_result(comparison: RunComparison, settings: CompareSettings) -> None:
    tables = [f"{title}\n{format_table(rows)}" for title, rows in comparison.format_tables()]
    print("\n\n".join(tables + [f"Wrote {settings.output}"] * bool(settings.output)))
