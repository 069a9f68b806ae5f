"""Early stopping. Each check returns the reason to stop before `max_steps`, or None."""

from collections.abc import Sequence

from ray_asr.config.train import OptimizerSettings
from ray_asr.runs.validation_store import ValidationResult

# A validation has diverged if its error rate or its loop rate exceeds the best by both limits.
_MAX_ERROR_RATIO, _MAX_ERROR_INCREASE = 1.5, 0.05
_MAX_LOOP_RATE_INCREASE, _MAX_LOOP_COUNT_INCREASE = 0.1, 3
_DEFAULT_DIVERGENCE_PATIENCE = 3


def check_time_limit(settings: OptimizerSettings, elapsed_sec: float) -> str | None:
    if settings.max_hours and elapsed_sec >= 3600 * settings.max_hours:
        return f"Training reached --max-hours {settings.max_hours:g}. Raise it to resume."
    return None


def check_improvement(
    settings: OptimizerSettings, results: Sequence[ValidationResult], metric: str, random_init: bool
) -> str | None:
    """`results` holds the best validation, then all later ones in step order."""
    (best, *later), patience = results, settings.divergence_patience
    if patience is None:
        # Randomly initialized weights loop and hallucinate before their first good score.
        patience = 0 if random_init else _DEFAULT_DIVERGENCE_PATIENCE
    causes = [_describe_divergence(result, best, metric) for result in later[-patience:]]
    if 0 < patience <= len(later) and all(causes):
        return (
            f"The last {patience} validations diverged from the best, of step {best.step}: "
            f"{causes[-1]}. Start a new run with lower learning rates, and check the references "
            "against the audio in the report. --divergence-patience 0 disables this check."
        )
    if settings.early_stop_patience and len(later) >= settings.early_stop_patience:
        return f"{len(later)} consecutive validations did not improve on the best."
    return None


def _describe_divergence(new: ValidationResult, best: ValidationResult, metric: str) -> str | None:
    error, best_error = getattr(new, metric), getattr(best, metric)
    if error > max(_MAX_ERROR_RATIO * best_error, best_error + _MAX_ERROR_INCREASE):
        return f"{metric.upper()} rose from {best_error:.4f} to {error:.4f}"
    max_increase = max(_MAX_LOOP_RATE_INCREASE, _MAX_LOOP_COUNT_INCREASE / new.clips)
    if new.loop_rate - best.loop_rate >= max_increase:
        return f"the repetition loop rate rose from {best.loop_rate:.0%} to {new.loop_rate:.0%}"
    return None
