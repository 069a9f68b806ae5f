"""Running a function of a loaded model over shards of work, in this process or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ray_asr.config.transcribe import RuntimeSettings
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.transcriber import Transcriber

type TranscriberLoader = Callable[[], Transcriber]
type ProgressCallback = Callable[[float], None]


@dataclass(frozen=True)
class InferenceJob[Item, Result]:
    """`function` gets a loader rather than a model, so that it can start to read audio first."""

    model: InferenceModel
    task: str
    settings: RuntimeSettings
    function: Callable[[TranscriberLoader, Sequence[Item], ProgressCallback], Iterator[Result]]
    items: Sequence[Item]
    item_seconds: Sequence[float]  # of audio, by which a cluster divides the items
    prefers_int8: bool = False

    def run_locally(self, advance: ProgressCallback) -> Iterator[Result]:
        settings = self.settings
        arguments = settings.device, settings.precision, settings.threads, self.task
        return self.function(
            lambda: self.model.load(*arguments, self.prefers_int8), self.items, advance
        )


# Yields the job's results in any order.
type JobRunner = Callable[[InferenceJob[Any, Any], ProgressCallback], Iterator[Any]]
