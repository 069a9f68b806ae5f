"""The scalars that are logged to both TensorBoard and W&B, by tag."""

from ray_asr.runs.logs import StepRow
from ray_asr.runs.validation_store import ValidationResult

_STEP_SCALARS = {
    "train": ["loss", "lr_muon", "lr_adamw", "epoch"],
    "guard": ["grad_norm", "zclip_cap", "gn_z", "spike_tier", "rollbacks", "lr_temp_scale"],
    "speed": ["speech_per_sec", "tok_per_sec", "mem_alloc_gb"],
}
_VALIDATION_SCALARS = ["val_loss", "wer", "cer", "wer_raw", "loop_rate"]


def get_step_scalars(row: StepRow) -> dict[str, float]:
    return {
        f"{group}/{name}": getattr(row, name)
        for group, names in _STEP_SCALARS.items()
        for name in names
    }


def get_validation_scalars(result: ValidationResult) -> dict[str, float]:
    values = {name: getattr(result, name) for name in _VALIDATION_SCALARS} | result.group_rates
    return {f"validation/{name}": value for name, value in values.items()}
