"""Settings of a training run. A default of None is resolved from the corpus and the model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ray_asr.config.base import ACCEPTS_SINGLE, Alias, PathText, Settings, SettingsGroup, StringList
from ray_asr.config.data import DataSettings, TimelineSettings
from ray_asr.config.mixing import MixingSettings
from ray_asr.config.scoring import ScoringSettings

Fraction = Annotated[float, Field(ge=0, le=1)]
ENCODER_SETTINGS = ("unfreeze_encoder", "freeze_encoder", "encoder_layers")
# How a run trains if its stored settings predate these.
LEGACY_DEFAULTS: dict[str, Any] = {
    "encoder_layers": 0,
    "encoder_lr_scale": 1.0,
    "keep_detection": False,
    "learn_label_style": True,
    "timeline": False,
}


class TrainableSettings(SettingsGroup):
    """Trainable parameters"""

    unfreeze_encoder: Annotated[bool, Alias("whisper_unfreeze_encoder")] = False
    """Train the complete encoder, with its convolutions."""
    freeze_encoder: bool = False
    """Train only the decoder."""
    encoder_layers: NonNegativeInt | None = None
    """The number of top encoder layers to train. Default: from the initial token error rate, the
    corpus size and the device's memory."""
    freeze: StringList = []
    """Freeze parameters by name or pattern, such as `decoder.layers.[0-3]`. May be repeated."""
    reinit: StringList = []
    """Randomly reinitialize and train parameters by name or pattern. May be repeated."""
    from_scratch: bool = False
    """Train from random initialization, with only the architecture and tokenizer of --model."""
    lora_rank: PositiveInt | None = None
    """Train LoRA adapters of this rank on the linear layers. Saved models have them merged."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass. Default: enabled after an out-of-memory error."""

    @model_validator(mode="after")
    def _check_lora_base_weights(self) -> Self:
        if self.lora_rank and (self.from_scratch or self.reinit):
            raise ValueError(
                "--lora-rank freezes the base weights, so those that --reinit or --from-scratch "
                "randomly initialize would stay random. Pass one or the other."
            )
        return self

    @model_validator(mode="after")
    def _check_encoder_flags(self) -> Self:
        if self.freeze_encoder and self.unfreeze_encoder:
            raise ValueError("--freeze-encoder contradicts --unfreeze-encoder. Pass only one.")
        return self

    @property
    def requested_encoder_layers(self) -> int | Literal["all"] | None:
        """None leaves the choice to the defaults. The flags override a stored `encoder_layers`."""
        if self.unfreeze_encoder:
            return "all"
        # Release 0.1.0 spelled a frozen encoder as `unfreeze_encoder: false`.
        is_frozen = self.model_fields_set & set(ENCODER_SETTINGS) == {"unfreeze_encoder"}
        return 0 if self.freeze_encoder or is_frozen else self.encoder_layers


class RetentionSettings(SettingsGroup):
    """What the model keeps"""

    keep_detection: bool = True
    """Train on the language token, without distillation. The model then detects only the corpus's
    languages, and no longer detects non-speech."""
    learn_label_style: bool = False
    """Learn to omit case and punctuation where the labels do. Default: keep the model's own."""


class BatchSettings(SettingsGroup):
    """Batches"""

    batch_seconds: Annotated[float, Field(ge=1)] | None = None
    """Audio seconds per batch. Default: 1% of the corpus, clamped to between 60 and 480."""
    grad_accum_steps: PositiveInt = 1
    """Batches per optimizer step."""
    windows: Literal["mixed", "padded"] = "mixed"
    """`mixed` windows skip computation on padding. `padded` pads every clip to the usual 30 s."""
    packed_share: Fraction = 0.5
    """With mixed windows, the fraction of a step's audio that is packed into long windows."""
    timestamp_share: Fraction = 0.5
    """The fraction of packed windows that are labeled with timestamps."""
    stutter_share: Fraction = 0.25
    """The fraction of windows with repetition augmentation, which trains against repetition
    loops."""
    prompt_share: Fraction = 0.0
    """The fraction of windows that get the preceding text as a prompt. 0.2 if it is not passed
    and the corpus has long recordings."""
    augment: Annotated[list[Literal["specaugment", "speed", "noise"]], ACCEPTS_SINGLE] = []
    """An augmentation of the training audio. May be repeated. Default: specaugment and speed, if
    the encoder trains for several epochs. --augment-share 0 disables them."""
    augment_share: Fraction = 0.5
    """The fraction of the audio that each --augment applies to."""
    seed: NonNegativeInt = 0
    """The random seed for clip order, packing and augmentation."""
    num_workers: NonNegativeInt | None = None
    """The maximum number of data workers per trainer. Default: as many as needed."""


