"""What training would keep and drop from a corpus, computed without Ray or model weights."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_output_file
from ray_asr.common.spreadsheet import format_csv
from ray_asr.common.storage import StoragePath
from ray_asr.config.inspect import InspectSettings
from ray_asr.data.filter_stages import get_supported_languages
from ray_asr.data.manifest import build_unchecked_manifest
from ray_asr.data.rows import DROPPED_COLUMNS, MANIFEST_COLUMNS
from ray_asr.data.statistics import CorpusStatistics, compute_statistics
from ray_asr.runs.model_source import ModelSource
from ray_asr.text.languages import check_languages_supported
from ray_asr.text.vocabulary import Vocabulary

_MAX_EXAMPLES_SHOWN = 3


def _load_vocabulary(model: str | None) -> Vocabulary | None:
    try:
        return ModelSource.resolve(model or "whisper-tiny").vocabulary
    except UserError:
        if model:
            raise
        log_warning("Whisper's tokenizer could not be fetched, so token counts are not checked.")
        return None


def _check_replaceable(path: str | None, has_format: Callable[[bytes], bool]) -> None:
    """Only the output of an earlier `inspect` may be overwritten, never a table of the corpus."""
    if path:
        check_output_file(file := StoragePath.parse(path), overwrite=True)
        if file.exists() and file.get_size() and not has_format(file.read_bytes()):
            raise UserError(f"{file} exists, and `inspect` did not write it. Choose another name.")


def _is_manifest(content: bytes) -> bool:
    """Every release writes the same first nine columns."""
    columns = pq.read_schema(pa.BufferReader(content)).names if content[:4] == b"PAR1" else []
    return columns[:9] == MANIFEST_COLUMNS[:9]


def _is_dropped_csv(content: bytes) -> bool:
    return content.startswith(format_csv(DROPPED_COLUMNS, []).encode())


def _log_dropped_examples(dropped: pa.Table) -> None:
    for reason in dropped["reason"].unique().to_pylist():
        if not reason.startswith("other "):
            rows = dropped.filter(pc.field("reason") == reason)
            examples = rows.slice(0, _MAX_EXAMPLES_SHOWN).to_pylist()
            names = [row["path"].rpartition("/")[2] or row["text"][:60] for row in examples]
            log_info(f"Dropped as {reason}: {', '.join(names)}{', ...' * (len(rows) > len(names))}")


def inspect_corpus(settings: InspectSettings) -> CorpusStatistics:
    """Also write the files that `settings.manifest` and `settings.dropped` name."""
    _check_replaceable(settings.manifest, _is_manifest)
    _check_replaceable(settings.dropped, _is_dropped_csv)
    vocabulary = _load_vocabulary(settings.model)
    manifest = build_unchecked_manifest(settings, vocabulary, needs_language=False)
    if settings.manifest:
        pq.write_table(manifest.clips, buffer := pa.BufferOutputStream())
        StoragePath.parse(settings.manifest).write(buffer.getvalue().to_pybytes())
    if settings.dropped:
        StoragePath.parse(settings.dropped).write(manifest.format_dropped_csv())
    _log_dropped_examples(manifest.dropped)
    try:
        manifest.check_usable(["train", "dev"], settings.max_bad_share)
        languages = manifest.clips["language"].unique().to_pylist()
        check_languages_supported(languages, get_supported_languages(vocabulary))
    except UserError as error:
        log_warning(f"Training would fail. {error}")
        return compute_statistics(manifest, str(error))
    return compute_statistics(manifest, None)
