"""A short, unique name for each corpus, for the manifest's `corpus` column."""

import re
from collections.abc import Sequence

from ray_asr.config.data import HUB_ID, is_hub_id, resolve_source

_FILE_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|jsonl?|xlsx|parquet|scp|tar|tgz|gz|bz2|xz))+$", re.I)
_MAX_PARTS = 4


def _split_source(source: str) -> list[str]:
    """Return the parts of a path or a hub id, without URI options, file suffixes or revision."""
    if is_hub_id(source) and (match := HUB_ID.fullmatch(source)):
        path = "-".join(filter(None, [match["repo"], match["config"]]))
    else:
        path = source.partition("?")[0] if "://" in source else resolve_source(source)
    parts = _FILE_SUFFIXES.sub("", path.rstrip("/")).split("/")
    return list(filter(None, (re.sub(r"[^\w.-]+", "-", part).strip("-") for part in parts)))


def name_corpora(sources: Sequence[str]) -> list[str]:
    """Each name is the source's last path part, after the parent directories that it needs."""
    paths, names = [_split_source(source) or ["corpus"] for source in sources], []
    for path in paths:
        others = [other for other in paths if other != path]
        lengths = (n for n in range(1, _MAX_PARTS) if all(path[-n:] != o[-n:] for o in others))
        name = base_name = "-".join(path[-next(lengths, _MAX_PARTS) :])
        number = 1
        while name in names:
            name = f"{base_name}-{(number := number + 1)}"
        names.append(name)
    return names
