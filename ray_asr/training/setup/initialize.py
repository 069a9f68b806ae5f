"""Writes the checkpoint that training starts from into the run directory.

A base model, another run's checkpoint and a checkpoint of the original trainer are all converted
to such a checkpoint, so the trainer only ever resumes.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.records import dump_record
from ray_asr.model.whisper import Whisper
from ray_asr.runs.checkpoint import (
    INDEX_FILE,
    Checkpoint,
    CorruptCheckpointError,
    remove_checkpoint,
    write_checkpoint_files,
)
from ray_asr.runs.clip_list_file import CLIP_LIST_FILE
from ray_asr.runs.directory import RunDirectory, format_checkpoint_name, parse_step
from ray_asr.runs.original_checkpoint import OriginalCheckpoint
from ray_asr.runs.provenance import RunProvenance
from ray_asr.runs.train_state import GuardState, TrainState
from ray_asr.training.job import TrainingJob
from ray_asr.training.setup import label_tokens, rescoring
from ray_asr.training.snapshots import Snapshot, write_checkpoint

_OUTPUTS = ["config.yaml", "train_log.csv", "val_log.csv", "summary.json", "report.html"]
_OUTPUTS += ["events.jsonl", "dropped.csv", "best_model", "final_model"]
_OUTPUTS += ["checkpoints/best_meta.json", CLIP_LIST_FILE]


def claim_run_directory(run: RunDirectory, from_original: bool) -> None:
    """Ensure that a new run overwrites nothing. Quarantines the original trainer's files."""
    existing = [run / name for name in _OUTPUTS if (run / name).exists()]
    if run.validations.exists():
        raise UserError(
            f"{run.root} contains a run, but no complete checkpoint to resume from. Pass a new "
            f"--output-dir, with --model {run / 'best_model'} to start from its best weights."
        )
    if existing and not from_original:
        raise UserError(
            f"{run.root} is not a ray-asr run directory, and training would overwrite its "
            f"{', '.join(file.name for file in existing)}. Pass another --output-dir."
        )
    for file in existing:
        log_info(f"Moved the original trainer's {file.name} to {run.quarantine(file, 'original')}.")


def write_shared_files(
    run: RunDirectory,
    whisper: Whisper,
    provenance: RunProvenance,
    task: str,
    allowed_tokens: Collection[int] = (),
) -> None:
    # A model trained on several languages keeps automatic language detection.
    whisper.set_defaults(provenance.language if provenance.has_one_language else None, task)
    with run.shared.write_directory_atomically(last=INDEX_FILE) as directory:
        whisper.save_config_files(directory)
        label_tokens.allow_tokens(directory, allowed_tokens)
        write_checkpoint_files(directory, {"frozen": whisper.get_weights(trained=False)}, {})


def initialize_run(job: TrainingJob, whisper: Whisper, original: OriginalCheckpoint | None) -> None:
    state = TrainState()
    if original:
        guard = GuardState(rollbacks=original.rollbacks, lr_scale=0.5**original.lr_halvings)
        state = TrainState(step=original.step, cursor=original.step, guard=guard)
        log_info(
            f"Loaded the weights, step {original.step}, {original.rollbacks} rollbacks and "
            f"{original.lr_halvings} learning rate halvings from the original trainer's "
            "checkpoint. The optimizer state and the spike guard's statistics are reset."
        )
    suppressed = whisper.model.generation_config.suppress_tokens
    allowed_tokens = label_tokens.find_suppressed_label_tokens(job, suppressed)
    remove_checkpoint(job.run.distillation)  # of an earlier attempt, perhaps with another model
    write_shared_files(job.run, whisper, job.provenance, job.settings.task, allowed_tokens)
    snapshot = Snapshot(state.step, whisper.get_weights(trained=True), {})
    write_checkpoint(job, snapshot, state, validate=True)
    rescoring.record_scoring_version(job.run)


def update_resumed_run(job: TrainingJob) -> None:
    """Apply the current decoding and scoring rules. Call before replacing the validation clips."""
    label_tokens.update_shared_files(job)
    rescoring.rescore_validations(job)


def resume_from_checkpoint(job: TrainingJob, source: Checkpoint) -> None:
    """Make `source`, of this run or another, the run's latest checkpoint."""
    run = job.run
    if source.directory.parent != run.checkpoints:
        source.open_shared().copy_to(run.shared)
        with suppress(CorruptCheckpointError):  # the trainer then computes a new set
            Checkpoint.open(source.directory.parent / run.distillation.name).copy_to(
                run.distillation
            )
    parts = {name.partition(".")[0] for name in source.digests}
    tensors = {part: source.load_tensors(part) for part in parts}
    state = replace(
        source.state, provenance=job.provenance, needs_validation=True, settings=job.settings
    )
    directory = run.checkpoints / format_checkpoint_name("rolling", source.step)
    later = [path for path in run.list_newest_first() if parse_step(path) > source.step]
    if later:
        log_info(f"Rewinding to step {source.step}. Later files are in {run / 'set_aside'}.")
        run.shared.copy_directory(run / "set_aside" / "rewound" / run.shared.name)
        run.quarantine(run / "train_log.csv", "rewound", copy=True)
    for path in later:
        if not path.name.startswith("best_"):
            run.quarantine(path, "rewound")
    run.queue_validation(Checkpoint.write(directory, tensors, dump_record(state)))
