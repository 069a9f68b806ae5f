"""LibriSpeech's layout: SUBSET/SPEAKER/CHAPTER/, with a `.trans.txt` beside the FLAC files."""

from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.metadata import build_corpus
from ray_asr.data.readers.names import parse_split_name
from ray_asr.data.readers.raw_table import RawTable
from ray_asr.data.readers.text_files import read_lines
from ray_asr.data.rows import Corpus


def find_transcripts(
    directory: StoragePath, context: ReadContext, depth: int = 2
) -> list[StoragePath]:
    """Find the transcripts of a subset, speaker or chapter. The last two have numeric names."""
    names = context.index.list_names(directory)
    files = [directory / name for name in names if name.endswith(".trans.txt")]
    for name in filter(str.isdigit, names if depth else []):
        files += find_transcripts(directory / name, context, depth - 1)
    return files


def read_librispeech(
    directory: StoragePath, transcripts: list[StoragePath], context: ReadContext
) -> Corpus:
    records = []
    for file in transcripts:
        for name, *words in filter(None, map(str.split, read_lines(file))):
            text = " ".join(words)
            # Whisper would learn to write in uppercase, which takes several times the tokens.
            text = text.lower() if text.isupper() else text
            path = str(file.parent / f"{name}.flac")
            records.append({"path": path, "text": text, "speaker": name.partition("-")[0]})
    table = RawTable.from_records(directory / "*.trans.txt", records)
    return build_corpus(table, parse_split_name(directory.name), "en", context)
