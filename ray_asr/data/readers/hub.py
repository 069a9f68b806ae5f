"""Datasets on the Hugging Face Hub. Only the splits that are needed are downloaded."""

import json
import posixpath
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import HUB_ID, is_hub_id
from ray_asr.data.readers import huggingface
from ray_asr.data.readers.cache import get_corpus_cache_directory
from ray_asr.data.readers.context import ReadContext
from ray_asr.data.readers.names import parse_split_names
from ray_asr.data.rows import NO_SPLIT, Corpus
from ray_asr.text.languages import WHISPER_LANGUAGES, to_whisper_code

type DirectoryReader = Callable[[StoragePath, str, ReadContext], Corpus]


@dataclass(frozen=True)
class _HubDataset:
    repo: str
    config: str
    commit: str

    def __str__(self) -> str:
        return f"{self.repo}{':' * bool(self.config)}{self.config}@{self.commit}"

    def download(self, **patterns: list[str]) -> StoragePath:
        from huggingface_hub import snapshot_download

        with _translate_errors(str(self)):
            return StoragePath.parse(
                snapshot_download(self.repo, repo_type="dataset", revision=self.commit, **patterns)  # type: ignore[call-overload]
            )

    def list_files(self) -> tuple[str, dict[str, list[str]]]:
        """Return the format, and each split's files. They are cached, for use offline."""
        cache_file = StoragePath.parse(get_corpus_cache_directory("hub", str(self))) / "files.json"
        if not cache_file.exists():
            import datasets

            datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # telemetry, sent to another server
            with _translate_errors(str(self)):
                builder = datasets.load_dataset_builder(
                    self.repo, self.config or None, revision=self.commit
                )
                files = {
                    str(split): [url.partition(f"@{self.commit}/")[2] for url in urls]
                    for split, urls in builder.config.data_files.items()
                }
            cache_file.write(json.dumps([builder.name, files]))
        file_format, files = json.loads(cache_file.read_bytes())
        return file_format, files


@contextmanager
def _translate_errors(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client, its transport and builders share no base class
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"{source} is not a local path, and loading it from the Hugging Face Hub failed "
            f"({cause}). Check the name and the connection. Name a subset as OWNER/NAME:CONFIG."
        ) from error


def _resolve_dataset(source: str) -> _HubDataset:
    """Resolve the revision to a commit. Offline, it is the one that was last downloaded."""
    from huggingface_hub import snapshot_download

    from ray_asr.common.hub import limit_hub_timeouts

    if source.lower().startswith("mozilla-foundation/common_voice"):
        raise UserError(
            "Common Voice left the Hugging Face Hub in 2025. Download your language's .tar.gz from "
            "Mozilla Data Collective (it needs an account) and pass that file as --data."
        )
    match = HUB_ID.fullmatch(source)
    assert match
    limit_hub_timeouts()
    with _translate_errors(source):
        snapshot = snapshot_download(
            match["repo"],
            repo_type="dataset",
            revision=match["revision"],
            allow_patterns=["README.md", ".gitattributes"],
        )
    return _HubDataset(match["repo"], match["config"] or "", Path(snapshot).name)


def pin_revisions(sources: list[str], pinned: Collection[str] = ()) -> list[str]:
    """Append its commit to each Hub id: the one in `pinned` if it is there, else the latest."""
    known = {source.rpartition("@")[0]: source for source in pinned}
    return [
        known.get(source) or str(_resolve_dataset(source)) if is_hub_id(source) else source
        for source in sources
    ]


def _select_splits(names: Collection[str], needed: Collection[str]) -> list[str]:
    """A split that the dataset lacks is held out from its train split, or else from any."""
    names = [name for name in names if not huggingface.EXCLUDED_SHARDS.match(name)] or list(names)
    splits = parse_split_names(names)
    available = set(splits.values())
    if "eval" in " ".join(names).lower():  # its meaning depends on the splits beside it
        return names
    if not available.issuperset(needed):
        needed = [*needed, "train"] if "train" in available else available
    return [name for name in names if splits[name] in (*needed, NO_SPLIT)]


def _list_skippable_directories(files: dict[str, list[str]], selected: list[str]) -> list[str]:
    """Return the directories that hold an unselected split with its table, and nothing else."""
    needed = [file for name in selected for file in files[name]]
    roots = [posixpath.commonpath(paths) for name, paths in files.items() if name not in selected]
    return [f"{root}/" for root in roots if root and not any(f.startswith(root) for f in needed)]


def read_hub_dataset(source: str, context: ReadContext, read_directory: DirectoryReader) -> Corpus:
    dataset = _resolve_dataset(source)
    file_format, files = dataset.list_files()
    selected = _select_splits(files, context.splits)
    if file_format == "webdataset":
        raise UserError(
            f"{source} is in WebDataset form, which is not read from the Hub. Download its .tar "
            "files and pass each as --data if they hold a .txt for each clip, or convert them to "
            "Parquet with `datasets`."
        )
    if file_format not in ("parquet", "arrow"):  # audio files and their tables
        skipped = _list_skippable_directories(files, selected)
        root = dataset.download(ignore_patterns=[f"{directory}*" for directory in skipped])
        directory = root / dataset.config if (root / dataset.config).is_dir() else root
        return read_directory(directory, source, context).rename_sources(str(root), str(dataset))
    root = dataset.download(allow_patterns=[file for name in selected for file in files[name]])
    open_shard = huggingface.open_parquet_shard if file_format == "parquet" else _open_arrow_shard
    shards = [
        open_shard(name, f"{dataset}/{name}", [root / file for file in files[name]])
        for name in selected
    ]
    locale = dataset.config if to_whisper_code(dataset.config) in WHISPER_LANGUAGES else ""
    ignored = {f"{dataset}/{name}": "not needed" for name in files if name not in selected}
    return huggingface.read_shards(shards, locale, context).add_ignored(ignored)


def _open_arrow_shard(name: str, source: str, files: list[StoragePath]) -> huggingface.Shard:
    import datasets

    parts = [datasets.Dataset.from_file(file.path) for file in files]
    dataset = datasets.concatenate_datasets(parts)
    return huggingface.make_dataset_shard(name, source, dataset, files[0].parent)