class OptimizerSettings(SettingsGroup):
    """Optimizer and schedule"""

    optimizer: Literal["turbo_muon", "adamw"] = "turbo_muon"
    """Turbo-Muon for the hidden matrices with AdamW for the rest, or AdamW alone."""
    lr_muon: Fraction | None = None
    """Turbo-Muon's learning rate, which scales its orthogonalized update. Default: from the model
    and its initial token error rate."""
    lr_adamw: Fraction | None = None
    """AdamW's learning rate. Default: from the model's width and initial token error rate."""
    encoder_lr_scale: PositiveFloat = 1.0
    """The factor on both learning rates in the encoder. 0.4 if the defaults choose its layers."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """Decoupled weight decay, on matrices only."""
    warmup_steps: NonNegativeInt | None = None
    """Linear warmup steps before the cosine decay. Default: 10% of the run, at most 500."""
    max_steps: PositiveInt | None = None
    """The final step. Default: by the initial token error rate and the corpus; at most 5,000."""
    max_epochs: PositiveFloat | None = None
    """The number of epochs to train for. --max-steps takes precedence."""
    max_hours: PositiveFloat | None = None
    """Stop after this many hours of training, across resumes, regardless of the schedule."""
    early_stop_patience: PositiveInt | None = None
    """Stop after this many consecutive validations without improvement."""
    divergence_patience: NonNegativeInt | None = None
    """Stop after this many consecutive validations far worse than the best; 0 disables it. Default:
    3, or 0 for a run with randomly initialized weights."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The compute dtype. Weights stay in fp32. `auto` uses fp32 on a P40."""
    compile: Literal["auto", "always", "never"] = "never"
    """Compile the layers, for bf16 on a GPU. `auto` does if the run is long enough to repay it."""


