"""Directory listings, cached for one read of a corpus, and lookup of the names that tables list."""

import os
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from ray_asr.common.storage import StoragePath

# In order of preference, for a table that lists names without a suffix.
_AUDIO_FORMATS = "mp3 wav flac ogg opus m4a webm aac sph mp4 mkv mov avi wma aiff aif amr oga caf"
_AUDIO_FORMATS += " ts mts mpg flv wmv au ac3 wv w64 rf64 mka m4b 3gp"
AUDIO_SUFFIXES = tuple(f".{name}" for name in _AUDIO_FORMATS.split())
_MAX_PATH_DEPTH = 100


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def fold_name(name: str) -> str:
    """Remove the differences that the file systems of Windows and macOS ignore."""
    return unicodedata.normalize("NFC", name).casefold()


class _Listing:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)

    @cached_property
    def _names_by_key(self) -> dict[str, str | None]:
        """A key that several names share maps to None."""
        names: dict[str, str | None] = {}
        for name in self.names:
            key = fold_name(name)
            names[key] = None if key in names else name
        return names

    def find(self, name: str) -> str | None:
        if name in self.names or not self.names:
            return name if self.names else None
        key = fold_name(name)
        suffixes = [""] if is_audio_name(key) else ["", *AUDIO_SUFFIXES]
        return next(filter(None, (self._names_by_key.get(key + end) for end in suffixes)), None)


class FileIndex:
    """`members` are the paths of an archive's files that are not extracted yet."""

    def __init__(self, members: Iterable[str] = ()) -> None:
        self._members: dict[str, set[str]] = {}
        for member in members:
            directory, _, name = member.rpartition("/")
            self._members.setdefault(directory, set()).add(name)
        self._listings: dict[StoragePath, _Listing] = {}
        self._parents: dict[tuple[StoragePath, str], tuple[str, _Listing]] = {}

    def list_names(self, directory: StoragePath) -> list[str]:
        """Return the sorted names, except hidden files and the lock files of spreadsheets."""
        names = self._get_listing(directory).names
        return sorted(name for name in names if not name.startswith((".", "~$")))

    def exists(self, path: StoragePath) -> bool:
        with suppress(OSError, ValueError):  # a cell need not be a valid file name
            return path.name in self._members.get(path.parent.path, ()) or path.exists()
        return False

    def find(self, directory: StoragePath, relative_path: str) -> str | None:
        """Return `relative_path` as the disk spells it, or None if `directory` lacks the file.

        The exact name wins. Otherwise case and Unicode normalization are ignored, and the suffix of
        an audio file may be omitted.
        """
        # Listing a directory of a million clips takes longer than a stat for each row of a table.
        if directory.is_local and os.path.exists(f"{directory.path}/{relative_path}"):  # noqa: PTH110
            return relative_path
        parent, _, name = relative_path.rpartition("/")
        if (directory, parent) not in self._parents:
            self._parents[directory, parent] = self._find_parent(directory, parent)
        prefix, listing = self._parents[directory, parent]
        return (match := listing.find(name)) and prefix + match

    def _find_parent(self, directory: StoragePath, parent: str) -> tuple[str, _Listing]:
        if not parent:
            return "", self._get_listing(directory)
        if not self._get_listing(directory / parent).names and parent.count("/") < _MAX_PATH_DEPTH:
            parent = self.find(directory, parent) or parent
        return f"{parent}/", self._get_listing(directory / parent)

    def _get_listing(self, directory: StoragePath) -> _Listing:
        if directory not in self._listings:
            names = list(self._members.get(directory.path, ()))
            with suppress(OSError, ValueError):
                names += directory.list_names(ordered=False)
            self._listings[directory] = _Listing(names)
        return self._listings[directory]
