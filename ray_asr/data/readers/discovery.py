"""Detect the layout of a `--data` source, and read it into rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from ray_asr.common.errors import UserError, suggest_match
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import is_hub_id
from ray_asr.data.readers import (
    archives,
    huggingface,
    kaldi,
    librispeech,
    own_output,
    subtitle_files,
    tables,
)
from ray_asr.data.readers.common_voice import is_common_voice, read_common_voice
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.file_index import AUDIO_SUFFIXES, FileIndex
from ray_asr.data.readers.hub import read_hub_dataset
from ray_asr.data.readers.metadata import fill_durations, read_table_file
from ray_asr.data.readers.names import find_copies, is_plain_split_name, parse_split_name
from ray_asr.data.readers.paths import AUDIO_DIRECTORIES
from ray_asr.data.readers.table_selection import NoTableError, read_directory_tables
from ray_asr.data.readers.transcript_files import read_transcript_files
from ray_asr.data.rows import NO_SPLIT, Corpus, count_values, is_in_split, set_column
from ray_asr.text.languages import to_whisper_code

_FORMATS_HINT = (
    "Pass a Common Voice directory or its .tar.gz, a directory of audio with a metadata.csv "
    "(columns file_name and text) or with a .txt, .srt or .vtt beside each file, a NeMo or Lhotse "
    "manifest, a Kaldi directory, LJSpeech, LibriSpeech or a Hugging Face dataset. For audio "
    "without text, use `ray-asr label`."
)
_LOCALE_NAME = re.compile(r"([a-z]{2,3})([-_].*)?")
_PAIRED_SUFFIXES = (".txt", ".lab", *subtitle_files.SUFFIXES, *AUDIO_SUFFIXES)
_MAX_DEPTH = 6
_MAX_SUBDIRECTORIES_TO_SCAN = 20
_TABLE_SUFFIXES = (*tables.SUFFIXES, ".parquet")


def resolve_existing_path(path: str) -> StoragePath:
    location = StoragePath.parse(path)
    try:
        if not location.exists():
            names = location.parent.list_names() if location.is_local else []
            raise UserError(f"{path} does not exist.{suggest_match(location.name, names)}")
    except OSError as error:
        raise UserError(f"Can't open {path}: {error}") from error
    return location


def _set_split(corpus: Corpus, split: str) -> Corpus:
    summaries = tuple(
        replace(table, split=split) if table.rows else table for table in corpus.tables
    )
    return replace(corpus, rows=set_column(corpus.rows, "split", split), tables=summaries)


def _read_file(file: StoragePath, split: str, context: ReadContext) -> Corpus:
    if own_output.is_dropped_list(file):
        raise UserError(f"{file} lists the clips that ray-asr dropped. Pass the corpus instead.")
    if file.name.lower().endswith(".parquet"):
        return huggingface.read_parquet([file], context)
    return fill_durations(read_table_file(file, split, context), file.parent, context)


def read_table_corpus(file: StoragePath, split: str, context: ReadContext) -> Corpus:
    """Read a table as `split`. If its split column names several, only the matching rows."""
    corpus = _read_file(file, split, context)
    if len(listed := count_values(corpus.rows["split"])) > 1:
        selected = split if split in listed or split == "train" else "test"
        corpus = replace(corpus, rows=corpus.rows.filter(is_in_split(corpus.rows, selected)))
    return _set_split(corpus, split)


@dataclass
class _TreeSearch:
    """A search for the one corpus in or under a directory."""

    context: ReadContext
    # The reason for each table that was seen. Those that are read are removed at the end.
    ignored: dict[str, str] = field(default_factory=dict)
    errors: list[NoTableError] = field(default_factory=list)

    def _list_entries(self, directory: StoragePath) -> tuple[list[str], list[str]]:
        """Return the names that are not our own output, and the subdirectories among them."""
        names = self.context.index.list_names(directory)
        # Skip files by suffix, without a stat: a directory may hold a million clips.
        others = [n for n in names if not n.lower().endswith(_PAIRED_SUFFIXES)]
        outputs = own_output.find_own_output(directory, others)
        for name in others:
            if name.lower().endswith(_TABLE_SUFFIXES):
                reason = "written by ray-asr" if name in outputs else "not selected"
                self.ignored[str(directory / name)] = reason
        others = [name for name in others if not name.startswith("__") and name not in outputs]
        subdirectories = [name for name in others if (directory / name).is_dir()]
        return [name for name in names if name not in outputs], subdirectories

    def _read_listed_corpus(
        self, directory: StoragePath, names: list[str], split: str
    ) -> Corpus | None:
        """Read the corpus that a table or an index in `directory` lists, if there is one."""
        context = self.context
        if huggingface.is_saved_dataset(names):
            self.ignored = {p: r for p, r in self.ignored.items() if not p.endswith(".json")}
            return huggingface.read_saved_dataset(directory, context)
        if is_common_voice(names):
            return fill_durations(read_common_voice(directory, context), directory, context)
        if context.settings.use_validated and "train.tsv" in names:
            raise UserError(f"{directory} has no validated.tsv. Omit --use-validated.")
        if table_names := [name for name in names if name.lower().endswith(tables.SUFFIXES)]:
            try:
                corpus = read_directory_tables(directory, table_names, context)
                return fill_durations(corpus, directory, context)
            except NoTableError as error:
                self.errors.append(error)
        if kaldi.is_kaldi_directory(names):
            return kaldi.read_kaldi(directory, split, context)
        if shard_names := [name for name in names if name.endswith(".parquet")]:
            copies = find_copies(shard_names)
            files = [directory / name for name in shard_names if name not in copies]
            return huggingface.read_parquet(files, context)
        if transcripts := librispeech.find_transcripts(directory, context):
            return librispeech.read_librispeech(directory, transcripts, context)
        return None

    def _select_subdirectories(self, directory: StoragePath, names: list[str]) -> list[str]:
        reasons = {name: f"a copy of {original}" for name, original in find_copies(names).items()}
        reasons |= {name: "its name starts with _" for name in names if name[0] == "_"}
        language = self.context.settings.language
        code = to_whisper_code(language) if language else None
        codes = {name: match[1] for name in names if (match := _LOCALE_NAME.fullmatch(name))}
        if code in codes.values():
            others = (n for n in codes if codes[n] != code and not parse_split_name(n))
            reasons |= dict.fromkeys(others, "another --language")
        self.ignored |= {f"{directory / name}/": reason for name, reason in reasons.items()}
        return [name for name in names if name not in reasons]

    def find_corpora(
        self, directory: StoragePath, split: str, depth: int
    ) -> Iterator[tuple[str | None, Corpus]]:
        """Yield each corpus in or under `directory` with its root, which splits have in common.

        Directories of transcript files have no root: they are all parts of one corpus.
        """
        names, subdirectories = self._list_entries(directory)
        if corpus := self._read_listed_corpus(directory, names, split):
            others = [name for name in subdirectories if name not in AUDIO_DIRECTORIES]
            is_saved = huggingface.is_saved_dataset(names)
            for name in [] if is_saved else others[:_MAX_SUBDIRECTORIES_TO_SCAN]:
                self._list_entries(directory / name)  # only to name the tables that are not read
            yield str(directory), corpus
            return
        corpus, names = subtitle_files.read_subtitle_files(directory, names, self.context)
        if corpus:
            yield None, corpus
        if corpus := read_transcript_files(directory, names, self.context):
            yield None, corpus
        splits = self.context.parse_split_names(
            self._select_subdirectories(directory, subdirectories)
        )
        # Beside other speakers or topics, a name such as Dev_Patel or blood_test is not a split.
        are_splits = all(splits.values()) or any(n.lower().startswith("train") for n in splits)
        for name, split in splits.items():
            if not depth:
                self.ignored[f"{directory / name}/"] = f"more than {_MAX_DEPTH} directories deep"
                continue
            for root, corpus in self.find_corpora(directory / name, split, depth - 1):
                is_split = split and (root or are_splits or name == split)
                if is_split and is_in_split(corpus.rows, NO_SPLIT, split).all():
                    yield root and str(directory), _set_split(corpus, split)
                else:
                    yield root, corpus


def _read_directory_tree(directory: StoragePath, source: str, context: ReadContext) -> Corpus:
    search, roots, parts = _TreeSearch(context), set(), []
    split = context.parse_split_name(directory.name)
    for root, corpus in search.find_corpora(directory, split, _MAX_DEPTH):
        roots.add(root or str(directory))
        parts.append(corpus)
        if len(roots) > 1:
            raise UserError(
                f"{source} contains several corpora, such as {' and '.join(sorted(roots))}. Pass "
                "each one as a separate --data, or select a locale with --language."
            )
    if not parts:
        cause = f"Found no table of clips in {source}. {_FORMATS_HINT}"
        raise UserError(f"{search.errors[0]} {_FORMATS_HINT}" if search.errors else cause)
    corpus = Corpus.concatenate(parts)
    read = {table.path.partition(", sheet ")[0] for table in corpus.tables}
    ignored = {path: corpus.ignored.get(path, why) for path, why in search.ignored.items()}
    ignored |= {
        path: why for path, why in corpus.ignored.items() if path.lower().endswith(_PAIRED_SUFFIXES)
    }
    return replace(corpus, ignored={path: why for path, why in ignored.items() if path not in read})


def _read_archive(file: StoragePath, source: str, context: ReadContext) -> Corpus:
    archive = archives.Archive(file)
    context = replace(context, index=FileIndex(archive.unpack_tables()), unpack=archive.unpack)
    corpus = _read_directory_tree(StoragePath.parse(archive.root), source, context)
    return replace(corpus, unpack=archive.unpack).rename_sources(str(archive.root), source)


def _apply_directory_name(corpus: Corpus, directory: StoragePath, context: ReadContext) -> Corpus:
    """Give a corpus without splits the split of a directory named `train`, `dev` or `test`."""
    split = (
        context.parse_split_name(directory.name)
        if is_plain_split_name(directory.name)
        else NO_SPLIT
    )
    # The only source, if named train, is still the whole corpus.
    if not split or context.is_legacy or (split == "train" and len(context.settings.data) < 2):
        return corpus
    return _set_split(corpus, split) if is_in_split(corpus.rows, NO_SPLIT).all() else corpus


def read_corpus(source: str, context: ReadContext) -> Corpus:
    names = (PurePath(source).name for source in context.settings.data)
    context = context.add_named_splits(context.parse_split_names(names).values())
    if is_hub_id(source):
        return read_hub_dataset(source, context, _read_directory_tree)
    location = resolve_existing_path(source)
    name = location.name.lower()
    if location.is_dir():
        corpus = _read_directory_tree(location, source, context)
        return _apply_directory_name(corpus, location, context)
    if name.endswith(archives.SUFFIXES):
        return _read_archive(location, source, context)
    if name == "wav.scp":
        return kaldi.read_kaldi(
            location.parent, context.parse_split_name(location.parent.name), context
        )
    if name.endswith((*_TABLE_SUFFIXES, ".txt")):
        corpus = _read_file(location, context.parse_split_name(location.name), context)
        return _apply_directory_name(corpus, location.parent, context)
    if name.endswith((".xls", ".xlsm", ".xlsb", ".ods", ".numbers")):
        raise UserError(f"{source} is not an .xlsx workbook. Save it as .xlsx or 'CSV UTF-8'.")
    if name.endswith((".zip", ".7z", ".rar")):
        raise UserError(f"Only tar archives are read directly. Extract {source} first.")
    raise UserError(f"{source} is not a corpus. {_FORMATS_HINT}")
