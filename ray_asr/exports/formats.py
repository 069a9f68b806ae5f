"""Export one format. Its directory is committed only after its runtime transcribes a test clip."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from ray_asr.audio.decoding import load_audio
from ray_asr.common.console import log_warning
from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import Clip
from ray_asr.exports import ctranslate2, ggml, huggingface
from ray_asr.exports.limits import list_runtime_limits
from ray_asr.exports.model_card import ModelProvenance, render_model_card
from ray_asr.inference.backends.pytorch import TorchTranscriber
from ray_asr.inference.extras import check_libraries, get_format_family
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.quantized.serialization import save_quantized
from ray_asr.model.whisper import Whisper
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.export_metadata import METADATA_FILE, ExportMetadata

_WRITERS = {"hf": huggingface.write_model, "ggml": ggml.write_model, "ct2": ctranslate2.write_model}
_TEST_CLIP = "demo_corpus/es/clips/demo_es_041.mp3"
_MAX_NEW_TOKENS = 32
# The only files that differ between hf exports of release 0.1.0, which lists none.
_OPTIONAL_HF_FILES = ("normalizer.json", "added_tokens.json", "special_tokens_map.json")


@dataclass(frozen=True)
class Export:
    format: str
    directory: str
    size_bytes: int  # of the weights
    hypothesis: str  # the target runtime's transcript of a bundled Spanish clip


def get_weights_bytes(directory: StoragePath) -> int:
    paths = [f.path for f in directory.list_children() if f.name.endswith((".bin", ".safetensors"))]
    return sum(info.size for info in directory.fs.get_file_info(paths))


def check_formats(config: Any, formats: Sequence[str]) -> None:
    """Raise UserError if a format's library is missing or it does not support `config`."""
    check_libraries(*formats)
    for format in formats:
        if get_format_family(format) == "ggml":
            ggml.check_config(config, format)


def check_finite_weights(whisper: Whisper) -> None:
    for name, weight in whisper.model.named_parameters():
        if not torch.isfinite(weight.sum()):
            raise UserError(f"Parameter {name} contains NaN or inf. Use an earlier checkpoint.")


def write_format(
    whisper: Whisper,
    format: str,
    directory: Path,
    provenance: ModelProvenance,
    calibration: Sequence[Clip] = (),
    run_path: str | None = None,
    limits: Sequence[str] = (),
) -> None:
    """Write the model to the empty `directory`. `format` may also be a quantization method."""
    if writer := _WRITERS.get(get_format_family(format)):
        writer(whisper, format, directory)
    else:
        save_quantized(whisper, format, directory, calibration)
    metadata = ExportMetadata(format, whisper.language, whisper.task, run=run_path)
    (directory / "README.md").write_text(
        render_model_card(metadata, provenance, limits), encoding="utf-8"
    )
    metadata.write(directory)


def _transcribe_test_clip(whisper: Whisper, format: str, directory: str) -> str:
    audio, model = load_audio(str(files("ray_asr") / _TEST_CLIP)), InferenceModel(directory)
    language = model.language or "es"
    if get_format_family(format) == "hf":
        override = None if model.language else language  # a saved language must apply by default
        text = huggingface.transcribe_with_pipeline(directory, audio, override, _MAX_NEW_TOKENS)
    else:
        text = model.load("cpu").decode_clip(audio, language, _MAX_NEW_TOKENS).text
    source = TorchTranscriber(whisper.model, whisper.vocabulary, whisper.task, "fp32")
    if not text and source.decode_clip(audio, language, _MAX_NEW_TOKENS).text:
        raise RayAsrError("its hypothesis for the test clip is empty, unlike the source model's")
    return text


def _list_exported_files(directory: StoragePath) -> Sequence[str]:
    """The files of an earlier export in `directory`. A stale one could change the tokenizer."""
    with suppress(UserError):
        if metadata := ExportMetadata.read(directory):
            is_hf = get_format_family(metadata.format) == "hf"
            return metadata.files or (_OPTIONAL_HF_FILES if is_hf else ())
    return ()


def export_format(
    whisper: Whisper,
    format: str,
    target: StoragePath,
    provenance: ModelProvenance,
    run: RunDirectory | None,
) -> Export:
    is_local = run and run.root.is_local and target.is_local
    run_path = os.path.relpath(run.root.path, target.path) if run and is_local else None
    for limit in (limits := list_runtime_limits(whisper, format, run)):
        log_warning(limit)
    try:
        target.parent.remove_partial_writes(target.name)
        previous_files = _list_exported_files(target)
        with target.write_directory_atomically(METADATA_FILE, previous_files) as staging:
            write_format(whisper, format, staging, provenance, run_path=run_path, limits=limits)
            try:
                text = _transcribe_test_clip(whisper, format, str(staging))
            except Exception as error:  # each runtime has its own exception types
                message = f"The {format} export failed in its own runtime and was discarded"
                raise RayAsrError(f"{message}: {error}") from error
            return Export(format, str(target), get_weights_bytes(StoragePath.parse(staging)), text)
    except OSError as error:
        raise UserError(f"Can't write {target}: {error.strerror or error}.") from error
