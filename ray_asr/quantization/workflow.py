"""The steps of a quantization study before and after its trials."""

from dataclasses import replace
from typing import Any

from ray_asr.common.errors import RayAsrError
from ray_asr.common.output_paths import check_writable
from ray_asr.common.storage import StoragePath
from ray_asr.config.base import format_flag
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.data.clips import make_clips
from ray_asr.evaluation.runner import rescore_output
from ray_asr.evaluation.samples import add_token_limits
from ray_asr.exports import formats, model_card
from ray_asr.inference.model import InferenceModel
from ray_asr.metrics.scores import get_main_metric
from ray_asr.quantization.plot import plot_results
from ray_asr.quantization.results import (
    BASELINE,
    SETS,
    MethodResult,
    StudyResults,
    tabulate_results,
)
from ray_asr.quantization.sets import StudySets, select_sets, write_noisy_copy
from ray_asr.quantization.study import (
    Study,
    StudyDirectory,
    compute_clips_digest,
    compute_weights_digest,
    is_static,
)
from ray_asr.quantization.timing import Workload

_FIXED_SETTINGS = ["seed", "snr_db", "normalizer", "calibration_clips", "batch_size", "threads"]


def _compute_set_digests(sets: StudySets) -> dict[str, str]:
    clean, hard = map(compute_clips_digest, (sets.clean, sets.hard))
    return {"the clean clips": clean, "the hard clips": hard}


def prepare_study(settings: QuantizeSettings, methods: list[str]) -> tuple[Study, Any]:
    """Return the study and the model's config. The weights are freed: trials load a saved copy."""
    model = InferenceModel(settings.model)
    directory = StudyDirectory(StoragePath.parse(settings.output_dir))
    check_writable(directory.root / "results.csv")
    stored = directory.read_conditions() or {}
    needs_calibration = stored.get("calibrates", False) or any(map(is_static, methods))
    sets = select_sets(settings, model, needs_calibration)
    if stored and not _compute_set_digests(sets).items() <= stored.items():
        # A study of release 0.1.0 keeps the test split that it held out.
        sets = select_sets(settings, model, needs_calibration, use_legacy_splits=True)
    formats.check_finite_weights(model.whisper)
    conditions = {  # the keys are stored in study.json
        "the model's weights": compute_weights_digest(model.whisper),
        **_compute_set_digests(sets),
        **{format_flag(name): getattr(settings, name) for name in _FIXED_SETTINGS},
    }
    directory.initialize(conditions, needs_calibration)
    noisy_dir = directory.root / "noisy"
    hard = sets.hard or write_noisy_copy(sets.clean, noisy_dir, settings.snr_db, settings.seed)
    scored_sets = {
        name: add_token_limits(clips, model.vocabulary).to_pydict()
        for name, clips in zip(SETS, (sets.clean, hard), strict=True)
    }
    workload = Workload(scored_sets, settings.normalizer, settings.batch_size)
    provenance = model_card.read_provenance(model.name)
    model_card.warn_if_untrained(provenance, model.source)
    study = Study(directory, provenance, workload, make_clips(sets.calibration), model.task)
    if not study.is_saved(BASELINE):
        study.save_model(model.whisper, BASELINE)
    return study, model.whisper.model.config


def _rescore_result(study: Study, result: MethodResult) -> MethodResult:
    """A resumed study may have results that an earlier release scored by other rules."""
    if not result.measurement:
        return result
    sets = {
        name: rescore_output(output, study.task, study.workload.normalizer)
        for name, output in result.measurement.sets.items()
    }
    return replace(result, measurement=replace(result.measurement, sets=sets))


def write_study_results(study: Study, error_budget: float) -> StudyResults:
    languages = study.workload.sets["clean"]["language"]
    metric = get_main_metric(max(set(languages), key=languages.count), study.task)
    stored = [_rescore_result(study, result) for result in study.directory.read_results()]
    results = tabulate_results(stored, metric, error_budget)
    (study.directory.root / "results.csv").write(results.format_csv())
    if not results.clip_counts:
        raise RayAsrError(f"No method could be measured. fp32: {results.rows[0].reason}")
    (study.directory.root / "results.png").write(plot_results(results))
    return results
