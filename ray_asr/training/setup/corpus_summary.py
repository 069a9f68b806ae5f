"""The lines that `train` prints about a job's corpora."""

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.tables import format_table
from ray_asr.data.mixing import compute_corpus_shares
from ray_asr.data.non_speech import has_empty_text
from ray_asr.data.rows import count_values, is_in
from ray_asr.runs.provenance import ValidationPlan

_INDENT = 11


def _format_ranking(validation: pa.Table, plan: ValidationPlan) -> str:
    names = pc.unique(validation["corpus"].filter(pc.greater(validation["weight"], 0))).to_pylist()
    parts = [f"{name} ({plan.shares[name]:.1%})" if plan.shares else name for name in names]
    return f"{'Ranking':<{_INDENT}}by {plan.metric.upper() or 'error rate'} on {', '.join(parts)}"


def format_corpus_details(train: pa.Table, validation: pa.Table, plan: ValidationPlan) -> str:
    """Return complete lines. There are none for a single corpus of speech."""
    lines, shares, rows = [], compute_corpus_shares(train), []
    if count := has_empty_text(train).sum():
        lines.append(f"{'':<{_INDENT}}{count:,} of the training clips are non-speech")
    for name in dict.fromkeys([*shares, *pc.unique(validation["corpus"]).to_pylist()]):
        clips, scored = (t.filter(is_in(t["corpus"], [name])) for t in (train, validation))
        languages = ", ".join(count_values(clips["language"]) | count_values(scored["language"]))
        hours = clips["duration"].to_numpy().sum() / 3600
        cells = [f"{len(clips):,}", f"{hours:.2f}", f"{shares.get(name, 0):.1%}"]
        rows.append([name, languages, *cells, f"{len(scored):,}"])
    if len(rows) > 1:
        header = ["corpus", "language", "clips", "hours", "share", "validation clips"]
        lines += [format_table(rows, header, "<<>>>>", _INDENT), _format_ranking(validation, plan)]
    return "".join(f"{line}\n" for line in lines)
