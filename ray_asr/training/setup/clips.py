"""A job's clips: a new run reads and splits its corpus, and a resumed run keeps its clip list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.config.train import TrainSettings
from ray_asr.data.clip_list import ClipList
from ray_asr.data.clips import CLIP_COLUMNS
from ray_asr.data.manifest import Manifest, format_counts
from ray_asr.data.mixing import add_corpus_weights
from ray_asr.data.restored_manifest import RestoredManifest, restore_manifest
from ray_asr.data.rows import count_values, is_in_split
from ray_asr.data.sampler import RemovedClips
from ray_asr.data.sources import PATH_SETTINGS, name_sources
from ray_asr.data.validation_sets import drop_held_out_clips
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.clip_list_file import read_clip_list
from ray_asr.runs.clip_list_recovery import CorpusChangedError, recover_clip_list
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.provenance import (
    ValidationPlan,
    describe_corpus_changes,
    describe_setting_changes,
)
from ray_asr.text.languages import to_whisper_code
from ray_asr.text.vocabulary import Vocabulary
from ray_asr.training.setup.resume import make_resume_error
from ray_asr.training.setup.validation import ValidationSets, read_validation_sets

CorpusReader = Callable[[DataSettings, Vocabulary], Manifest]

# The settings that select clips. A changed --language shows as a change of the clips' languages.
_FILTER_SETTINGS = [
    name
    for name in DataSettings.model_fields
    if name not in (*PATH_SETTINGS, "language", "max_bad_share")
]
_MAX_PATHS_SHOWN = 10


@dataclass(frozen=True)
class JobClips:
    manifest: Manifest
    clip_list: ClipList
    corpus_names: Sequence[str]  # the run's name for each source, in the order of the settings
    validation_sets: ValidationSets
    removed: RemovedClips = field(default_factory=dict)
    sibling_plan: ValidationPlan | None = None  # of an earlier trial on the same clips

    def select_train_clips(self, weights: Sequence[float]) -> pa.Table:
        """Return the table for the sampler. `weights` is --data-weight."""
        clips = self.manifest.get_split("train").select([*CLIP_COLUMNS, "corpus"])
        return add_corpus_weights(clips, self.corpus_names[: len(weights)], weights)


def _format_paths(rows: pa.Table) -> str:
    paths = rows["path"].slice(0, _MAX_PATHS_SHOWN).to_pylist()
    return ", ".join(paths) + f" and {len(rows) - len(paths):,} more" * (len(rows) > len(paths))


def _check_restored(restored: RestoredManifest, max_bad_share: float) -> None:
    """Raises CorpusChangedError if the run would not continue on the data that it began with."""
    changes, lost = [], restored.lost
    for split in count_values(restored.edited["split"]):
        edited = restored.edited.filter(is_in_split(restored.edited, split))
        changes.append(f"the {split} texts differ, or their languages do: {_format_paths(edited)}")
    counts, lost_counts = (
        count_values(restored.manifest.clips["split"]),
        count_values(lost["split"]),
    )
    has_empty_split = not counts.get("train") or lost_counts.get("dev") == counts.get("dev")
    if has_empty_split or len(lost) > max_bad_share * restored.used_count:
        limit = "a complete split" if has_empty_split else f"over --max-bad-share {max_bad_share:g}"
        changes.append(
            f"{len(lost):,} of the run's {restored.used_count:,} clips can't be used, which is "
            f"{limit} ({format_counts(lost['reason'])}): {_format_paths(lost)}"
        )
    if changes:
        raise CorpusChangedError(changes)


def _log_lost_clips(lost: pa.Table) -> None:
    if len(lost):
        log_warning(
            f"{len(lost):,} of the run's clips are now dropped ({format_counts(lost['reason'])}): "
            f"{_format_paths(lost)}. Training skips them, and validation skips the unreadable ones."
        )


def _log_changes(restored: RestoredManifest) -> None:
    _log_lost_clips(restored.lost)
    if len(replaced := restored.replaced):
        log_warning(
            f"The audio of {len(replaced):,} clips changed since the run began "
            f"({format_counts(replaced['split'])}): {_format_paths(replaced)}."
        )
    if len(added := restored.added):
        log_warning(
            f"{len(added):,} clips were added after the run began, and are not used: "
            f"{_format_paths(added)}. To train on them, pass the run as --model with a new "
            "--output-dir."
        )


def _load_clip_list(
    checkpoint: Checkpoint, settings: TrainSettings, vocabulary: Vocabulary
) -> ClipList:
    run, provenance = RunDirectory(checkpoint.directory.parent.parent), checkpoint.state.provenance
    if clip_list := read_clip_list(run, provenance):
        return clip_list
    recovered = recover_clip_list(run, provenance, settings, vocabulary)
    for change in recovered.changes:
        log_info(f"Note: {change}.")
    _log_lost_clips(recovered.newly_dropped)
    return recovered.clip_list


def _restore_clips(
    checkpoint: Checkpoint, settings: TrainSettings, vocabulary: Vocabulary
) -> JobClips:
    clip_list = _load_clip_list(checkpoint, settings, vocabulary)
    restored = restore_manifest(clip_list, settings, vocabulary)
    pa.default_memory_pool().release_unused()
    _check_restored(restored, settings.max_bad_share)
    _log_changes(restored)
    sets = read_validation_sets(settings, restored.manifest, vocabulary)
    return JobClips(restored.manifest, clip_list, restored.corpus_names, sets, restored.removed)


def _read_new_clips(
    settings: TrainSettings, vocabulary: Vocabulary, read_corpus: CorpusReader
) -> tuple[Manifest, ValidationSets]:
    manifest = read_corpus(settings, vocabulary)
    if sets := read_validation_sets(settings, manifest, vocabulary):
        manifest = drop_held_out_clips(manifest, pa.concat_tables(sets.values()))
    return manifest, sets


def _check_data_weights(settings: TrainSettings) -> None:
    if not (weights := settings.data_weight):
        return
    if settings.train_tsv:
        raise UserError("--train-tsv replaces the corpora that --data-weight weights. Omit one.")
    if len(weights) != len(settings.data) or not any(weights):
        raise UserError(
            f"--data-weight is {', '.join(f'{weight:g}' for weight in weights)} for "
            f"{len(settings.data)} --data. Pass one weight for each --data, at least one above 0."
        )


def _describe_filter_changes(checkpoint: Checkpoint, settings: TrainSettings) -> list[str]:
    stored = checkpoint.state.settings.model_dump()
    return list(describe_setting_changes(stored, settings.model_dump(), _FILTER_SETTINGS))


def _has_same_data(checkpoint: Checkpoint, settings: TrainSettings) -> bool:
    stored = checkpoint.state.settings
    # The stored language is resolved: it is set even if --language was not passed.
    codes = {to_whisper_code(name or "") for name in (settings.language, stored.language)}
    return (
        all(getattr(stored, name) == getattr(settings, name) for name in PATH_SETTINGS)
        and (not settings.language or len(codes) == 1)
        and not _describe_filter_changes(checkpoint, settings)
    )


def _find_sibling_checkpoint(
    siblings: Sequence[RunDirectory], settings: TrainSettings
) -> Checkpoint | None:
    latest = filter(
        None, (next(run.open_complete(run.list_newest_first()), None) for run in siblings)
    )
    return next((checkpoint for checkpoint in latest if _has_same_data(checkpoint, settings)), None)


def load_job_clips(
    settings: TrainSettings,
    vocabulary: Vocabulary,
    read_corpus: CorpusReader,
    checkpoint: Checkpoint | None,
    siblings: Sequence[RunDirectory],
) -> JobClips:
    """`checkpoint` is None for a new run, which then shares the clips of a matching sibling."""
    _check_data_weights(settings)
    if checkpoint:
        try:
            if setting_changes := _describe_filter_changes(checkpoint, settings):
                manifest = _read_new_clips(settings, vocabulary, read_corpus)[0]
                fingerprint = manifest.compute_fingerprint()
                if changes := describe_corpus_changes(
                    checkpoint.state.provenance.corpus, fingerprint
                ):
                    raise CorpusChangedError(setting_changes + changes)
            return _restore_clips(checkpoint, settings, vocabulary)
        except CorpusChangedError as error:
            raise make_resume_error(checkpoint, error.changes) from None
    manifest, sets = _read_new_clips(settings, vocabulary, read_corpus)
    sibling = _find_sibling_checkpoint(siblings, settings)
    plan = sibling.state.provenance.validation if sibling else None
    if not sibling or sibling.state.provenance.corpus == manifest.compute_fingerprint():
        return JobClips(manifest, manifest.make_clip_list(), name_sources(settings), sets, {}, plan)
    try:
        return replace(_restore_clips(sibling, settings, vocabulary), sibling_plan=plan)
    except CorpusChangedError as error:
        raise UserError(
            f"The corpus differs from that of the sweep's earlier trials: {error}. "
            "Revert that, or pass a new --output-dir."
        ) from None
