"""Estimates a run's disk usage, and checks it against the free space."""

import math
import shutil
from pathlib import Path

from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings

# Weights plus optimizer state, relative to the weights. AdamW stores two moments per parameter.
# Turbo-Muon stores one, and leaves the embeddings to AdamW.
STATE_SIZE_RATIOS = {"adamw": 3, "turbo_muon": 2.4}


def estimate_disk_bytes(
    settings: TrainSettings, trained_bytes: int, frozen_bytes: int, save_count: float = math.inf
) -> int:
    """The peak size of the directory of a run that writes `save_count` checkpoints."""
    checkpoint = trained_bytes * STATE_SIZE_RATIOS[settings.optimizer]
    kept = min(save_count, settings.rolling_keep + settings.best_keep + settings.val_backlog)
    # One more for the checkpoint being written; then best_model, its replacement and final_model.
    return int((kept + 1) * checkpoint + frozen_bytes + 3 * (trained_bytes + frozen_bytes))


def check_disk_space(directory: StoragePath, required_bytes: int) -> None:
    if not directory.is_local:
        return
    stats = (file.stat() for file in Path(directory.path).rglob("*.safetensors"))
    used_bytes = sum({stat.st_ino: stat.st_size for stat in stats}.values())
    free_bytes = shutil.disk_usage(directory.path).free
    if required_bytes - used_bytes > free_bytes:
        raise UserError(
            f"The run needs up to {(required_bytes - used_bytes) / 1e9:.2f} GB more in "
            f"{directory}, which has {free_bytes / 1e9:.2f} GB free. Free up space, pass another "
            "--output-dir, or lower --rolling-keep, --best-keep and --val-backlog."
        )


def make_storage_error(directory: StoragePath, error: OSError) -> RayAsrError:
    return RayAsrError(
        f"Can't read or write {directory}: {error.strerror or error}. Earlier checkpoints are "
        "intact. Free up disk space or fix the connection, then rerun the command to resume."
    )
