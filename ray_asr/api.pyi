# `make docs` writes this file from the schemas in ray_asr/config/. Do not edit it.
# fmt: off
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, overload

from ray_asr.config.data import InMemoryTable
from ray_asr.config.transcribe import AudioArray
from ray_asr.data.statistics import CorpusStatistics
from ray_asr.diagnostics.checks import Check
from ray_asr.evaluation.results import Evaluation
from ray_asr.exports.formats import Export
from ray_asr.inference.transcription import Transcript
from ray_asr.labeling.audit import AuditResult
from ray_asr.labeling.outputs import LabelingResult
from ray_asr.quantization.results import StudyResults
from ray_asr.reporting.run_comparison import RunComparison
from ray_asr.reporting.status import RunStatus
from ray_asr.runs.summary import RunSummary
from ray_asr.sweeps.ranking import SweepResults
from ray_asr.training.dry_run import DryRunEstimate

type _Path = str | PathLike[str]

def demo(
    *, output_dir: _Path = "runs/demo", config: _Path | None = None,
) -> RunSummary:
    """Fine-tune whisper-tiny on a bundled corpus, in a few minutes."""

@overload
def train(
    *, output_dir: _Path | None = None, model: _Path | None = None, resume: _Path | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    whisper_task: Literal["transcribe", "translate"] = "transcribe",
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True, data_weight: float | Sequence[float] = [],
    val_data: str | Sequence[str] = [], rank_by: str | Sequence[str] = [],
    unfreeze_encoder: bool = False, whisper_unfreeze_encoder: bool = False,
    freeze_encoder: bool = False, encoder_layers: int | None = None,
    freeze: str | Sequence[str] = [], reinit: str | Sequence[str] = [], from_scratch: bool = False,
    lora_rank: int | None = None, gradient_checkpointing: bool = False, keep_detection: bool = True,
    learn_label_style: bool = False, batch_seconds: float | None = None, grad_accum_steps: int = 1,
    windows: Literal["mixed", "padded"] = "mixed", packed_share: float = 0.5,
    timestamp_share: float = 0.5, stutter_share: float = 0.25, prompt_share: float = 0.0, augment:
    Literal["specaugment", "speed", "noise"] | Sequence[Literal["specaugment", "speed", "noise"]] =
    [], augment_share: float = 0.5, seed: int = 0, num_workers: int | None = None,
    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon", lr_muon: float | None = None,
    lr_adamw: float | None = None, encoder_lr_scale: float = 1.0, weight_decay: float = 0.01,
    warmup_steps: int | None = None, max_steps: int | None = None, max_epochs: float | None = None,
    max_hours: float | None = None, early_stop_patience: int | None = None,
    divergence_patience: int | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    compile: Literal["auto", "always", "never"] = "never", spike_guard: bool = True,
    grad_clip: float = 5.0, spike_z: float = 2.5, spike_z_rollback: float = 5.0,
    spike_patience: int = 2, spike_warmup: int = 25, spike_alpha: float = 0.97,
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary",
    spike_lr_factor: float = 0.5, spike_cooldown: int = 300, spike_lr_ramp: int = 100,
    max_rollbacks: int = 50, max_grad_retries: int = 3, snapshot_every: int = 10,
    rolling_every: int | None = None, rolling_keep: int = 3, best_keep: int = 3,
    val_every: int | None = None, val_samples: int = 1000, val_backlog: int = 4,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    address: str | None = None, trainers: int = 1, accelerator: str | None = None,
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto", threads: int | None = None,
    log_every: int = 1, embed_audio: bool = False, wandb: bool = False,
    wandb_project: str = "ray-asr", wandb_run_name: str | None = None,
    wandb_resume_id: str | None = None, dry_run: Literal[False] = False,
    profile_steps: str | None = None, detect_anomaly: bool = False, verbose: bool = False,
    config: _Path | None = None,
) -> RunSummary:
    """Fine-tune Whisper. The same command resumes."""

