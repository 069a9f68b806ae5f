"""Resolves what a run starts or resumes from, and checks that the settings are compatible."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ray_asr.common.console import log_info, log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.hub import resolve_hub_id
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import ENCODER_SETTINGS, DebugSettings, TrainSettings
from ray_asr.data.manifest import Manifest
from ray_asr.data.sources import PATH_SETTINGS
from ray_asr.inference.translation import warn_if_untrained_to_translate
from ray_asr.model.trainable import select_trainable
from ray_asr.model.whisper import Whisper
from ray_asr.runs.checkpoint import Checkpoint, CorruptCheckpointError
from ray_asr.runs.checkpoint_models import load_from_original
from ray_asr.runs.directory import RunDirectory, parse_step
from ray_asr.runs.model_source import ModelSource, is_original_checkpoint, load_whisper
from ray_asr.runs.original_checkpoint import OriginalCheckpoint, read_original_checkpoint
from ray_asr.runs.provenance import (
    FIXED_FOR_SCORES,
    FIXED_FOR_WEIGHTS,
    SPLIT_VERSION,
    RunProvenance,
    compute_model_digest,
    describe_setting_changes,
)
from ray_asr.training.setup import initialize

DEFAULT_MODEL = "openai/whisper-small"
# A change of these is not reported. The files that they locate are compared instead.
_UNREPORTED_SETTINGS = {*PATH_SETTINGS, "output_dir", "model", "resume", "address", "max_epochs"}
_UNREPORTED_SETTINGS |= {*ENCODER_SETTINGS, *DebugSettings.model_fields}
_DRY_RUN_OVERRIDES = {"wandb", "log_every", "max_hours"}


@dataclass
class ResumeSource:
    """A ray-asr checkpoint, a checkpoint of the original trainer, or else just a base model."""

    model: str
    checkpoint: Checkpoint | None = None
    original: OriginalCheckpoint | None = None
    resume_name: str = ""  # the last part of the --resume path, if that selected this source

    def is_in(self, run: RunDirectory) -> bool:
        return self.checkpoint is not None and self.checkpoint.directory.parent == run.checkpoints

    @property
    def step(self) -> int:
        saved = self.checkpoint or self.original
        return saved.step if saved else 0

    @cached_property
    def whisper(self) -> Whisper:
        return (
            load_from_original(self.original, self.model)
            if self.original
            else self.model_source.load()
        )

    @cached_property
    def model_source(self) -> ModelSource:
        """Gives the config and vocabulary, so that a bad dataset fails before weights download."""
        return ModelSource.resolve(
            str(self.checkpoint.directory) if self.checkpoint else self.model
        )

    def check_model(self) -> ModelSource:
        """Load weights that need no download, so that bad ones fail before the corpus is read."""
        if not self.checkpoint and self.model_source.kind != "hub":
            _ = self.whisper
        return self.model_source

    def build_provenance(self, manifest: Manifest) -> RunProvenance:
        if self.checkpoint:
            provenance = replace(self.checkpoint.state.provenance, model=self.model)
        else:
            digest = "" if self.original else compute_model_digest(self.whisper.model)
            dataset = manifest.compute_fingerprint()
            provenance = RunProvenance(
                self.model,
                digest,
                dataset,
                manifest.language,
                self.step,
                split_version=SPLIT_VERSION,
            )
        if not self.resume_name:
            return provenance
        digest = self.checkpoint.weights_digest if self.checkpoint else ""
        return replace(provenance, resumed_from=self.resume_name, resumed_digest=digest)

    def get_weight_bytes(self) -> tuple[int, int]:
        """The sizes of the trainable and of the frozen weights."""
        if self.checkpoint:
            frozen = self.checkpoint.open_shared().directory / "frozen.safetensors"
            return (self.checkpoint.directory / "weights.safetensors").get_size(), frozen.get_size()
        weights = [self.whisper.get_weights(trained).values() for trained in (True, False)]
        return sum(w.nbytes for w in weights[0]), sum(w.nbytes for w in weights[1])


def _recover_latest_checkpoint(run: RunDirectory) -> Checkpoint | None:
    def quarantine(directory: StoragePath, cause: str) -> None:
        run.quarantine(directory, "damaged")
        log_warning(f"{directory.name} is corrupt ({cause}). Quarantined; trying an older one.")

    for directory in (run.root, run.checkpoints, run.validations):
        directory.remove_partial_writes()
    latest = run.find_latest_checkpoint(quarantine)
    # A later best checkpoint may be the corrupt one under another name.
    for directory in run.list_checkpoints("best"):
        if latest and parse_step(directory) > latest.step:
            run.find_latest_checkpoint(quarantine, candidates=[directory])
    return latest


def _is_already_resumed(path: StoragePath, latest: Checkpoint) -> bool:
    """A repeated command must resume from the latest checkpoint, not from its --resume again."""
    provenance = latest.state.provenance
    if path.name != provenance.resumed_from:
        return False
    is_checkpoint = ModelSource.resolve(str(path)).kind == "checkpoint"
    return not is_checkpoint or Checkpoint.open(path).weights_digest == provenance.resumed_digest


def resolve_resume_source(settings: TrainSettings, run: RunDirectory) -> ResumeSource:
    latest = _recover_latest_checkpoint(run)
    path = StoragePath.parse(settings.resume) if settings.resume else None
    if latest and (not path or path == run.root or _is_already_resumed(path, latest)):
        _repair_shared_files(run, latest)
        return ResumeSource(settings.model or latest.state.provenance.model, latest)
    if not path:
        source = ResumeSource(settings.model or DEFAULT_MODEL)
        warn_if_untrained_to_translate(source.model_source, settings.task)
        return source
    if not path.exists():
        available = ", ".join(directory.name for directory in run.list_newest_first())
        hint = f"This run has {available}." if available else "Check the path."
        raise UserError(f"There is no checkpoint at {path}. {hint}")
    if latest and (is_original_checkpoint(path) or path.parent != run.checkpoints):
        raise UserError(
            f"{run.root} already contains a run, and {path} is not one of its checkpoints. "
            "Omit --resume to resume that run, or pass a new --output-dir."
        )
    if is_original_checkpoint(path):
        if settings.from_scratch or settings.reinit:
            raise UserError(
                f"--resume loads the weights of {path}, which --from-scratch and --reinit would "
                "reinitialize. Omit those flags, or pass the file as --model."
            )
        original = read_original_checkpoint(path)
        model = original.resolve_base_model(settings.model)
        return ResumeSource(resolve_hub_id(model) or model, None, original, path.name)
    checkpoint = RunDirectory(path).find_latest_checkpoint() if path.is_dir() else None
    if not checkpoint and ModelSource.resolve(str(path)).kind != "checkpoint":
        raise UserError(
            f"{path} is not a checkpoint. --resume takes a directory under a run's checkpoints/ "
            "or a .pt file of the original trainer. To start from a model, pass it as --model."
        )
    checkpoint = checkpoint or Checkpoint.open(path)
    checkpoint.verify()
    model = settings.model or checkpoint.state.provenance.model
    return ResumeSource(model, checkpoint, resume_name=path.name)


def _repair_shared_files(run: RunDirectory, latest: Checkpoint) -> None:
    """Frozen weights are stored only once, so corrupt ones are rebuilt from the base model."""
    try:
        Checkpoint.open(run.shared).verify()
    except CorruptCheckpointError as error:
        provenance, settings = latest.state.provenance, latest.state.settings
        log_warning(f"{run.shared} is corrupt ({error.cause}). Rebuilding from {provenance.model}.")
        whisper = load_whisper(provenance.model)
        if compute_model_digest(whisper.model) != provenance.model_digest:
            raise UserError(
                f"{provenance.model} differs from the run's base model, so {run.shared} can't be "
                "rebuilt. Restore that directory, or pass the run's best_model as --model."
            ) from error
        select_trainable(whisper.model, settings)
        initialize.write_shared_files(run, whisper, provenance, settings.task)


def _has_model_changed(provenance: RunProvenance, model: str) -> bool:
    """A model directory may have been moved or deleted, but its weights must be the same."""
    if model == provenance.model and not (provenance.model_digest and Path(model).exists()):
        return False
    return compute_model_digest(load_whisper(model).model) != provenance.model_digest


def make_resume_error(checkpoint: Checkpoint, changes: list[str]) -> UserError:
    return UserError(
        f"Can't resume from {checkpoint.directory}: {'; '.join(changes)}. Revert that, or pass a "
        "new --output-dir. To keep the weights, pass this checkpoint as --model, without "
        "--from-scratch or --reinit."
    )


def check_resume_compatible(
    source: ResumeSource, settings: TrainSettings, run: RunDirectory
) -> None:
    assert source.checkpoint
    provenance, changes = source.checkpoint.state.provenance, []
    stored, current = source.checkpoint.state.settings.model_dump(), settings.model_dump()
    if _has_model_changed(provenance, source.model):
        changes.append(f"the model was {provenance.model}, and {source.model} has other weights")
    previous = source.checkpoint.state.settings
    if previous.requested_encoder_layers != settings.requested_encoder_layers:
        changes += describe_setting_changes(stored, current, ENCODER_SETTINGS)
    fixed = FIXED_FOR_WEIGHTS + (FIXED_FOR_SCORES if source.is_in(run) else ())
    if changes := changes + list(describe_setting_changes(stored, current, fixed)):
        raise make_resume_error(source.checkpoint, changes)


def log_setting_changes(checkpoint: Checkpoint, settings: TrainSettings) -> None:
    """`settings` must be resolved, as the checkpoint's are."""
    stored, current = checkpoint.state.settings.model_dump(), settings.model_dump()
    unreported = _UNREPORTED_SETTINGS | (_DRY_RUN_OVERRIDES if settings.dry_run else set())
    log_info(f"Resuming from {checkpoint.directory.name}.")
    names = [name for name in current if name not in unreported]
    for change in describe_setting_changes(stored, current, names):
        log_info(f"Note: {change}.")
