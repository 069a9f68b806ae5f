"""What every reader of one `--data` source needs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from ray_asr.config.data import DataSettings
from ray_asr.data.readers import legacy, names
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.file_index import FileIndex
from ray_asr.data.rows import SPLITS


@dataclass(frozen=True)
class ReadContext:
    settings: DataSettings
    # Other splits may be left out, if they would have to be downloaded.
    splits: Collection[str] = SPLITS
    is_legacy: bool = False  # whether to find the clips and splits that release 0.1.0 found
    has_named_splits: bool = False  # whether names give both a train and a held-out table
    index: FileIndex = field(default_factory=FileIndex)
    # Extracts audio files from the source, if it is packed, so that a reader can open them.
    unpack: Callable[[Sequence[str]], None] = lambda _: None

    @property
    def query(self) -> ColumnQuery:
        columns = self.settings.audio_column, self.settings.text_column
        return ColumnQuery(("text",), *columns, self.is_legacy)

    def parse_split_names(self, siblings: Iterable[str]) -> dict[str, str]:
        if self.is_legacy:
            return {name: legacy.parse_split_name(name) for name in siblings}
        return names.parse_split_names(siblings)

    def parse_split_name(self, name: str) -> str:
        """The names of the other `--data` count as siblings of `name`."""
        sources = (PurePath(source).name for source in self.settings.data)
        return self.parse_split_names([name, *sources])[name]

    def add_named_splits(self, splits: Iterable[str]) -> ReadContext:
        """`splits` are those that the names of sibling tables imply."""
        named = set(filter(None, splits))
        return replace(self, has_named_splits=True) if "train" in named and len(named) > 1 else self
