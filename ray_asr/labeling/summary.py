"""What `align` and `label` print."""

import shlex

from ray_asr.common.console import format_duration
from ray_asr.common.tables import format_table, limit_rows
from ray_asr.labeling.outputs import LabelingResult

_MIN_USUAL_FRACTION = 0.7
_MAX_RECORDINGS_SHOWN = 10


def format_labeling_result(result: LabelingResult, output_directory: str) -> str:
    fraction = result.kept_words / max(result.words, 1)
    lines = [
        f"{result.recordings:,} recordings, {format_duration(result.audio_sec)}: "
        f"{result.segments:,} segments, {format_duration(result.labeled_sec)}, "
        f"with {fraction:.0%} of {result.words:,} words"
    ]
    if result.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in result.dropped.items())
        lines.append(f"Dropped segments: {reasons}")
    low = sorted((x, path) for path, x in result.kept_fractions.items() if x < _MIN_USUAL_FRACTION)
    if rows := [[f"{value:.0%}", path] for value, path in low]:
        lines.append("Few words were kept of these. Check their language, or use a larger model:")
        lines.append(format_table(limit_rows(rows, _MAX_RECORDINGS_SHOWN), align=">", indent=2))
    lines.append(f"Wrote {result.manifest}, and an SRT file for each recording")
    return "\n".join([*lines, f"Next: ray-asr train --data {shlex.quote(output_directory)}"])
