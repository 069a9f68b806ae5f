"""Read the corpora and tables that the settings name, and merge them into one corpus."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data.corpus_names import name_corpora
from ray_asr.data.readers.columns import normalize_header
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.discovery import read_corpus, read_table_corpus, resolve_existing_path
from ray_asr.data.rows import SPLITS, Corpus, is_in_split, set_column

PATH_SETTINGS = ("data", "train_tsv", "test_tsv", "clips_dir", "durations")


@dataclass(frozen=True)
class CorpusSources:
    corpora: list[Corpus]  # one for each --data
    replacements: dict[str, Corpus]  # --train-tsv and --test-tsv, by the split that they replace

    def merge(self) -> Corpus:
        """Concatenate the sources, without the rows that a corpus lists in a replaced split."""
        corpora = self.corpora
        if splits := list(self.replacements):
            corpora = [
                replace(corpus, rows=corpus.rows.filter(~is_in_split(corpus.rows, *splits)))
                for corpus in corpora
            ]
        return Corpus.concatenate([*corpora, *self.replacements.values()])


def format_sources(settings: DataSettings) -> str:
    paths = settings.resolve_paths()
    return ", ".join(filter(None, [*paths.data, paths.train_tsv, paths.test_tsv]))


def _check_named_columns(corpora: list[Corpus], settings: DataSettings) -> None:
    """A table that lacks the column of a flag uses its default, but some table must have it."""
    tables = [table for corpus in corpora for table in corpus.tables]
    for role, name in [("audio", settings.audio_column), ("text", settings.text_column)]:
        used = {table.columns[role] for table in tables if role in table.columns}
        if name and normalize_header(name) not in map(normalize_header, used):
            raise UserError(
                f"No table in {format_sources(settings)} has the column {name}. "
                f"Correct --{role}-column, or omit it to use {', '.join(sorted(used)) or 'none'}."
            )


def name_sources(settings: DataSettings) -> list[str]:
    """Name each --data, then --train-tsv and --test-tsv. Without several --data, all share one."""
    paths = [*settings.data, *filter(None, [settings.train_tsv, settings.test_tsv])]
    return name_corpora(paths) if len(settings.data) > 1 else name_corpora(paths[:1]) * len(paths)


def read_sources(
    settings: DataSettings, is_legacy: bool = False, splits: Collection[str] = SPLITS
) -> CorpusSources:
    """`is_legacy` and `splits` are those of `ReadContext`."""
    if not (settings.data or settings.train_tsv or settings.test_tsv):
        raise UserError("There is no corpus to read. Pass one as --data PATH.")
    if settings.clips_dir:
        resolve_existing_path(settings.clips_dir)
    make_context = partial(ReadContext, settings, SPLITS if is_legacy else splits, is_legacy)
    corpora = [read_corpus(source, make_context()) for source in settings.data]
    replacements = {
        split: read_table_corpus(resolve_existing_path(path), split, make_context())
        for path, split in [(settings.train_tsv, "train"), (settings.test_tsv, "dev")]
        if path
    }
    if not any(len(corpus.rows) for corpus in [*corpora, *replacements.values()]):
        raise UserError(f"{format_sources(settings)} lists no clips: its tables have no rows.")
    _check_named_columns([*corpora, *replacements.values()], settings)
    names = iter(name_sources(settings))

    def add_name(corpus: Corpus) -> Corpus:
        return replace(corpus, rows=set_column(corpus.rows, "corpus", next(names)))

    corpora = [add_name(corpus) for corpus in corpora]
    return CorpusSources(corpora, {split: add_name(table) for split, table in replacements.items()})
