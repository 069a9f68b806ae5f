"""An export's model card: its data, settings and scores, and usage examples."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from ray_asr.common.console import log_warning
from ray_asr.common.hub import resolve_hub_id
from ray_asr.common.version import __version__
from ray_asr.config.base import ensure_list
from ray_asr.config.settings_file import read_yaml
from ray_asr.config.train import (
    CheckpointSettings,
    ClusterSettings,
    DebugSettings,
    GuardSettings,
    LogSettings,
)
from ray_asr.inference.extras import get_format_family
from ray_asr.runs.checkpoint import Checkpoint, CorruptCheckpointError
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.export_metadata import GGML_FILE, ExportMetadata
from ray_asr.runs.model_source import ModelSource
from ray_asr.runs.regression_store import find_first_check, read_checks
from ray_asr.runs.regression_summary import RegressionSummary, compare_checks

_DATA_KEYS = ("data", "train_tsv", "test_tsv")
# Model cards get published, so omit settings that name a host, directory or account.
_PRIVATE_KEY = re.compile(r"model|(val_)?data|resume|durations|.*(_tsv|_dir|address)|wandb.*")
# These affect how a run is executed or debugged, and not what it is meant to learn.
_OPERATIONAL_GROUPS = CheckpointSettings, ClusterSettings, DebugSettings, GuardSettings, LogSettings
_OPERATIONAL_KEYS = {key for group in _OPERATIONAL_GROUPS for key in group.model_fields}
_OPERATIONAL_KEYS |= {"compile", "gradient_checkpointing", "num_workers", "max_bad_share"}
_METRICS = {"wer": "WER", "cer": "CER", "loop_rate": "Loop rate"}
# The runtimes' own audio loaders need an ffmpeg binary or, in faster-whisper 1.2, PyAV before 19.
_DECODE_AUDIO = """import av
import numpy as np

resampler = av.AudioResampler("flt", "mono", 16000)
with av.open("talk.mp3") as file:
    frames = [part for frame in file.decode(audio=0) for part in resampler.resample(frame)]
audio = np.concatenate([frame.to_ndarray()[0] for frame in frames])
"""
_PYTHON_EXAMPLES = {
    "hf": """from transformers import pipeline

recognizer = pipeline("automatic-speech-recognition", "MODEL_DIR")
print(recognizer(audio, return_timestamps=True)["text"])""",
    "ggml": """from pywhispercpp.model import Model

segments = Model("MODEL_DIR/{file}").transcribe(audio, language={code!r}, translate={translate})
print(" ".join(segment.text for segment in segments))""",
    "ct2": """from faster_whisper import WhisperModel

model = WhisperModel("MODEL_DIR")
segments, _ = model.transcribe(audio, language={code!r}, task={task!r})
print("".join(segment.text for segment in segments))""",
}
_LIBRARIES = {"hf": "transformers", "ggml": "whisper.cpp", "ct2": "ctranslate2"}


@dataclass(frozen=True)
class ModelProvenance:
    """The source of the weights. Only `base_model` is set for a model outside a run directory."""

    base_model: str
    steps: list[int] = field(default_factory=list)  # several if checkpoints were averaged
    settings: dict[str, Any] = field(default_factory=dict)
    validations: list[dict[str, str]] = field(default_factory=list)
    first_step: int = 0  # the step of the weights that the run started from
    regression_check: RegressionSummary | None = None  # only if these very weights were checked
    languages: list[str] = field(default_factory=list)  # of the training clips

    @property
    def is_untrained(self) -> bool:
        """Whether the weights are those that the run started from."""
        return self.steps == [self.first_step]


def _get_public_name(path: str) -> str:
    """The basename, with its parent if that is a Common Voice release: `cv-corpus-26.0/es`."""
    *parents, name = path.partition("?")[0].rpartition("@")[2].rstrip("/").split("/")
    return f"{parents[-1]}/{name}" if parents and parents[-1].startswith("cv-corpus") else name


def _find_checkpoint(source: ModelSource, run: RunDirectory) -> Checkpoint | None:
    """The checkpoint of `source`'s weights: a step does not identify them after a rewind."""
    if source.kind == "checkpoint":
        return Checkpoint.open(source.path)
    if source.path.name != "final_model":
        with suppress(CorruptCheckpointError):
            return next(iter(run.open_best_checkpoints()), None)
    elif run.read_summary().get("status") in ("finished", "early_stopped"):
        return next(run.open_complete(run.list_newest_first()), None)
    return None