@overload
def train(
    *, output_dir: _Path | None = None, model: _Path | None = None, resume: _Path | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    whisper_task: Literal["transcribe", "translate"] = "transcribe",
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True, data_weight: float | Sequence[float] = [],
    val_data: str | Sequence[str] = [], rank_by: str | Sequence[str] = [],
    unfreeze_encoder: bool = False, whisper_unfreeze_encoder: bool = False,
    freeze_encoder: bool = False, encoder_layers: int | None = None,
    freeze: str | Sequence[str] = [], reinit: str | Sequence[str] = [], from_scratch: bool = False,
    lora_rank: int | None = None, gradient_checkpointing: bool = False, keep_detection: bool = True,
    learn_label_style: bool = False, batch_seconds: float | None = None, grad_accum_steps: int = 1,
    windows: Literal["mixed", "padded"] = "mixed", packed_share: float = 0.5,
    timestamp_share: float = 0.5, stutter_share: float = 0.25, prompt_share: float = 0.0, augment:
    Literal["specaugment", "speed", "noise"] | Sequence[Literal["specaugment", "speed", "noise"]] =
    [], augment_share: float = 0.5, seed: int = 0, num_workers: int | None = None,
    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon", lr_muon: float | None = None,
    lr_adamw: float | None = None, encoder_lr_scale: float = 1.0, weight_decay: float = 0.01,
    warmup_steps: int | None = None, max_steps: int | None = None, max_epochs: float | None = None,
    max_hours: float | None = None, early_stop_patience: int | None = None,
    divergence_patience: int | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    compile: Literal["auto", "always", "never"] = "never", spike_guard: bool = True,
    grad_clip: float = 5.0, spike_z: float = 2.5, spike_z_rollback: float = 5.0,
    spike_patience: int = 2, spike_warmup: int = 25, spike_alpha: float = 0.97,
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary",
    spike_lr_factor: float = 0.5, spike_cooldown: int = 300, spike_lr_ramp: int = 100,
    max_rollbacks: int = 50, max_grad_retries: int = 3, snapshot_every: int = 10,
    rolling_every: int | None = None, rolling_keep: int = 3, best_keep: int = 3,
    val_every: int | None = None, val_samples: int = 1000, val_backlog: int = 4,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    address: str | None = None, trainers: int = 1, accelerator: str | None = None,
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto", threads: int | None = None,
    log_every: int = 1, embed_audio: bool = False, wandb: bool = False,
    wandb_project: str = "ray-asr", wandb_run_name: str | None = None,
    wandb_resume_id: str | None = None, dry_run: Literal[True], profile_steps: str | None = None,
    detect_anomaly: bool = False, verbose: bool = False, config: _Path | None = None,
) -> DryRunEstimate:
    """Fine-tune Whisper. The same command resumes."""

@overload
def train(
    *, output_dir: _Path | None = None, model: _Path | None = None, resume: _Path | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    whisper_task: Literal["transcribe", "translate"] = "transcribe",
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True, data_weight: float | Sequence[float] = [],
    val_data: str | Sequence[str] = [], rank_by: str | Sequence[str] = [],
    unfreeze_encoder: bool = False, whisper_unfreeze_encoder: bool = False,
    freeze_encoder: bool = False, encoder_layers: int | None = None,
    freeze: str | Sequence[str] = [], reinit: str | Sequence[str] = [], from_scratch: bool = False,
    lora_rank: int | None = None, gradient_checkpointing: bool = False, keep_detection: bool = True,
    learn_label_style: bool = False, batch_seconds: float | None = None, grad_accum_steps: int = 1,
    windows: Literal["mixed", "padded"] = "mixed", packed_share: float = 0.5,
    timestamp_share: float = 0.5, stutter_share: float = 0.25, prompt_share: float = 0.0, augment:
    Literal["specaugment", "speed", "noise"] | Sequence[Literal["specaugment", "speed", "noise"]] =
    [], augment_share: float = 0.5, seed: int = 0, num_workers: int | None = None,
    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon", lr_muon: float | None = None,
    lr_adamw: float | None = None, encoder_lr_scale: float = 1.0, weight_decay: float = 0.01,
    warmup_steps: int | None = None, max_steps: int | None = None, max_epochs: float | None = None,
    max_hours: float | None = None, early_stop_patience: int | None = None,
    divergence_patience: int | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    compile: Literal["auto", "always", "never"] = "never", spike_guard: bool = True,
    grad_clip: float = 5.0, spike_z: float = 2.5, spike_z_rollback: float = 5.0,
    spike_patience: int = 2, spike_warmup: int = 25, spike_alpha: float = 0.97,
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary",
    spike_lr_factor: float = 0.5, spike_cooldown: int = 300, spike_lr_ramp: int = 100,
    max_rollbacks: int = 50, max_grad_retries: int = 3, snapshot_every: int = 10,
    rolling_every: int | None = None, rolling_keep: int = 3, best_keep: int = 3,
    val_every: int | None = None, val_samples: int = 1000, val_backlog: int = 4,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    address: str | None = None, trainers: int = 1, accelerator: str | None = None,
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto", threads: int | None = None,
    log_every: int = 1, embed_audio: bool = False, wandb: bool = False,
    wandb_project: str = "ray-asr", wandb_run_name: str | None = None,
    wandb_resume_id: str | None = None, dry_run: bool = False, profile_steps: str | None = None,
    detect_anomaly: bool = False, verbose: bool = False, config: _Path | None = None,
) -> RunSummary | DryRunEstimate:
    """Fine-tune Whisper. The same command resumes."""

