"""torch's profiler and anomaly detection, around a run's steps."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from ray_asr.common.errors import RayAsrError
from ray_asr.common.storage import StoragePath


class Profiler:
    """A torch profiler trace of the steps `first` to `last`."""

    def __init__(self, first: int, last: int, directory: StoragePath) -> None:
        self._steps, self._directory = range(first, last + 1), directory
        self._active_profile: torch.profiler.profile | None = None

    def start_step(self, step: int) -> StoragePath | None:
        """Call before each step, and with 0 at the end. Returns the trace once it is written."""
        if step in self._steps and not self._active_profile:
            self._active_profile = torch.profiler.profile()
            self._active_profile.start()
        if step in self._steps or not self._active_profile:
            return None
        profile, self._active_profile = self._active_profile, None
        profile.stop()
        name = f"steps-{self._steps[0]}-{self._steps[-1]}"
        table = profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=40)
        (self._directory / f"{name}.txt").write(table)
        trace = self._directory / f"{name}.json.gz"
        with tempfile.TemporaryDirectory(prefix="ray_asr-") as staging:
            profile.export_chrome_trace(str(file := Path(staging, trace.name)))
            trace.write(file.read_bytes())
        return trace


@contextmanager
def detect_anomalies(clip_paths: Sequence[str]) -> Iterator[None]:
    """Raise at the first operation whose gradient is NaN, with its forward traceback."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with torch.autograd.set_detect_anomaly(True):
                yield
        except RuntimeError as error:
            if "nan values" not in str(error):
                raise
            stack = "\n".join(str(caught[-1].message).splitlines()[-7:-1]) if caught else ""
            raise RayAsrError(
                f"{error} It was called from:\n{stack}\nThe batch has {', '.join(clip_paths)}. "
                "Without --detect-anomaly, such a batch is dropped and training continues."
            ) from error