class GuardSettings(SettingsGroup):
    """Spike guard"""

    spike_guard: bool = True
    """Disable z-score clipping and rollback. Batches with inf or NaN are still dropped."""
    grad_clip: PositiveFloat = 5.0
    """The maximum gradient norm, independent of the spike guard."""
    spike_z: PositiveFloat = 2.5
    """Above this z-score, the gradient is clipped to ZClip's target."""
    spike_z_rollback: PositiveFloat = 5.0
    """Above this z-score, the batch is dropped."""
    spike_patience: PositiveInt = 2
    """Consecutive dropped batches that trigger a rollback. 1 rolls back immediately."""
    spike_warmup: Annotated[int, Field(ge=2)] = 25
    """Steps whose gradient norms initialize the statistics."""
    spike_alpha: Annotated[float, Field(gt=0, lt=1)] = 0.97
    """The decay of the gradient norm's exponential moving mean and variance."""
    spike_lr_mode: Literal["temporary", "permanent", "none"] = "temporary"
    """How a rollback reduces the learning rate."""
    spike_lr_factor: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The factor by which a rollback multiplies the learning rate."""
    spike_cooldown: NonNegativeInt = 300
    """Steps that a temporary learning rate reduction lasts."""
    spike_lr_ramp: NonNegativeInt = 100
    """Steps over which the learning rate then ramps back up."""
    max_rollbacks: NonNegativeInt = 50
    """If the run needs more rollbacks than this, save the last healthy weights and stop."""
    max_grad_retries: PositiveInt = 3
    """After this many consecutive inf or NaN gradients, save the last healthy weights and stop."""
    snapshot_every: PositiveInt = 10
    """Steps between the in-memory snapshots that a rollback restores."""

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        if self.spike_z_rollback < self.spike_z:
            raise ValueError(
                f"--spike-z-rollback ({self.spike_z_rollback:g}) is below --spike-z "
                f"({self.spike_z:g}). Raise the first or lower the second."
            )
        return self


class CheckpointSettings(SettingsGroup):
    """Checkpoints and validation"""

    rolling_every: PositiveInt | None = None
    """Steps between checkpoints. Default: 50, or --val-every if that is less."""
    rolling_keep: PositiveInt = 3
    """The number of most recent checkpoints to keep."""
    best_keep: PositiveInt = 3
    """The number of best checkpoints to keep."""
    val_every: PositiveInt | None = None
    """Steps between validations. Default: an eighth of the run, from 20 to 250."""
    val_samples: NonNegativeInt = 1000
    """The maximum number of dev clips per validation, and of each --val-data; 0 for all."""
    val_backlog: PositiveInt = 4
    """The maximum number of checkpoints queued for validation. Beyond it, some are skipped."""


class LogSettings(SettingsGroup):
    """Logging"""

    log_every: PositiveInt = 1
    """Steps between the rows of train_log.csv."""
    embed_audio: bool = False
    """Embed the audio of the ten worst clips in report.html, instead of linking to it."""
    wandb: bool = False
    """Log to Weights & Biases."""
    wandb_project: str = "ray-asr"
    """The W&B project."""
    wandb_run_name: str | None = None
    """The W&B run's name. Default: the run directory's name."""
    wandb_resume_id: str | None = None
    """The id of a W&B run to resume. Default: the one that this run created."""


class DebugSettings(SettingsGroup):
    """Dry run and debugging"""

    dry_run: bool = False
    """Run one step, checkpoint and validation; estimate memory, disk and time; save nothing."""
    profile_steps: str | None = None
    """Steps to trace with the torch profiler, such as 10-12, into the run's profile directory."""
    detect_anomaly: bool = False
    """Stop at the first operation whose gradient is NaN, and name it. Slow."""
    verbose: bool = False
    """Print every step, and the logs of Ray and of its workers."""

    @model_validator(mode="after")
    def _check_profile_steps(self) -> Self:
        _ = self.profile_range
        return self

    @property
    def profile_range(self) -> tuple[int, int] | None:
        """The first and the last step to profile."""
        if not self.profile_steps:
            return None
        bounds = self.profile_steps.split("-")
        steps = [int(bound) if bound.strip().isdecimal() else 0 for bound in bounds]
        if len(steps) > 2 or not 0 < steps[0] <= steps[-1]:
            raise ValueError(
                f"--profile-steps can't be {self.profile_steps!r}. Pass a step or FIRST-LAST, "
                "counted from 1, such as 10-12."
            )
        return steps[0], steps[-1]


class ClusterSettings(SettingsGroup):
    """Cluster"""

    address: str | None = None
    """The Ray cluster to connect to. Default: the job's or RAY_ADDRESS, else an embedded one."""
    trainers: PositiveInt = 1
    """The number of data-parallel workers. Each step's batch is split across them."""
    accelerator: str | None = None
    """The GPU type to pin the trainers to, such as P40; or `cpu`. Default: any GPU, else CPUs."""
    validator: Literal["auto", "gpu", "shared", "cpu"] = "auto"
    """Where to validate. `auto` uses another GPU, else shares a trainer's GPU, else uses CPUs."""
    threads: PositiveInt | None = None
    """CPU threads per trainer. Default: an equal fraction of its node's cores."""


class RunSettings(SettingsGroup):
    """Run"""

    output_dir: PathText | None = None
    """The run directory, local or s3://. An existing run in it resumes. Default: one in runs/."""
    model: PathText | None = None
    """The base model: a hub id, a short name or a directory. Default: whisper-small."""
    resume: PathText | None = None
    """A checkpoint to resume from: a ray-asr checkpoint or a .pt file of the original trainer."""
    task: Annotated[Literal["transcribe", "translate"], Alias("whisper_task")] = "transcribe"
    """Whether the texts are transcripts or English translations."""


class TrainSettings(
    RunSettings,
    DataSettings,
    TimelineSettings,
    MixingSettings,
    TrainableSettings,
    RetentionSettings,
    BatchSettings,
    OptimizerSettings,
    GuardSettings,
    CheckpointSettings,
    ScoringSettings,
    ClusterSettings,
    LogSettings,
    DebugSettings,
    Settings,
):
    """All settings of `ray-asr train`."""

    def resolve_paths(self) -> Self:
        return super().resolve_paths().resolve_val_paths()

    @classmethod
    def _merge_values(cls, defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        # max_steps takes precedence over max_epochs, so overriding max_epochs must clear it.
        return defaults | ({"max_steps": None} if overrides.get("max_epochs") else {}) | overrides