def sweep(
    *, output_dir: _Path | None = "runs/sweep", search: dict[str, Any] = {},
    variants: dict[str, dict[str, Any]] = {}, samples: int | None = None,
    searcher: Literal["random", "optuna"] = "random", asha: bool = True, parallel: int = 1,
    model: _Path | None = None, resume: _Path | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    whisper_task: Literal["transcribe", "translate"] = "transcribe",
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True, data_weight: float | Sequence[float] = [],
    val_data: str | Sequence[str] = [], rank_by: str | Sequence[str] = [],
    unfreeze_encoder: bool = False, whisper_unfreeze_encoder: bool = False,
    freeze_encoder: bool = False, encoder_layers: int | None = None,
    freeze: str | Sequence[str] = [], reinit: str | Sequence[str] = [], from_scratch: bool = False,
    lora_rank: int | None = None, gradient_checkpointing: bool = False, keep_detection: bool = True,
    learn_label_style: bool = False, batch_seconds: float | None = None, grad_accum_steps: int = 1,
    windows: Literal["mixed", "padded"] = "mixed", packed_share: float = 0.5,
    timestamp_share: float = 0.5, stutter_share: float = 0.25, prompt_share: float = 0.0, augment:
    Literal["specaugment", "speed", "noise"] | Sequence[Literal["specaugment", "speed", "noise"]] =
    [], augment_share: float = 0.5, seed: int = 0, num_workers: int | None = None,
    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon", lr_muon: float | None = None,
    lr_adamw: float | None = None, encoder_lr_scale: float = 1.0, weight_decay: float = 0.01,
    warmup_steps: int | None = None, max_steps: int | None = None, max_epochs: float | None = None,
    max_hours: float | None = None, early_stop_patience: int | None = None,
    divergence_patience: int | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    compile: Literal["auto", "always", "never"] = "never", spike_guard: bool = True,
    grad_clip: float = 5.0, spike_z: float = 2.5, spike_z_rollback: float = 5.0,
    spike_patience: int = 2, spike_warmup: int = 25, spike_alpha: float = 0.97,
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary",
    spike_lr_factor: float = 0.5, spike_cooldown: int = 300, spike_lr_ramp: int = 100,
    max_rollbacks: int = 50, max_grad_retries: int = 3, snapshot_every: int = 10,
    rolling_every: int | None = None, rolling_keep: int = 3, best_keep: int = 3,
    val_every: int | None = None, val_samples: int = 1000, val_backlog: int = 4,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    address: str | None = None, trainers: int = 1, accelerator: str | None = None,
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto", threads: int | None = None,
    log_every: int = 1, embed_audio: bool = False, wandb: bool = False,
    wandb_project: str = "ray-asr", wandb_run_name: str | None = None,
    wandb_resume_id: str | None = None, dry_run: bool = False, profile_steps: str | None = None,
    detect_anomaly: bool = False, verbose: bool = False, config: _Path | None = None,
) -> SweepResults:
    """Search over hyperparameters. The same command resumes."""

def inspect(
    *, model: _Path | None = None, manifest: _Path | None = None, dropped: _Path | None = None,
    as_json: bool = False, json: bool = False,
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    config: _Path | None = None,
) -> CorpusStatistics:
    """Show corpus statistics, and what training would drop."""

