"""Prints a job's resolved settings before it starts."""

import pyarrow as pa

from ray_asr.common.console import log_info
from ray_asr.data.manifest import Manifest
from ray_asr.data.rows import count_values
from ray_asr.data.sampler import compute_epoch_sec
from ray_asr.data.source_summary import format_sources_summary
from ray_asr.training.job import TrainingJob
from ray_asr.training.setup.corpus_summary import format_corpus_details


def _describe_method(job: TrainingJob) -> str:
    settings, layers = job.settings, job.settings.requested_encoder_layers
    if layers == "all" or settings.from_scratch:
        text = "the decoder and the encoder"
    else:
        text = f"the decoder and the top {layers} encoder layers" if layers else "the decoder"
    text += f", except {', '.join(settings.freeze)}" * bool(settings.freeze)
    augmentations = " and ".join(settings.augment) if settings.augment_share else ""
    return f"{text}; augmentation: {augmentations or 'none'}"


def _describe_retention(job: TrainingJob) -> str:
    parts = ["language and no-speech detection"] * job.settings.keep_detection
    for language, missing in job.packing.missing_styles.items():
        styles = " and ".join(str(style.name).lower() for style in missing)
        parts.append(f"{styles}, which labels in {language} lack (see --learn-label-style)")
    return "; ".join(parts) or "only what the labels teach"


def log_job_summary(job: TrainingJob, manifest: Manifest, dev: pa.Table) -> None:
    settings, hparams = job.settings, job.hyperparameters
    dataset_sec = job.clips["duration"].to_numpy().sum()
    dropped = f"; {len(manifest.dropped):,} dropped (dropped.csv)" if len(manifest.dropped) else ""
    epoch_sec = compute_epoch_sec(job.clips)
    epochs = (hparams.max_steps - job.provenance.first_step) * job.step_sec / epoch_sec
    muon = f"Turbo-Muon at {hparams.lr_muon:g} with " if settings.optimizer == "turbo_muon" else ""
    scale = settings.encoder_lr_scale
    encoder = f", times {scale:g} in the encoder" if scale != 1 else ""
    trained, frozen = (size / 4e6 for size in job.weight_bytes)
    init = ", from scratch" if settings.from_scratch else ""
    init += f", with {' and '.join(settings.reinit)} reinitialized" if settings.reinit else ""
    lora = f"LoRA adapters of rank {settings.lora_rank}: " if settings.lora_rank else ""
    languages = ", ".join(count_values(manifest.clips["language"]))
    log_info(
        f"Run        {job.run.root}\n"
        f"Model      {settings.model}, training {lora}{trained:,.1f} of "
        f"{trained + frozen:,.1f} million parameters{init}\n"
        f"Trains     {_describe_method(job)}\n"
        f"Keeps      {_describe_retention(job)}\n"
        f"{format_sources_summary(manifest.tables, manifest.ignored, manifest.split_rule)}\n"
        f"Corpus     {languages}: {len(job.clips):,} training clips "
        f"({dataset_sec / 3600:.2f} h), {len(dev):,} validation clips{dropped}\n"
        f"{format_corpus_details(job.clips, dev, job.provenance.validation)}"
        f"Steps      {hparams.max_steps:,} ({epochs:.1f} epochs) of {job.step_sec:g} s of audio "
        f"in {settings.windows} windows, {hparams.warmup_steps} warm-up steps\n"
        f"Optimizer  {muon}AdamW at {hparams.lr_adamw:g}{encoder}\n"
        f"Intervals  a checkpoint every {hparams.rolling_every} steps, "
        f"a validation every {hparams.val_every}"
    )
