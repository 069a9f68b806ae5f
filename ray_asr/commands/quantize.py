"""`ray-asr quantize`: the error rate, speed and size of each quantization method."""

from itertools import groupby

from ray_asr.cluster.study_launch import launch_study
from ray_asr.common.storage import StoragePath
from ray_asr.common.tables import format_table
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.quantization.results import ALL_METHODS, BASELINE, ResultRow, StudyResults
from ray_asr.quantization.workflow import prepare_study, write_study_results

_COLUMNS = ["clean", "", "hard", "", "RTF", "disk MB", "peak MB"]


def run_command(settings: QuantizeSettings) -> StudyResults:
    methods = list(dict.fromkeys([BASELINE, *(settings.method or ALL_METHODS)]))
    study, model_config = prepare_study(settings, methods)
    launch_study(study, model_config, methods, settings)
    return write_study_results(study, settings.wer_budget)


def _format_row(row: ResultRow) -> list[str]:
    if not row.error_rates:
        return [row.method, *[""] * len(_COLUMNS), row.reason]
    cells = [row.method]
    for rate in row.error_rates.values():
        change = rate.difference if row.method != BASELINE else None
        mark = "*" if change and not change.low <= 0 <= change.high else ""
        cells += [f"{rate.value:.4f}", f"{change.value:+.4f}{mark}" if change else ""]
    return [*cells, f"{row.rtf:.3f}", f"{row.size_mb:,.0f}", f"{row.peak_memory_mb:,.0f}"]


def print_result(results: StudyResults, settings: QuantizeSettings) -> None:
    metric, root = results.metric.upper(), StoragePath.parse(settings.output_dir)
    counts = results.clip_counts
    print(
        f"{metric} on {counts['clean']:,} clean and {counts['hard']:,} hard clips, "
        "with the difference from fp32 (* if its 95% interval excludes zero)"
    )
    for device, rows in groupby(results.rows, lambda row: row.device):
        print("\n" + format_table(map(_format_row, rows), [device, *_COLUMNS], "<><><>>>"))
    for device, picks in results.picks.items():
        print(f"\nWithin {results.budget:g} {metric} of fp32, on {device}")
        cells = [(title, method, str(root / "models" / method)) for title, method in picks.items()]
        print(format_table(cells, indent=2))
    print(f"\nTable and plot: {root / 'results.csv'}, {root / 'results.png'}")