def evaluate(
    model: _Path, *, baseline: _Path | None = None, long_form: bool = False,
    hypotheses: _Path | None = None, overwrite: bool = False,
    windows: Literal["padded", "trimmed"] = "padded", as_json: bool = False, json: bool = False,
    split: Literal["train", "dev", "test", "all"] = "test", max_clips: int | None = None,
    seed: int = 0, data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto", threads: int | None = None,
    address: str | None = None, config: _Path | None = None,
) -> Evaluation:
    """Score a model on a corpus."""

def transcribe(
    model: _Path, files: _Path | AudioArray | Mapping[str, Any] | Sequence[_Path | AudioArray |
    Mapping[str, Any]], *, format: Literal["text", "srt", "vtt", "json"] = "text",
    task: Literal["transcribe", "translate"] | None = None, word_timestamps: bool = False,
    beam_size: int = 1, prompt: str = "", windows: Literal["trimmed", "padded"] = "trimmed",
    output_dir: _Path | None = None, overwrite: bool = False, skip_existing: bool = False,
    language: str | None = None, vad: bool = True, device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto", threads: int | None = None,
    address: str | None = None, config: _Path | None = None,
) -> list[Transcript]:
    """Transcribe recordings to text or subtitles."""

def align(
    model: _Path, *, data: _Path | Sequence[_Path], output_dir: _Path, overwrite: bool = False,
    beam_size: int = 1, language: str | None = None, vad: bool = True,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto", threads: int | None = None,
    address: str | None = None, config: _Path | None = None,
) -> LabelingResult:
    """Time the plain transcripts of recordings, for training."""

def label(
    model: _Path, *, min_confidence: float = 0.4, data: _Path | Sequence[_Path], output_dir: _Path,
    overwrite: bool = False, beam_size: int = 1, language: str | None = None, vad: bool = True,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto", threads: int | None = None,
    address: str | None = None, config: _Path | None = None,
) -> LabelingResult:
    """Pseudo-label recordings that have no text, for training."""

def audit(
    model: _Path, *, output_dir: _Path, split: Literal["train", "dev", "test", "all"] = "all",
    exclude_share: float | None = None, overwrite: bool = False,
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto", threads: int | None = None,
    address: str | None = None, config: _Path | None = None,
) -> AuditResult:
    """Rank a corpus's labels by how likely they are wrong."""

def export(
    model: _Path, *, format: Literal["hf-fp32", "hf-fp16", "hf-bf16", "ggml-f16", "ggml-q8_0",
    "ggml-q6_k", "ggml-q4_0", "ct2-int8", "ct2-fp16"] | Sequence[Literal["hf-fp32", "hf-fp16",
    "hf-bf16", "ggml-f16", "ggml-q8_0", "ggml-q6_k", "ggml-q4_0", "ct2-int8", "ct2-fp16"]],
    output_dir: _Path, average_best: int = 1, overwrite: bool = False, config: _Path | None = None,
) -> list[Export]:
    """Export a model for another runtime, and test it there."""

def quantize(
    model: _Path, *, output_dir: _Path, method: Literal["fp32", "torch-int8", "quanto-int8",
    "quanto-int4", "quanto-fp8", "quanto-static-int8", "quanto-static-int4", "quanto-static-fp8",
    "quanto-static-int8-fp8", "hqq-int8", "hqq-int4", "hqq-int3", "bnb-int8", "bnb-nf4", "ggml-f16",
    "ggml-q8_0", "ggml-q6_k", "ggml-q4_0", "ct2-int8", "ct2-fp16"] | Sequence[Literal["fp32",
    "torch-int8", "quanto-int8", "quanto-int4", "quanto-fp8", "quanto-static-int8",
    "quanto-static-int4", "quanto-static-fp8", "quanto-static-int8-fp8", "hqq-int8", "hqq-int4",
    "hqq-int3", "bnb-int8", "bnb-nf4", "ggml-f16", "ggml-q8_0", "ggml-q6_k", "ggml-q4_0",
    "ct2-int8", "ct2-fp16"]] = [], noisy_data: _Path | None = None, snr_db: float = 10.0,
    wer_budget: float = 0.01, calibration_clips: int = 8, batch_size: int = 8,
    device: Literal["auto", "cpu", "cuda"] = "auto", threads: int | None = None,
    address: str | None = None, split: Literal["train", "dev", "test", "all"] = "test",
    max_clips: int | None = None, seed: int = 0,
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    config: _Path | None = None,
) -> StudyResults:
    """Compare quantization methods by size, speed and WER."""