def _read_regression_check(
    source: ModelSource, run: RunDirectory, steps: list[int], first_step: int
) -> RegressionSummary | None:
    checkpoint, checks = _find_checkpoint(source, run), read_checks(run)
    if not checkpoint or steps != [checkpoint.step] or checkpoint.step == first_step:
        return None
    after = checks.get((checkpoint.step, checkpoint.weights_digest))
    return compare_checks(find_first_check(checks, first_step), after) if after else None


def read_provenance(model: str, averaged_steps: Sequence[int] = ()) -> ModelProvenance:
    """Read the settings and validation log of the run directory that contains `model`, if any."""
    source = ModelSource.resolve(model)
    run = source.find_run()
    if not run or (step := source.find_step()) is None or not (run / "config.yaml").exists():
        return ModelProvenance(resolve_hub_id(model) or _get_public_name(model))
    with (run / "config.yaml").open_local() as file:
        settings = read_yaml(file)
    steps, log = list(averaged_steps) or [step], run / "val_log.csv"
    rows = csv.DictReader(log.read_text().splitlines() if log.exists() else [])
    # After a rollback a step is validated twice, and the later row describes the saved weights.
    by_step, base = {int(row["step"]): row for row in rows}, str(settings.get("model"))
    summary = run.read_summary()
    first_step, languages = summary.get("first_step", 0), summary.get("language") or ""
    scores = [by_step[step] for step in sorted({first_step, *steps}) if step in by_step]
    base = resolve_hub_id(base) or _get_public_name(base)
    check = _read_regression_check(source, run, steps, first_step)
    return ModelProvenance(
        base, steps, settings, scores, first_step, check, re.findall("[a-z]+", languages)
    )


def warn_if_untrained(provenance: ModelProvenance, source: ModelSource) -> None:
    if provenance.is_untrained and (run := source.find_run()):
        is_best = source.kind != "checkpoint"
        cause = "No checkpoint beat it in validation, so it is the run's best model. " * is_best
        final_model = run / "final_model"
        trained = final_model if final_model.exists() else f"a later one of {run.checkpoints}"
        log_warning(
            f"This is the run's starting model (step {provenance.first_step}), with none of the "
            f"run's training in it. {cause}For trained weights, pass {trained}."
        )


def _format_code_span(text: str) -> str:
    """A Markdown code span that no backtick or line break in `text` can terminate."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def _format_code_block(text: str) -> str:
    """An indented Markdown code block: unlike a fenced one, nothing in `text` can terminate it."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())


def _render_usage(metadata: ExportMetadata) -> Iterator[str]:
    family, task = get_format_family(metadata.format), metadata.task
    language = metadata.language or ("auto" if family == "ggml" else None)
    translate = task == "translate"
    yield from ["## Usage", _format_code_block("ray-asr transcribe MODEL_DIR talk.mp3")]
    if template := _PYTHON_EXAMPLES.get(family):
        example = template.format(file=GGML_FILE, code=language, task=task, translate=translate)
        imports, _, statements = example.replace("'", '"').partition("\n\n")
        code = _DECODE_AUDIO.replace("\n\n", f"\n{imports}\n\n") + f"\n{statements}"
        yield from [f"In Python, with {_LIBRARIES[family]}:", _format_code_block(code)]
    if family == "ggml":
        options = f"--language {language}{' --translate' * translate}"
        command = f"whisper-cli --model MODEL_DIR/{GGML_FILE} {options} --file talk.wav"
        yield from ["With whisper.cpp's command line:", _format_code_block(command)]


def _render_scores(provenance: ModelProvenance) -> list[str]:
    lines = ["| Step | " + " | ".join(_METRICS.values()) + " |", "|---" * (len(_METRICS) + 1) + "|"]
    for row in provenance.validations:
        cells = " | ".join(f"{float(row[metric]):.4f}" for metric in _METRICS)
        lines.append(f"| {int(row['step']) or '0, the base model'} | {cells} |")
    scope = "per checkpoint, before averaging" if provenance.steps[1:] else "before export"
    note = (
        f"Measured {scope}, on the run's validation set, which also selected its best checkpoints. "
        "`ray-asr evaluate MODEL_DIR --data CORPUS` scores this export on a test split."
    )
    return ["## Scores", note, "\n".join(lines)]


