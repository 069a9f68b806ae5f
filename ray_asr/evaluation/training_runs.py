"""Find the runs that trained a model, and their clip lists."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.data import DataSettings
from ray_asr.data.clip_list import ClipList
from ray_asr.data.sources import PATH_SETTINGS
from ray_asr.runs.clip_list_file import read_clip_list
from ray_asr.runs.clip_list_recovery import (
    CorpusChangedError,
    read_ranked_val_data,
    read_stored_validation_clips,
    recover_clip_list,
)
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.model_source import ModelSource

_MAX_DEPTH = 3  # as of RUN/study/models/METHOD and RUN/set_aside/rewound/CHECKPOINT


def find_training_run(source: ModelSource) -> RunDirectory | None:
    if source.kind not in ("export", "checkpoint"):
        return source.find_run()
    path = source.path
    if source.export and source.export.run and path.is_local:
        run = RunDirectory(StoragePath.parse(Path(path.path, source.export.run)))
        if run.is_run:
            return run
    with suppress(OSError):  # credentials may cover only the model's own prefix
        for _ in range(_MAX_DEPTH):
            if (path := path.parent).name and path.is_dir() and RunDirectory(path).is_run:
                return RunDirectory(path)
    return None


def _find_runs(sources: Sequence[ModelSource]) -> list[RunDirectory]:
    """Return each source's run, followed by the runs whose models that one started from."""
    runs: list[RunDirectory] = []
    for source in sources:
        run = find_training_run(source)
        while run and run not in runs and run.is_run and (run / "config.yaml").exists():
            runs.append(run)
            base_model, run = run.read_settings().model, None
            with suppress(UserError, OSError):  # the base model need not be accessible any more
                run = find_training_run(ModelSource.resolve(base_model or ""))
    return runs


def _list_corpus_candidates(stored: DataSettings, given: DataSettings) -> Iterator[DataSettings]:
    """Yield the run's own settings, and then the same with the given paths, in case it moved."""
    yield stored
    paths = {name: getattr(given.resolve_paths(), name) for name in PATH_SETTINGS}
    yield stored.model_copy(update=paths)
    for source in paths["data"] if len(paths["data"]) > 1 else []:
        yield stored.model_copy(update=paths | {"data": [source]})


def _load_clip_list(run: RunDirectory, settings: DataSettings) -> ClipList:
    if clip_list := read_clip_list(run, None):
        return clip_list
    if checkpoint := next(run.open_complete(run.list_newest_first()), None):
        for candidate in _list_corpus_candidates(run.read_settings(), settings):
            with suppress(UserError, OSError, ValueError, CorpusChangedError):
                return recover_clip_list(run, checkpoint.state.provenance, candidate).clip_list
    return replace(ClipList.from_rows(read_stored_validation_clips(run), ""), is_complete=False)


def load_clip_lists(sources: Sequence[ModelSource], settings: DataSettings) -> list[ClipList]:
    """A run that stores no list is looked for in its own corpus, and then in that of `settings`."""
    return [
        clip_list
        for run in _find_runs(sources)
        for clip_list in [_load_clip_list(run, settings), *read_ranked_val_data(run)]
    ]
