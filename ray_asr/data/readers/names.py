"""What the name of a file, a directory or a sheet implies about its contents."""

import re
from collections.abc import Iterable

from ray_asr.data.rows import NO_SPLIT

LJSPEECH_FILE_NAME = re.compile(r"LJ\d{3}-\d{4}")
_EVAL = "eval"  # dev to Hugging Face, and test to Kaldi
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(["dev", "devel", "development", "val", "valid", "validate"], "dev")
_SPLIT_WORDS |= {"validation": "dev", "eval": _EVAL, "evaluation": _EVAL}
_NEUTRAL_WORDS = {"metadata", "manifest", "data", "dataset", "set", "split", "list"}
_NEUTRAL_SUFFIX = re.compile(rf"(?<=.)({'|'.join(sorted(_NEUTRAL_WORDS))})$")
_COPY_MARKER = re.compile(
    r"(?<![a-z])(copy|copia|cópia|copie|kopie|kopia|копия|backup|bak|old|orig|conflicted)(?![a-z])"
    r"|\(\d+\)|副本|コピー"
)


def _parse_split_word(word: str) -> str:
    return _SPLIT_WORDS.get(_NEUTRAL_SUFFIX.sub("", word), NO_SPLIT)


def _parse_name(name: str) -> str:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = set(map(_parse_split_word, words)) - {NO_SPLIT}
    if len(splits) > 1 and "train" not in splits:  # as in test_dev93 and test_eval92
        return "dev" if "dev" in splits else "test"
    return splits.pop() if len(splits) == 1 else NO_SPLIT


def parse_split_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to its split, if any. `eval` is test beside a dev, and otherwise dev."""
    splits = {name: _parse_name(name) for name in names}
    meaning = "test" if "dev" in splits.values() else "dev"
    return {name: meaning if split == _EVAL else split for name, split in splits.items()}


def parse_split_name(name: str) -> str:
    """Return the split that a name such as `devset.csv` or `dev-clean` implies, if any."""
    return parse_split_names([name])[name]


def is_plain_split_name(name: str) -> bool:
    """Whether `name` says no more than `train` or `test_set` do."""
    words = [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in _NEUTRAL_WORDS]
    return len(words) == 1 and bool(_parse_split_word(words[0]))


def _get_stem(name: str) -> str:
    return name.lower().removesuffix(".gz").rpartition(".")[0]


def is_canonical_name(name: str) -> bool:
    """Whether a table's name says no more than `metadata.csv` or `train_manifest.json` do."""
    words = set(re.findall(r"[^\W_]+", stem := _get_stem(name)))
    is_metadata = words <= _NEUTRAL_WORDS and not words.isdisjoint({"metadata", "manifest"})
    return is_metadata or is_plain_split_name(stem)


def is_copy_name(name: str) -> bool:
    """Whether `name` is marked as file managers, browsers and people mark a copy."""
    return bool(_COPY_MARKER.search(name.lower()))


def find_copies(names: Iterable[str]) -> dict[str, str]:
    """Map each name that is another one with a copy's marker to that other one."""

    def get_key(name: str) -> str:
        return re.sub(r"[\W_]", "", _COPY_MARKER.sub("", name.lower().replace("copy of", "")))

    keys = {name: get_key(name) for name in names}
    originals = {key: name for name, key in keys.items() if not is_copy_name(name)}
    copies = (name for name, key in keys.items() if is_copy_name(name) and key in originals)
    return {name: originals[keys[name]] for name in copies}