def status(
    run: _Path, *, as_json: bool = False, json: bool = False, config: _Path | None = None,
) -> RunStatus:
    """Show the status of a run."""

def report(
    run: _Path, *, embed_audio: bool = False, config: _Path | None = None,
) -> str:
    """Regenerate a run's report.html."""

def compare(
    runs: _Path | Sequence[_Path], *, output: _Path | None = None, overwrite: bool = False,
    config: _Path | None = None,
) -> RunComparison:
    """Show several runs side by side."""

def doctor(
    *, as_json: bool = False, json: bool = False, output_dir: _Path | None = None,
    model: _Path | None = None, resume: _Path | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    whisper_task: Literal["transcribe", "translate"] = "transcribe",
    data: _Path | InMemoryTable | Sequence[_Path | InMemoryTable] = [],
    audio_column: str | None = None, text_column: str | None = None, train_tsv: _Path | None = None,
    test_tsv: _Path | None = None, clips_dir: _Path | None = None, durations: _Path | None = None,
    use_validated: bool = False, language: str | None = None, whisper_language: str | None = None,
    keep_empty_text: bool = False, exclude: _Path | Sequence[_Path] = [], min_duration: float = 0.1,
    max_duration: float = 30.0, min_up_votes: int = 0, max_down_votes: int | None = None,
    min_chars_per_sec: float = 0.0, max_chars_per_sec: float = 40.0, max_tokens: int | None = None,
    max_per_sentence: int | None = None, accent: str | Sequence[str] = [],
    age: str | Sequence[str] = [], gender: str | Sequence[str] = [], max_bad_share: float = 0.2,
    timeline: bool = True, data_weight: float | Sequence[float] = [],
    val_data: str | Sequence[str] = [], rank_by: str | Sequence[str] = [],
    unfreeze_encoder: bool = False, whisper_unfreeze_encoder: bool = False,
    freeze_encoder: bool = False, encoder_layers: int | None = None,
    freeze: str | Sequence[str] = [], reinit: str | Sequence[str] = [], from_scratch: bool = False,
    lora_rank: int | None = None, gradient_checkpointing: bool = False, keep_detection: bool = True,
    learn_label_style: bool = False, batch_seconds: float | None = None, grad_accum_steps: int = 1,
    windows: Literal["mixed", "padded"] = "mixed", packed_share: float = 0.5,
    timestamp_share: float = 0.5, stutter_share: float = 0.25, prompt_share: float = 0.0, augment:
    Literal["specaugment", "speed", "noise"] | Sequence[Literal["specaugment", "speed", "noise"]] =
    [], augment_share: float = 0.5, seed: int = 0, num_workers: int | None = None,
    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon", lr_muon: float | None = None,
    lr_adamw: float | None = None, encoder_lr_scale: float = 1.0, weight_decay: float = 0.01,
    warmup_steps: int | None = None, max_steps: int | None = None, max_epochs: float | None = None,
    max_hours: float | None = None, early_stop_patience: int | None = None,
    divergence_patience: int | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    compile: Literal["auto", "always", "never"] = "never", spike_guard: bool = True,
    grad_clip: float = 5.0, spike_z: float = 2.5, spike_z_rollback: float = 5.0,
    spike_patience: int = 2, spike_warmup: int = 25, spike_alpha: float = 0.97,
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary",
    spike_lr_factor: float = 0.5, spike_cooldown: int = 300, spike_lr_ramp: int = 100,
    max_rollbacks: int = 50, max_grad_retries: int = 3, snapshot_every: int = 10,
    rolling_every: int | None = None, rolling_keep: int = 3, best_keep: int = 3,
    val_every: int | None = None, val_samples: int = 1000, val_backlog: int = 4,
    normalizer: Literal["default", "none", "whisper-basic", "whisper-english"] = "default",
    address: str | None = None, trainers: int = 1, accelerator: str | None = None,
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto", threads: int | None = None,
    log_every: int = 1, embed_audio: bool = False, wandb: bool = False,
    wandb_project: str = "ray-asr", wandb_run_name: str | None = None,
    wandb_resume_id: str | None = None, dry_run: bool = False, profile_steps: str | None = None,
    detect_anomaly: bool = False, verbose: bool = False, config: _Path | None = None,
) -> list[Check]:
    """Check that this machine or cluster is ready to train."""
