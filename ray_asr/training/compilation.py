"""Decides whether a run compiles its layers. Given the same run and GPU, the answer is the same."""

from typing import Any

from ray_asr.common.errors import UserError
from ray_asr.model.devices import Precision, get_device_name
from ray_asr.model.flex_attention import HEAD_DIM
from ray_asr.training.job import TrainingJob

# Estimates, from the host time of an uncompiled step.
_COMPILE_SEC, _SAVED_SEC_PER_LAYER = 60, 0.002


def should_compile(job: TrainingJob, model: Any, precision: Precision) -> bool:
    config, mode = model.config, job.settings.compile
    head_counts = {config.encoder_attention_heads, config.decoder_attention_heads}
    has_standard_heads = head_counts == {config.d_model // HEAD_DIM}
    is_supported = model.device.type == "cuda" and precision == "bf16" and has_standard_heads
    if mode == "always" and not is_supported:
        raise UserError(
            f"--compile always needs bf16 on an Ampere or newer GPU, and attention heads of size "
            f"{HEAD_DIM}. This run has {precision} on the {get_device_name(model.device)}. "
            "Pass --compile auto."
        )
    if mode != "auto":
        return mode == "always"
    step_count = job.hyperparameters.max_steps - job.provenance.first_step
    saved_sec = step_count * (config.encoder_layers + config.decoder_layers) * _SAVED_SEC_PER_LAYER
    return is_supported and saved_sec > _COMPILE_SEC and not job.settings.detect_anomaly
