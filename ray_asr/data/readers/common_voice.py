"""One locale's directory of a Common Voice release."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.metadata import read_table_file
from ray_asr.data.rows import NO_SPLIT, SCHEMA, Corpus, drop_rows, is_in, is_in_split, to_mask


def is_common_voice(names: list[str]) -> bool:
    return "validated.tsv" in names or "invalidated.tsv" in names


def _drop_held_out(rows: pa.Table) -> pa.Table:
    """`validated.tsv` also lists dev and test, and other clips of their speakers and sentences."""
    train = is_in_split(rows, "train")
    for name, values in [("speaker", rows["speaker"]), ("sentence", pc.utf8_lower(rows["text"]))]:
        held_out = values.filter(~train & to_mask(pc.not_equal(values, "")))
        rows = drop_rows(rows, train & is_in(values, held_out), f"{name} in dev or test")
    return rows


def read_common_voice(directory: StoragePath, context: ReadContext) -> Corpus:
    def read_split(name: str, split: str) -> Corpus:
        file = directory / f"{name}.tsv"
        exists = file.exists()
        return read_table_file(file, split, context) if exists else Corpus(SCHEMA.empty_table())

    held_out = Corpus.concatenate([read_split("dev", "dev"), read_split("test", "test")])
    if not context.settings.use_validated and len((train := read_split("train", "train")).rows):
        hint = {str(directory / "validated.tsv"): "--use-validated trains on it"}
        return Corpus.concatenate([train, held_out]).add_ignored(hint)
    # Delta releases and small locales have no train split.
    if len(held_out.rows):
        corpus = Corpus.concatenate([read_split("validated", "train"), held_out])
        return replace(corpus, rows=_drop_held_out(corpus.rows))
    if not len((validated := read_split("validated", NO_SPLIT)).rows):
        raise UserError(
            f"{directory} has no validated clips. To use the clips without votes, "
            f"pass --data {directory / 'other.tsv'}."
        )
    return validated
