"""How release 0.1.0 chose tables, only to recover the splits of the runs that it stored."""

import re

from ray_asr.data.readers.names import find_copies
from ray_asr.data.rows import NO_SPLIT

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(["dev", "val", "valid", "validation", "eval"], "dev")
_SUFFIXES = (".tsv", ".csv", ".jsonl", ".json", ".ndjson")
# The header aliases of the columns that decide a split or identify a clip.
COLUMN_ALIASES = {"speaker": "clientid speakerid speaker", "split": "split"}
COLUMN_ALIASES |= dict.fromkeys(["start", "start_ms", "end", "end_ms"], "")


def parse_split_name(name: str) -> str:
    splits = {_SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return str(splits.pop()) if len(splits) == 1 else NO_SPLIT


def select_tables(names: list[str]) -> list[str]:
    """A copy of a table is left out: it added no clip to any split."""
    copies = find_copies(names)
    names = [name for name in names if name.lower().endswith(_SUFFIXES) and name not in copies]
    by_split = list(filter(parse_split_name, names))
    if "train" in map(parse_split_name, by_split):
        return by_split
    metadata = [name for name in names if re.match(r"metadata\.|ss-corpus-", name.lower())]
    manifests = [name for name in names if re.search("manifest|metadata", name.lower())]
    if matching := metadata or by_split or manifests:
        return matching
    return names if len(names) == 1 and not names[0].endswith(".json") else []
