"""Choose the clip tables among a directory's files: take what is unambiguous, refuse the rest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers import legacy
from ray_asr.data.readers.columns import MissingColumnsError
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.metadata import read_table_file
from ray_asr.data.readers.names import find_copies, is_canonical_name, is_copy_name
from ray_asr.data.rows import NO_SPLIT, SPLITS, Corpus, is_in, is_in_split, set_where

_METADATA_NAME = re.compile("manifest|metadata|^ss-corpus-", re.IGNORECASE)
# Common Voice's tables of clips that nobody has confirmed.
_UNVALIDATED_TABLES = ("other.tsv", "reported.tsv")


class NoTableError(UserError):
    """No file of a directory is a table of clips. The message is the first file's error."""


def _get_rank(name: str) -> int:
    """Of two versions of a table, the one with the lower rank is read."""
    return 0 if is_canonical_name(name) else 1 + is_copy_name(name)


def _is_version_of(corpus: Corpus, other: Corpus) -> bool:
    """Whether two tables list mostly the same audio, unlike two parts of one split."""
    shared_count = is_in(corpus.rows["path"], other.rows["path"]).sum()
    return shared_count > min(len(corpus.rows), len(other.rows)) / 2


def _has_same_clips(corpus: Corpus, other: Corpus) -> bool:
    columns, order = ["path", "text", "split"], [("path", "ascending")]
    first, second = (part.rows.select(columns).sort_by(order) for part in (corpus, other))
    return first.equals(second)


@dataclass
class _Selection:
    directory: StoragePath
    context: ReadContext
    ignored: dict[str, str]  # the reason, by file name
    errors: list[UserError] = field(default_factory=list)

    def make_ambiguity_error(self, names: Iterable[str]) -> UserError:
        names = sorted(names)
        return UserError(
            f"{self.directory} has several tables that could list its clips: {', '.join(names)}. "
            f"Pass each table to use as its own --data, as in --data {self.directory / names[0]}."
        )

    def read_group(self, names: list[str], split: str, allows_parts: bool) -> dict[str, Corpus]:
        """Read the tables of one split. Without `allows_parts`, all are versions of one table."""
        chosen: dict[str, Corpus] = {}
        for name in sorted(names, key=_get_rank):
            if not allows_parts and chosen and _get_rank(name) > _get_rank(next(iter(chosen))):
                self.ignored[name] = f"{next(iter(chosen))} was read instead"
            elif corpus := self._read_table(name, split):
                versions = (n for n, c in chosen.items() if _is_version_of(corpus, c))
                if not (rival := next(versions if allows_parts else iter(chosen), None)):
                    chosen[name] = corpus
                elif _get_rank(rival) < _get_rank(name) or _has_same_clips(corpus, chosen[rival]):
                    self.ignored[name] = f"{rival} was read instead"
                else:
                    raise self.make_ambiguity_error([rival, name])
        if not chosen and any(map(is_canonical_name, names)):
            raise self.errors[-len(names)]
        return dict(sorted(chosen.items()))

    def _read_table(self, name: str, split: str) -> Corpus | None:
        try:
            return read_table_file(self.directory / name, split, self.context)
        except MissingColumnsError as error:
            self.ignored[name] = "no audio and text columns"
            self.errors.append(error)
            return None

    def read_unsplit(self, names: list[str]) -> dict[str, Corpus]:
        """Read the metadata tables, or else the only table of clips."""
        metadata = [n for n in names if _METADATA_NAME.search(n) and not is_copy_name(n)]
        allows_parts = not any(map(is_canonical_name, metadata))
        others = [n for n in names if n not in metadata and n not in _UNVALIDATED_TABLES]
        return self.read_group(metadata, NO_SPLIT, allows_parts) or self.read_group(
            others, NO_SPLIT, allows_parts=False
        )


def _move_to_train(corpus: Corpus) -> Corpus:
    rows = set_where(corpus.rows, is_in_split(corpus.rows, NO_SPLIT), "split", "train")
    return replace(corpus, rows=rows)


def read_directory_tables(directory: StoragePath, names: list[str], context: ReadContext) -> Corpus:
    """Read the tables named after splits, else a metadata table, else the only table of clips."""
    if context.is_legacy and (selected := legacy.select_tables(names)):
        files = {directory / name: context.parse_split_name(name) for name in selected}
        return Corpus.concatenate([read_table_file(*item, context) for item in files.items()])
    copies = {name: f"a copy of {original}" for name, original in find_copies(names).items()}
    splits = context.parse_split_names(name for name in names if name not in copies)
    selection = _Selection(directory, context.add_named_splits(splits.values()), copies)
    dev, test, train = (
        selection.read_group([n for n in splits if splits[n] == split], split, allows_parts=True)
        for split in sorted(SPLITS)
    )
    held_out, unsplit = [*dev.values(), *test.values()], {}
    if not (train and (held_out or any(map(is_canonical_name, train)))):
        unsplit = selection.read_unsplit([name for name in splits if not splits[name]])
    if train and unsplit:
        if not all(map(is_copy_name, train)):
            raise selection.make_ambiguity_error([*train, *unsplit])
        selection.ignored |= dict.fromkeys(train, f"{next(iter(unsplit))} was read instead")
        train = {}
    rest = map(_move_to_train, unsplit.values()) if held_out else unsplit.values()
    if not (parts := [*held_out, *train.values(), *rest]):
        cause = f"{directory / names[0]} lists clips that are not validated. Pass it as --data."
        raise NoTableError(str(selection.errors[0]) if selection.errors else cause)
    reasons = {str(directory / name): reason for name, reason in selection.ignored.items()}
    return Corpus.concatenate(parts).add_ignored(reasons)
