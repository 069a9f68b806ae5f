"""Builds a TrainingJob: runs every check that can fail early, then initializes the run."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import pyarrow as pa

from ray_asr.audio.features import get_mel_filters
from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.output_paths import check_persistent
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import ENCODER_SETTINGS, DebugSettings, TrainSettings
from ray_asr.data.augmentation import Augmentation
from ray_asr.data.clips import PREVIOUS_TEXT
from ray_asr.data.label_styles import find_missing_styles
from ray_asr.data.packing import PackingConfig
from ray_asr.data.timeline import mark_timeline
from ray_asr.model.trainable import select_trainable
from ray_asr.runs.clip_list_file import write_clip_list
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.model_source import ModelSource
from ray_asr.runs.provenance import ValidationPlan
from ray_asr.runs.validation_clips import write_validation_clips
from ray_asr.training import disk
from ray_asr.training.job import Hyperparameters, TrainingJob
from ray_asr.training.setup import defaults, initialize, resume, validation
from ray_asr.training.setup.clips import CorpusReader, JobClips, load_job_clips
from ray_asr.training.setup.hardware import Hardware
from ray_asr.training.setup.hyperparameters import resolve_hyperparameters, resolve_length
from ray_asr.training.setup.job_summary import log_job_summary
from ray_asr.training.setup.probe import ErrorRates, probe_corpus


def resolve_run_paths[S: TrainSettings](settings: S) -> S:
    """Make paths absolute, as workers have another working directory, and default `output_dir`."""
    model = settings.model and ModelSource.resolve(settings.model).name
    source = StoragePath.parse(settings.resume) if settings.resume else None
    candidates = [source, source.parent.parent] if source else []
    dataset = Path([*settings.data, settings.train_tsv or "run"][0]).absolute().name
    new_run = f"runs/{dataset.split('.')[0]}-{PurePosixPath(model or 'whisper-small').name}"
    default = next((p for p in candidates if p.is_dir() and RunDirectory(p).is_run), new_run)
    check_persistent(output_directory := StoragePath.parse(settings.output_dir or default))
    paths = {"model": model, "resume": source and str(source), "output_dir": str(output_directory)}
    return settings.resolve_paths().model_copy(update=paths)


def _inherit_settings(settings: TrainSettings, stored: TrainSettings) -> TrainSettings:
    """Take unset hyperparameters from `stored`, and all unset settings if no dataset is given."""
    values = stored.model_dump()
    names = {f.name for f in fields(Hyperparameters) if getattr(settings, f.name) is None}
    unset = values.keys() - settings.model_fields_set
    names |= unset & set(defaults.CHOSEN_SETTINGS)
    if settings.requested_encoder_layers is None:
        names |= set(ENCODER_SETTINGS)
    if not (settings.data or settings.train_tsv):
        names |= {"data", "train_tsv", *unset - set(ENCODER_SETTINGS)}
    names -= {"resume", "address", "max_epochs", *DebugSettings.model_fields}  # per invocation
    if settings.max_epochs:
        names.discard("max_steps")
    return settings.model_copy(update={name: values[name] for name in names})


def prepare_job(
    settings: TrainSettings,
    read_corpus: CorpusReader,
    siblings: Sequence[RunDirectory] = (),
    hardware: Hardware | None = None,
) -> TrainingJob:
    """`settings` must have absolute paths, and the caller must hold the run directory's lock.

    A new run takes its clips and splits from the first of `siblings` with the same data settings.
    """
    run = RunDirectory(StoragePath.parse(settings.output_dir or ""))
    source = resume.resolve_resume_source(settings, run)
    settings = defaults.resolve_retention(settings)
    if source.checkpoint:
        settings = _inherit_settings(settings, source.checkpoint.state.settings)
        resume.check_resume_compatible(source, settings, run)
    for sibling in [] if source.checkpoint else siblings:  # a sweep's trials must be comparable
        if latest := next(sibling.open_complete(sibling.list_newest_first()), None):
            settings = defaults.apply_legacy_defaults(settings, latest.stored_state["settings"])
    stored = source.checkpoint.state if source.checkpoint else None
    settings = validation.pin_source_revisions(settings, stored.settings if stored else None)
    vocabulary = source.check_model().vocabulary
    clips = load_job_clips(settings, vocabulary, read_corpus, source.checkpoint, siblings)
    plan = stored.provenance.validation if stored and source.is_in(run) else clips.sibling_plan
    manifest, train = clips.manifest, clips.select_train_clips(settings.data_weight)
    train, sets = mark_timeline(train) if settings.timeline else train, clips.validation_sets
    dev, plan = validation.select_validation_clips(settings, manifest, train, sets, plan)
    validation.check_validation_sets_unchanged(run, dev, settings)
    job = _build_job(settings, run, source, clips, train, plan, hardware or Hardware())
    if source.checkpoint:
        resume.log_setting_changes(source.checkpoint, job.settings)
    step, max_steps = source.step, job.hyperparameters.max_steps
    if step > max_steps:
        raise UserError(
            f"The checkpoint is at step {step}, past --max-steps {max_steps}. "
            "Raise --max-steps, or pass the checkpoint as --model to count steps from 0."
        )
    if (profiled := settings.profile_range) and (profiled[1] <= step or profiled[0] > max_steps):
        log_warning(f"--profile-steps is outside steps {step + 1} to {max_steps}.")
    disk.check_disk_space(run.root, job.disk_bytes)
    if not source.is_in(run):
        initialize.claim_run_directory(run, from_original=source.original is not None)
    if source.checkpoint is None:
        initialize.initialize_run(job, source.whisper, source.original)
    elif source.resume_name:
        initialize.resume_from_checkpoint(job, source.checkpoint)
    elif source.checkpoint.state.needs_validation:
        run.queue_validation(source.checkpoint)
    if source.checkpoint:
        initialize.update_resumed_run(job)
    # Before dropped.csv and the validation clips, from which an old run's list is recovered.
    write_clip_list(run, clips.clip_list, job.provenance)
    write_validation_clips(run, dev)
    (run / "config.yaml").write(job.settings.to_yaml())
    (run / "dropped.csv").write(manifest.format_dropped_csv())
    log_job_summary(job, manifest, dev)
    return job


def _build_job(
    settings: TrainSettings,
    run: RunDirectory,
    source: resume.ResumeSource,
    job_clips: JobClips,
    clips: pa.Table,  # the train split, with its corpus weights
    plan: ValidationPlan,
    hardware: Hardware,
) -> TrainingJob:
    manifest = job_clips.manifest
    vocabulary, config = source.model_source.vocabulary, source.model_source.config
    if settings.task == "translate" and not vocabulary.tasks:
        raise UserError("An English-only model can't translate. Pass a multilingual --model.")
    provenance = replace(source.build_provenance(manifest), validation=plan)
    if not source.is_in(run):
        provenance = replace(provenance, first_step=source.step)
    if source.original and not settings.max_steps:
        # With --max-steps, the original trainer's schedule continues. Without it, a new one starts.
        provenance = replace(provenance, schedule_start=source.step)
    filters = get_mel_filters(config["num_mel_bins"])
    missing_styles = {} if settings.learn_label_style else find_missing_styles(clips)
    packing = PackingConfig(
        vocabulary, filters, settings.seed, settings.task, missing_styles=missing_styles
    )

    @cache
    def get_error_rates() -> ErrorRates:
        return probe_corpus(clips, packing, partial(hardware.run_probe, settings, source.whisper))

    width, first_step = config["d_model"], provenance.schedule_start
    length = resolve_length(settings, clips, get_error_rates, first_step)
    if not source.checkpoint:
        if source.original and settings.requested_encoder_layers is None:
            settings = settings.model_copy(update={"encoder_layers": 0})
        model = source.whisper.model
        settings = defaults.resolve_method(
            settings,
            model,
            length,
            get_error_rates,
            hardware.get_memory,
            PREVIOUS_TEXT in clips.column_names,
        )
        select_trainable(model, settings, settings.seed)
    hparams = resolve_hyperparameters(settings, length, width, get_error_rates)
    packing = replace(
        packing,
        padded=settings.windows == "padded",
        packed_share=settings.packed_share,
        timestamp_share=settings.timestamp_share,
        stutter_share=settings.stutter_share,
        prompt_share=settings.prompt_share,
        augmentation=Augmentation(tuple(settings.augment), settings.augment_share),
        learns_language=not settings.keep_detection,
    )
    resolved = asdict(hparams) | {"model": source.model, "max_epochs": None}
    if provenance.has_one_language:
        resolved["language"] = manifest.language
    settings, weight_bytes = settings.model_copy(update=resolved), source.get_weight_bytes()
    return TrainingJob(
        settings, hparams, run, clips, packing, provenance, weight_bytes, job_clips.removed
    )
