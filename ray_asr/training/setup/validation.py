"""A run's validation clips: its dev sample, its --val-data sets, and their weights in ranking."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.config.train import TrainSettings
from ray_asr.data.duplicates import find_shared_audio
from ray_asr.data.manifest import Manifest
from ray_asr.data.mixing import WEIGHT_COLUMN, compute_corpus_shares, normalize_weights
from ray_asr.data.non_speech import has_empty_text
from ray_asr.data.readers.hub import pin_revisions
from ray_asr.data.rows import count_values, is_in, set_column, split_paths
from ray_asr.data.timeline import join_recordings
from ray_asr.data.validation_sample import sample_stratified, sample_uniformly
from ray_asr.data.validation_sets import read_validation_set
from ray_asr.metrics.pooling import get_pooled_metric
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.provenance import ValidationPlan
from ray_asr.runs.validation_clips import get_clips_file, read_validation_clips
from ray_asr.text.vocabulary import Vocabulary

type ValidationSets = Mapping[str, pa.Table]  # the clips of each --val-data, by NAME

_SUFFIX = "-val"  # for a NAME that a --data corpus also has


def pin_source_revisions(settings: TrainSettings, stored: TrainSettings | None) -> TrainSettings:
    """Pin each hub id of --data and --val-data: to its commit in `stored`, or to the latest."""
    pinned = [*stored.data, *stored.val_sources.values()] if stored else []
    settings = settings.model_copy(update={"data": pin_revisions(settings.data, pinned)})
    return settings.replace_val_sources(pin_revisions([*settings.val_sources.values()], pinned))


def read_validation_sets(
    settings: TrainSettings, manifest: Manifest, vocabulary: Vocabulary
) -> ValidationSets:
    """Sorted by name, so that the order of the flags does not change the validation clips."""
    languages, sets = count_values(manifest.clips["language"]), {}
    default = settings.language or (manifest.language if len(languages) == 1 else "")
    for name, source in sorted(settings.val_sources.items()):
        try:
            sets[name] = read_validation_set(name, source, settings, default, vocabulary)
        except UserError as error:
            raise UserError(f"Can't use --val-data {name}={source}. {error}") from None
    return sets


def _rename_colliding_sets(
    sets: ValidationSets, manifest: Manifest, settings: TrainSettings
) -> ValidationSets:
    data_names, renamed = count_values(manifest.clips["corpus"]), {}
    for name, clips in sets.items():
        if name in data_names:
            if name in settings.rank_weights or name + _SUFFIX in {*sets, *data_names}:
                raise UserError(f"A --data corpus is named {name}. Give --val-data another NAME.")
            log_info(f"A --data corpus is named {name}, so --val-data {name} is {name}{_SUFFIX}.")
            name += _SUFFIX
        renamed[name] = set_column(clips, "corpus", name)
    return renamed


def _exclude_trained_clips(name: str, clips: pa.Table, train: pa.Table) -> pa.Table:
    """Only a set that is added to an existing run can contain clips of its train split."""
    is_trained = find_shared_audio(train, clips)[1]
    if is_trained.all():
        raise UserError(f"The run trains on every clip of --val-data {name}. Pass other audio.")
    if is_trained.any():
        log_warning(f"Leaving out {is_trained.sum():,} clips of {name} that the run trains on.")
    return clips.filter(~is_trained)


def _compute_ranking_shares(
    settings: TrainSettings, train: pa.Table, names: list[str], dev_names: list[str]
) -> dict[str, float]:
    """`names` are those of all corpora with validation clips, and `dev_names` those of --data."""
    if unknown := [name for name in settings.rank_weights if name not in names]:
        raise UserError(
            f"--rank-by {unknown[0]} is not a corpus with validation clips. "
            f"Pass one of: {', '.join(names)}."
        )
    weights = settings.rank_weights
    if not weights and WEIGHT_COLUMN in train.column_names:
        shares = compute_corpus_shares(train)
        weights = {name: shares[name] for name in dev_names if shares.get(name)}
    return normalize_weights(weights)


def _log_unvalidated_corpora(train: pa.Table, dev_names: list[str]) -> None:
    names = count_values(train["corpus"].filter(~has_empty_text(train)))
    if (missing := [name for name in names if name not in dev_names]) and len(names) > 1:
        log_warning(
            f"No dev clip is from {', '.join(missing)}, so validation does not score that audio. "
            "To score it, pass held-out clips as --val-data NAME=PATH."
        )


def _sample_clips(clips: pa.Table, settings: TrainSettings, is_stratified: bool) -> pa.Table:
    """A joined recording counts towards --val-samples as its segments do."""
    segment_count, clips = len(clips), join_recordings(clips) if settings.timeline else clips
    max_clips = -(-settings.val_samples * len(clips) // max(segment_count, 1))
    indices = sample_uniformly(len(clips), max_clips)
    weights = np.ones(len(indices))
    if is_stratified:
        indices, weights = sample_stratified(clips, max_clips)
    return clips.take(indices).append_column("weight", pa.array(weights))


def _check_same_references(clips: pa.Table) -> None:
    """Validation identifies a clip by its path."""
    texts = clips.group_by("path").aggregate([("text", "count_distinct")])
    if len(paths := texts["path"].filter(pc.greater(texts["text_count_distinct"], 1))):
        raise UserError(
            f"{paths[0]} has different texts in two validation corpora. Remove it from one, or "
            "remove that --val-data."
        )


def select_validation_clips(
    settings: TrainSettings,
    manifest: Manifest,
    train: pa.Table,
    sets: ValidationSets,
    plan: ValidationPlan | None,
) -> tuple[pa.Table, ValidationPlan]:
    """Return the clips with their `weight` and `share`, and their plan.

    `train` is the job's clips. `plan` is that of earlier results that must stay comparable.
    """
    sets, dev = _rename_colliding_sets(sets, manifest, settings), manifest.get_split("dev")
    dev_names = pc.unique(dev["corpus"]).to_pylist()
    if not settings.test_tsv:
        _log_unvalidated_corpora(train, dev_names)
    samples = [_sample_clips(dev, settings, not plan or plan.is_stratified)]
    for name, clips in sets.items():
        clips = _exclude_trained_clips(name, clips, train)
        samples.append(_sample_clips(clips, settings, is_stratified=True))
    _check_same_references(clips := pa.concat_tables(samples, promote_options="default"))
    shares = _compute_ranking_shares(settings, train, [*dev_names, *sets], dev_names)
    if plan and shares != plan.shares:
        log_info("Note: checkpoints are still ranked with the weights that the run began with.")
    shares = plan.shares if plan else shares
    is_ranked = is_in(clips["corpus"], list(shares) or dev_names)
    clips = set_column(clips, "weight", pa.array(clips["weight"].to_numpy() * is_ranked))
    share_column = pa.array([shares.get(name) for name in clips["corpus"].to_pylist()], "float64")
    if not plan:
        metric = get_pooled_metric(count_values(clips["language"].filter(is_ranked)), settings.task)
        plan = ValidationPlan(is_stratified=True, shares=shares, metric=metric)
    return clips.append_column("share", share_column), plan


def check_validation_sets_unchanged(
    run: RunDirectory, clips: pa.Table, settings: TrainSettings
) -> None:
    """Compare each --val-data with the clips that the run's earlier validations scored."""
    if not (settings.val_data and get_clips_file(run).exists()):
        return

    def list_clips(table: pa.Table, name: str) -> list[list[str]]:
        table = table.filter(is_in(table["corpus"], [name]))
        return [split_paths(table["path"])[1].to_pylist(), table["text"].to_pylist()]

    stored = read_validation_clips(run)
    for name in settings.val_sources:
        stored_name = name + _SUFFIX if name + _SUFFIX in count_values(clips["corpus"]) else name
        previous = list_clips(stored, stored_name)
        if not previous[0] or previous == list_clips(clips, stored_name):
            continue
        cause = f"The clips of --val-data {name} changed, so its earlier scores are not comparable"
        if name in settings.rank_weights:
            raise UserError(f"{cause}. Revert that, or pass a new --output-dir.")
        log_warning(f"{cause}.")
