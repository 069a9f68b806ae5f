"""Warnings about a run, each with its likely cause and its fix."""

from collections.abc import Iterator

from ray_asr.runs.data_wait import DataWaitMonitor
from ray_asr.runs.history import RunHistory

# An error rate counts as worse only above both thresholds, which sampling noise rarely exceeds.
_WORSE_RATIO, _WORSE_MARGIN = 1.2, 0.02
_LOSS_RISE_RATIO = 1.15
_HIGH_LOOP_RATE = 0.02
_MIN_STEPS_PER_ROLLBACK = 100


def collect_warnings(history: RunHistory) -> list[str]:
    checks = _check_divergence, _check_repetition_loops, _check_rollbacks, _check_pipeline
    regressions = history.summary.regression_check
    warnings = [warning for check in checks for warning in check(history)]
    return [*(regressions.warnings if regressions else []), *warnings]


def _is_worse(error_rate: float, baseline: float) -> bool:
    return error_rate > max(baseline * _WORSE_RATIO, baseline + _WORSE_MARGIN)


def _check_divergence(history: RunHistory) -> Iterator[str]:
    results, get_score = history.validations.by_step, history.validations.get_score
    metric, diverging = history.summary.metric.upper(), []
    for index, later in enumerate(results[1:], 1):
        best = min(results[:index], key=get_score)
        if _is_worse(get_score(later), get_score(best)) and later.val_loss < best.val_loss:
            diverging.append((best, later))
    if diverging:
        best, worst = max(diverging, key=lambda pair: get_score(pair[1]))
        cause = (
            f"{worst.loop_rate:.0%} of the clips have repetition loops, which the loss ignores"
            if worst.loop_rate >= _HIGH_LOOP_RATE
            else "The model improved under teacher forcing, but not in autoregressive decoding"
        )
        is_still_worse = _is_worse(get_score(results[-1]), get_score(best))
        fix = "Lower the learning rates" if is_still_worse else "The last checkpoint has recovered"
        yield (
            f"Loss and {metric} diverge. From step {best.step} to step {worst.step}, validation "
            f"loss fell from {best.val_loss:.3f} to {worst.val_loss:.3f} while {metric} rose from "
            f"{get_score(best):.4f} to {get_score(worst):.4f}. {cause}. Rely on {metric}, which "
            f"selects best_model. {fix}."
        )
    elif len(results) > 2:
        lowest, last = min(results, key=lambda result: result.val_loss), results[-1]
        if last.val_loss > lowest.val_loss * _LOSS_RISE_RATIO:
            is_better = get_score(last) < get_score(lowest)
            yield f"Loss and {metric} diverge. " * is_better + (
                f"Validation loss has risen from {lowest.val_loss:.3f} at step {lowest.step} to "
                f"{last.val_loss:.3f}{f', while {metric} has fallen' * is_better}. The model may "
                "be overfitting: more training data would help more than more steps."
            )


def _check_repetition_loops(history: RunHistory) -> Iterator[str]:
    if (best := history.best_trained) and best.loop_rate >= _HIGH_LOOP_RATE:
        yield (
            f"At step {best.step}, decoding enters a repetition loop or reaches the token limit on "
            f"{best.loop_rate:.1%} of the clips. Each such clip adds many errors. Check the worst "
            "clips for incorrect references; otherwise train for longer or use a larger model."
        )


def _check_rollbacks(history: RunHistory) -> Iterator[str]:
    step_count = history.summary.step - history.summary.first_step
    rollback_count = sum(event.kind == "rollback" for event in history.events)
    if rollback_count > 1 and rollback_count * _MIN_STEPS_PER_ROLLBACK > step_count:
        yield (
            f"{rollback_count} rollbacks in {step_count:,} steps indicate unstable training. "
            "Lower the learning rates, or check the clips listed in events.jsonl."
        )


def _check_pipeline(history: RunHistory) -> Iterator[str]:
    if warning := DataWaitMonitor({}).check_data_wait(history.summary.seconds):
        yield warning
    if skipped := history.summary.skipped_validations:
        yield (
            f"The validator fell behind and skipped {len(skipped)} of the checkpoints. "
            "Raise --val-every or lower --val-samples."
        )
    if paths := {p for event in history.events if event.kind == "unreadable" for p in event.clips}:
        yield f"{len(paths):,} of the training clips could not be read. events.jsonl lists them."
