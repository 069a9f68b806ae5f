"""The table of commands, from which the command line and the Python API are generated."""

import importlib
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ray_asr.config.base import Settings
from ray_asr.config.compare import CompareSettings
from ray_asr.config.demo import DemoSettings
from ray_asr.config.doctor import DoctorSettings
from ray_asr.config.evaluate import EvaluateSettings
from ray_asr.config.export import ExportSettings
from ray_asr.config.inspect import InspectSettings
from ray_asr.config.labeling import AlignSettings, AuditSettings, LabelSettings
from ray_asr.config.quantize import QuantizeSettings
from ray_asr.config.report import ReportSettings
from ray_asr.config.status import StatusSettings
from ray_asr.config.sweep import SweepSettings
from ray_asr.config.train import TrainSettings
from ray_asr.config.transcribe import TranscribeSettings


@dataclass(frozen=True)
class Command:
    name: str
    schema: type[Settings]
    summary: str

    @property
    def module(self) -> ModuleType:
        """Imported lazily, so that `--help` imports neither torch nor Ray."""
        return importlib.import_module(f"ray_asr.commands.{self.name}")

    def run(self, settings: Settings) -> Any:
        if isinstance(settings, TrainSettings | DemoSettings):
            from ray_asr.cluster.runtime import preload_workers

            # Before `module` is imported, so that the two imports overlap.
            preload_workers(getattr(settings, "address", None))
        return self.module.run_command(settings)


_COMMANDS = [
    Command("demo", DemoSettings, "Fine-tune whisper-tiny on a bundled corpus, in a few minutes."),
    Command("train", TrainSettings, "Fine-tune Whisper. The same command resumes."),
    Command("sweep", SweepSettings, "Search over hyperparameters. The same command resumes."),
    Command("inspect", InspectSettings, "Show corpus statistics, and what training would drop."),
    Command("evaluate", EvaluateSettings, "Score a model on a corpus."),
    Command("transcribe", TranscribeSettings, "Transcribe recordings to text or subtitles."),
    Command("align", AlignSettings, "Time the plain transcripts of recordings, for training."),
    Command("label", LabelSettings, "Pseudo-label recordings that have no text, for training."),
    Command("audit", AuditSettings, "Rank a corpus's labels by how likely they are wrong."),
    Command("export", ExportSettings, "Export a model for another runtime, and test it there."),
    Command("quantize", QuantizeSettings, "Compare quantization methods by size, speed and WER."),
    Command("status", StatusSettings, "Show the status of a run."),
    Command("report", ReportSettings, "Regenerate a run's report.html."),
    Command("compare", CompareSettings, "Show several runs side by side."),
    Command("doctor", DoctorSettings, "Check that this machine or cluster is ready to train."),
]
COMMANDS = {command.name: command for command in _COMMANDS}