def _render_regression_check(check: RegressionSummary | None) -> list[str]:
    if not check:
        return ["## Regression check", "These weights were not checked for regressions."]
    header, *rows = (f"| {' | '.join(cells)} |" for cells in check.format_cells())
    table = "\n".join([header, "|---|--:|--:|---|---|", *rows])
    warnings = [f"**Warning:** {warning}" for warning in check.warnings]
    return ["## Regression check", *warnings, table, f"Higher is better. {check.limitations}"]


def _list_datasets(settings: dict[str, Any]) -> list[str]:
    paths = [path for key in _DATA_KEYS for path in ensure_list(settings.get(key) or [])]
    return [_get_public_name(path) for path in paths]


def _get_license(base_model: str) -> str | None:
    """That of OpenAI's weights on the hub, which a fine-tune keeps. Unknown for other models."""
    if not base_model.startswith("openai/whisper-"):
        return None
    return "mit" if base_model.endswith("-turbo") else "apache-2.0"


def _build_model_index(metadata: ExportMetadata, provenance: ModelProvenance) -> list[Any]:
    """Only for weights that were validated themselves, and so not for a mean of checkpoints."""
    rows = [row for row in provenance.validations if [int(row["step"])] == provenance.steps]
    if not rows or not (names := _list_datasets(provenance.settings)):
        return []
    name = re.sub(r"[^\w./ +-]", "", " + ".join(names))
    result = {
        "task": {"type": "automatic-speech-recognition"},
        "dataset": {"type": name, "name": name, "split": "validation"},
        "metrics": [
            {
                "type": x,
                "name": f"{_METRICS[x]} before export",
                "value": round(float(rows[0][x]), 4),
            }
            for x in ("wer", "cer")
        ],
    }
    model_name = f"{provenance.base_model.rpartition('/')[2]}-{metadata.format}"
    return [{"name": model_name, "results": [result]}]


def _render_training(settings: dict[str, Any]) -> list[str]:
    datasets = "\n".join(f"- {_format_code_span(name)}" for name in _list_datasets(settings))
    public_settings = "\n".join(
        f"{key}: {', '.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in settings.items()
        if value not in (None, []) and not (_PRIVATE_KEY.fullmatch(key) or key in _OPERATIONAL_KEYS)
    )
    return ["## Data", datasets, "## Settings", _format_code_block(public_settings)]


def _describe_starting_model(provenance: ModelProvenance) -> str:
    settings = provenance.settings  # every value is a string, or a list of strings
    if provenance.first_step:
        weights = f"as of step {provenance.first_step} of an earlier run"
    elif settings.get("from_scratch") == "true" or settings.get("reinit"):
        weights = "with randomly initialized weights"
    else:
        weights = "the base model with its weights unchanged"
    return f", {weights}. This is a run's starting model, with none of that run's training in it"


def render_model_card(
    metadata: ExportMetadata, provenance: ModelProvenance, limits: Sequence[str] = ()
) -> str:
    """Markdown, with the YAML front matter that the Hugging Face Hub reads."""
    header = {
        "pipeline_tag": "automatic-speech-recognition",
        "library_name": _LIBRARIES.get(get_format_family(metadata.format)),
        "base_model": provenance.base_model if "/" in provenance.base_model else None,
        "license": _get_license(provenance.base_model),
        "language": metadata.language or provenance.languages,
        "tags": ["whisper", "ray-asr"],
        "model-index": _build_model_index(metadata, provenance),
    }
    description = _format_code_span(provenance.base_model)
    if provenance.is_untrained:
        description += _describe_starting_model(provenance)
    elif steps := ", ".join(map(str, sorted(provenance.steps))):
        weights = f"the mean of steps {steps}" if provenance.steps[1:] else f"step {steps}"
        # A run on several languages sets no default language.
        language = metadata.language or provenance.settings.get("language")
        language = _format_code_span(language) if language else "several languages"
        description += f", fine-tuned to {metadata.task} {language} ({weights})"
    has_training = provenance.settings and not provenance.is_untrained
    parts = [
        f"---\n{yaml.safe_dump({k: v for k, v in header.items() if v}, sort_keys=False)}---",
        f"# Whisper, {metadata.format}",
        f"{description}. Exported by ray-asr {__version__}.",
        *_render_usage(metadata),
        *(["## Runtime limits", *limits] if limits else []),
        *(_render_scores(provenance) if provenance.validations else []),
        *(_render_regression_check(provenance.regression_check) if has_training else []),
        *(_render_training(provenance.settings) if has_training else []),
    ]
    return "\n\n".join(parts) + "\n"
