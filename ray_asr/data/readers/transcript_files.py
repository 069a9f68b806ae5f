"""A directory in which each audio file has its transcript beside it: `a.wav` and `a.txt`."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.file_index import fold_name, is_audio_name
from ray_asr.data.readers.metadata import build_corpus
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.text_files import read_lines
from ray_asr.data.rows import NO_SPLIT, NO_TRANSCRIPT, Corpus
from ray_asr.text.languages import parse_locale

SUFFIXES = (".txt", ".lab")
_REMOTE_THREAD_COUNT = 32
_TIMED_TEXT = r"^(0|\d+[.,]\d+|\d{4,})\s+(\d+[.,]\d+|\d{4,})\s+\S"


def pair_files(directory: StoragePath, names: list[str]) -> dict[str, str | None]:
    """Map each audio file's name to that of its transcript."""
    transcripts = {fold_name(name): name for name in names if name.lower().endswith(SUFFIXES)}
    pairs = {}
    for name in filter(is_audio_name, names if transcripts else []):
        stems = [key := fold_name(name), key.rpartition(".")[0]]
        found = (transcripts.get(stem + suffix) for suffix in SUFFIXES for stem in stems)
        pairs[name] = next(filter(None, found), None)
        if not name.isascii() and name != name.encode(errors="replace").decode():
            raise UserError(f"The name {name!a} in {directory} is not UTF-8. Rename the file.")
    return pairs


def read_transcript_files(
    directory: StoragePath, names: list[str], context: ReadContext
) -> Corpus | None:
    """Returns None if no audio file among `names` has a transcript."""
    pairs = pair_files(directory, names)
    if not any(pairs.values()):
        return None
    # A transcript that two files share, such as a.mp3 and a.wav, is used for the first.
    owners = {transcript: name for name, transcript in reversed(pairs.items())}

    def read_record(name: str) -> dict[str, str]:
        row = {"path": str(directory / name), "text": ""}
        if (transcript := pairs[name]) is None:
            return row | {"reason": NO_TRANSCRIPT}
        row["text"] = " ".join(read_lines(directory / transcript))
        return row if owners[transcript] == name else row | {"reason": "duplicate"}

    with ThreadPoolExecutor(1 if directory.is_local else _REMOTE_THREAD_COUNT) as pool:
        table = RawTable.from_records(directory / "*.txt", list(pool.map(read_record, pairs)))
    if pc.mean(pc.match_substring_regex(table.cells["text"], _TIMED_TEXT)).as_py() > 0.5:
        raise UserError(
            f"The transcripts in {directory} start with times, as those of TIMIT, HTK and Audacity "
            "do. Remove the times, or list the clips in a table with start and end columns."
        )
    locale = parse_locale(directory.parent.name) or parse_locale(directory.name)
    corpus = build_corpus(table, NO_SPLIT, locale, context)
    unpaired = [name for name in names if name.lower().endswith(SUFFIXES) and name not in owners]
    return corpus.add_ignored({str(directory / name): "no audio of that name" for name in unpaired})
