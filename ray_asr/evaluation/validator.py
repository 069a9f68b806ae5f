"""Validating successive checkpoints, reusing the model and the encoder states between them."""

import time
from dataclasses import asdict, dataclass

import pyarrow as pa
import torch

from ray_asr.common.errors import UserError
from ray_asr.common.memory import get_memory_limit
from ray_asr.common.storage import StoragePath
from ray_asr.config.train import TrainSettings
from ray_asr.data.clips import Clip, make_clips
from ray_asr.evaluation.regression_check import RegressionChecker
from ray_asr.evaluation.runner import EvaluationOutput
from ray_asr.evaluation.validation_set import ValidationSet
from ray_asr.metrics.scores import aggregate_scores
from ray_asr.model import lora
from ray_asr.model.devices import DTYPES, Precision, get_memory_bytes, resolve_precision
from ray_asr.model.tensors import Tensors
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.checkpoint_models import load_from_checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.regression_store import Measurement, RegressionCheck, write_check
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.runs.validation_store import (
    ClipResult,
    ValidationResult,
    get_result_file,
    read_result,
    write_result,
)

_MAX_CACHE_BYTES = 4 * 2**30


@dataclass(frozen=True)
class _CacheKey:
    """The loaded model and its cached encoder states are valid while these are unchanged."""

    frozen_digests: tuple[str, ...]
    trained_names: frozenset[str]
    clips: tuple[Clip, ...]
    precision: Precision
    task: str
    normalizer: str


class Validator:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._cache_key: _CacheKey | None = None
        self._validation_set: ValidationSet | None = None
        self._frozen_weights: Tensors = {}  # loaded only if the run trains LoRA adapters
        # Step 0's results, by cache key and weights digest. A sweep's trials share them.
        self._initial_results: dict[tuple[_CacheKey, str], tuple[EvaluationOutput, float]] = {}
        self._initial_measurements: dict[tuple[_CacheKey, str], list[Measurement]] = {}

    def validate(self, directory: StoragePath) -> ValidationResult:
        """Score a checkpoint on its run's validation clips, and write the result to the run."""
        start_time = time.monotonic()
        checkpoint, run = Checkpoint.open(directory), RunDirectory(directory.parent.parent)
        settings, clips = run.read_settings(), read_validation_clips(run)
        output, loss = self._evaluate(checkpoint, settings, clips)
        if len(output.unreadable) > settings.max_bad_share * len(clips) or not output.clips:
            path, reason = next(iter(output.unreadable.items()))
            raise UserError(
                f"{len(output.unreadable)} of the {len(clips)} validation clips can't "
                f"be read, such as {path} ({reason}). Fix the files, then run the command again."
            )
        result = ValidationResult(
            step=checkpoint.step,
            weights=checkpoint.weights_digest,
            finished_at=time.time(),
            val_loss=loss,
            seconds=round(time.monotonic() - start_time, 2),
            memory_gb=round(get_memory_bytes(self._device)[1] / 1e9, 2),
            **asdict(aggregate_scores(output.scores)),
        )
        rows = [ClipResult(item.clip.path, item.hypothesis, item.score) for item in output.clips]
        return write_result(run, result, rows)

    def check_regressions(self, directory: StoragePath) -> None:
        """Run the regression check on a validated checkpoint, and write the result to the run."""
        checkpoint, run = Checkpoint.open(directory), RunDirectory(directory.parent.parent)
        table, digest = read_validation_clips(run), checkpoint.weights_digest
        trained, settings = checkpoint.load_tensors("weights"), run.read_settings()
        key = self._make_cache_key(checkpoint, trained, settings, table)
        if not (measurements := self._initial_measurements.get((key, digest))):
            whisper = self._load_weights(checkpoint, trained, key, table).whisper
            results = list(read_result(get_result_file(run, checkpoint.step, digest))[1])
            checker, provenance = RegressionChecker(whisper, key.task), checkpoint.state.provenance
            measurements = checker.measure_abilities(key.clips, results, provenance.language)
        if checkpoint.step == 0:
            self._initial_measurements[key, digest] = measurements
        learns_label_style = settings.learn_label_style
        write_check(run, RegressionCheck(checkpoint.step, digest, measurements, learns_label_style))

    def _make_cache_key(
        self, checkpoint: Checkpoint, trained: Tensors, settings: TrainSettings, table: pa.Table
    ) -> _CacheKey:
        # This device may lack the trainer's half precision, so only fp32 is inherited.
        requested = "fp32" if settings.precision == "fp32" else "auto"
        return _CacheKey(
            tuple(checkpoint.open_shared().digests.values()),
            frozenset(trained),
            tuple(make_clips(table)),
            resolve_precision(requested, self._device),
            settings.task,
            settings.normalizer,
        )

    def _evaluate(
        self, checkpoint: Checkpoint, settings: TrainSettings, table: pa.Table
    ) -> tuple[EvaluationOutput, float]:
        trained = checkpoint.load_tensors("weights")
        key = self._make_cache_key(checkpoint, trained, settings, table)
        result = self._initial_results.get((key, checkpoint.weights_digest))
        result = result or self._load_weights(checkpoint, trained, key, table).evaluate()
        if checkpoint.step == 0:
            self._initial_results[key, checkpoint.weights_digest] = result
        return result

    def _load_weights(
        self, checkpoint: Checkpoint, trained: Tensors, key: _CacheKey, table: pa.Table
    ) -> ValidationSet:
        if self._validation_set and key == self._cache_key:
            weights = lora.merge_adapters(self._frozen_weights, trained)
            self._validation_set.whisper.model.load_state_dict(weights, strict=False)
            return self._validation_set
        self._validation_set = None  # free the previous model before loading the next
        whisper = load_from_checkpoint(checkpoint, DTYPES[key.precision])
        is_lora = bool(lora.get_adapter_ranks(trained))
        self._frozen_weights = checkpoint.open_shared().load_tensors("frozen") if is_lora else {}
        whisper.model.to(self._device)
        cache_bytes = min(get_memory_limit() // 8, _MAX_CACHE_BYTES)
        if any(".encoder." in name for name in trained):
            cache_bytes = 0
        self._validation_set = ValidationSet(whisper, table, key.task, key.normalizer, cache_bytes)
        self._cache_key = key
        return self._validation_set
