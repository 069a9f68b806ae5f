"""`ray-asr inspect`: what training would keep and drop from a corpus."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from ray_asr.common.tables import format_table, limit_rows
from ray_asr.config.inspect import InspectSettings
from ray_asr.data.source_summary import format_sources_summary
from ray_asr.data.statistics import CorpusStatistics
from ray_asr.diagnostics.corpus import inspect_corpus

_BAR_WIDTH = 40
_MAX_LABELS_SHOWN = 10


def run_command(settings: InspectSettings) -> CorpusStatistics:
    return inspect_corpus(settings)


def _format_statistics(stats: CorpusStatistics) -> Iterator[str]:
    yield format_sources_summary(stats.tables, stats.ignored_tables, stats.split_rule) + "\n"
    yield f"Language: {', '.join(filter(None, stats.languages)) or stats.language or 'not given'}\n"
    rows = [
        [name, f"{split.rows:,}", f"{split.kept:,}", f"{split.hours:.2f}", f"{split.speakers:,}"]
        for name, split in stats.splits.items()
    ]
    yield format_table(rows, ["split", "rows", "kept", "hours", "speakers"], "<>>>>")
    if stats.non_speech:
        yield f"{stats.non_speech:,} of the train clips are non-speech."
    if len(stats.corpora) > 1:
        rows = [[f"{count:,}", name] for name, count in stats.corpora.items()]
        yield "\nCorpora\n" + format_table(rows, align=">", indent=2)
    rows = [
        [f"{count:,}", f"{name}: {reason}"]
        for name, split in stats.splits.items()
        for reason, count in split.dropped.items()
    ]
    table = format_table(rows, align=">", indent=2)
    yield f"\nDropped (--dropped FILE.csv lists them)\n{table}" if rows else "\nNothing is dropped."
    for name in ("accents", "ages", "genders"):
        if any(counts := getattr(stats, name)):
            rows = [[f"{count:,}", label or "(not given)"] for label, count in counts.items()]
            yield f"\n{name.capitalize()}"
            yield format_table(limit_rows(rows, _MAX_LABELS_SHOWN), align=">", indent=2)
    if max_count := max(stats.durations.values()):
        rows = [
            [label, f"{count:,}", "#" * round(_BAR_WIDTH * count / max_count)]
            for label, count in stats.durations.items()
        ]
        yield "\nDurations\n" + format_table(rows, align=">>", indent=2)
        yield "\nOverlap between splits"
        for pair, counts in stats.overlap.items():
            yield f"  {pair}: {counts['speakers']:,} speakers, {counts['sentences']:,} sentences"
    if fill := stats.windows:
        yield "\nAudio in a 30 s window"
        yield f"  padded: {fill.padded:.0%}, one clip"
        yield f"  packed: {fill.packed:.0%}, {fill.clips_per_packed_window:.1f} clips"


def print_result(stats: CorpusStatistics, settings: InspectSettings) -> None:
    if settings.as_json:
        print(json.dumps(asdict(stats), indent=2))
    else:
        print("\n".join(_format_statistics(stats)))
