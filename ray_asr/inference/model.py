"""Resolving MODEL to its inference backend, which is imported lazily."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ray_asr.common.errors import UserError
from ray_asr.inference.extras import check_libraries, get_format_family
from ray_asr.inference.transcriber import Transcriber
from ray_asr.runs.export_metadata import GGML_FILE
from ray_asr.runs.model_source import ModelSource
from ray_asr.text.languages import parse_saved_language
from ray_asr.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

    from ray_asr.model.whisper import Whisper


def has_gpu_kernels(format: str) -> bool:
    """pywhispercpp's wheels and PyTorch's dynamic int8 are CPU-only."""
    return get_format_family(format) not in ("ggml", "torch")


def count_cores() -> int:
    return min(filter(None, [psutil.cpu_count(logical=False), os.process_cpu_count()]), default=1)


class InferenceModel:
    """A model of any format, resolved by name. Weights are loaded lazily."""

    def __init__(self, name: str) -> None:
        self.source = ModelSource.resolve(name)
        self.format = self.source.export.format if self.source.export else "hf"
        self.family = get_format_family(self.format)
        self.name = name if self.source.kind == "hub" else self.source.name
        check_libraries(self.format)

    @cached_property
    def whisper(self) -> Whisper:
        """The unquantized weights, in fp32 on the CPU."""
        if self.family != "hf":
            raise UserError(
                f"{self.name} is a {self.format} export, which can't be converted again. "
                "Pass the run, checkpoint or model that it was exported from."
            )
        return self.source.load()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.source.vocabulary

    @property
    def languages(self) -> list[str]:
        return list(self.vocabulary.languages) or ["en"]

    @cached_property
    def _defaults(self) -> tuple[str | None, str]:
        if self.source.export or self.source.kind == "original":
            owner = self.source.export or self.whisper
            return owner.language, owner.task
        config = self.source.generation_config
        return parse_saved_language(config.get("language")), config.get("task") or "transcribe"

    @property
    def language(self) -> str | None:
        """The default decoding language."""
        return self._defaults[0] if self.vocabulary.languages else "en"

    @property
    def task(self) -> str:
        return self._defaults[1]

    def check_weights(self) -> None:
        """Raise UserError if an unquantized model has no weights. Downloads those of a hub id."""
        if self.family == "hf" and not self.source.find_local_directory():
            _ = self.whisper

    def load(
        self,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        task: str | None = None,
        prefers_int8: bool = False,
    ) -> Transcriber:
        """With `prefers_int8`, the precision `auto` is int8 on an x86 CPU that lacks bf16."""
        if device == "cuda" and not has_gpu_kernels(self.format):
            raise UserError(f"{self.format} runs only on the CPU here. Pass --device cpu.")
        if (device, precision) == ("cuda", "int8"):
            raise UserError("int8 is for CPUs. Pass --device cpu, or --precision auto.")
        task = task or self.task
        _ = self.vocabulary  # fail if the tokenizer is missing, or the backend would download one
        if self.family == "hf":
            torch_device = self._prepare_device("cpu" if precision == "int8" else device, threads)
            return self._load_unquantized(torch_device, precision, task, prefers_int8)
        with self.source.path.open_local() as directory:
            return self._load_export(directory, device, threads, task)

    def _load_unquantized(
        self, device: torch.device, precision: str, task: str, prefers_int8: bool
    ) -> Transcriber:
        from ray_asr.inference.backends.pytorch import TorchTranscriber
        from ray_asr.model.devices import DTYPES, resolve_precision
        from ray_asr.model.inference_model import load_inference_model
        from ray_asr.model.kernels import HAS_ONEDNN
        from ray_asr.model.packed_linear import pack_linear_layers

        if precision == "int8" and not HAS_ONEDNN:
            raise UserError("int8 needs an x86 processor with AVX2. Pass --precision auto.")
        directory = self.source.find_local_directory()
        if not (model := directory and load_inference_model(directory)):
            model = self.whisper.model
            del self.whisper  # clear the cached property: the model is no longer fp32 on the CPU
        native, resolved = (resolve_precision(name, device) for name in ("auto", precision))
        can_pack = HAS_ONEDNN and device.type == "cpu"
        if can_pack and prefers_int8 and (precision, resolved) == ("auto", "fp32"):
            resolved = "int8"  # type: ignore[assignment]
        model.to(device, DTYPES.get(resolved, DTYPES["fp32"]))
        if can_pack and resolved in (native, "fp32", "int8"):
            pack_linear_layers(model, int8=resolved == "int8")  # type: ignore[comparison-overlap]
        return TorchTranscriber(model, self.vocabulary, task, resolved)

    def _load_export(self, path: Path, device: str, threads: int | None, task: str) -> Transcriber:
        if self.family == "ggml":
            from ray_asr.inference.backends.whisper_cpp import WhisperCppTranscriber

            return WhisperCppTranscriber(path / GGML_FILE, task, threads or count_cores())
        if self.family == "ct2":
            from ray_asr.inference.backends.ctranslate2 import CTranslate2Transcriber

            return CTranslate2Transcriber(path, task, device, threads or count_cores())
        from ray_asr.inference.backends.pytorch import TorchTranscriber
        from ray_asr.inference.quantized.serialization import load_quantized

        whisper = load_quantized(path, self.format, self._prepare_device(device, threads))
        return TorchTranscriber(whisper.model, whisper.vocabulary, task, self.format)

    def _prepare_device(self, device: str, threads: int | None) -> torch.device:
        import torch

        from ray_asr.model.devices import check_device, configure_allocator, select_device

        configure_allocator()
        if threads:
            torch.set_num_threads(threads)
        if device == "cpu" or not has_gpu_kernels(self.format):
            return torch.device("cpu")
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("PyTorch finds no GPU on this machine. Pass --device cpu.")
        check_device(select_device())
        return select_device()
