"""Reading recordings as windows of speech on background threads, within a memory budget."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Condition

import numpy as np

from ray_asr.audio.decoding import RecordingStream
from ray_asr.audio.errors import AudioError
from ray_asr.audio.files import open_file
from ray_asr.audio.segmentation import SpeechWindow, find_windows

_MAX_BUFFERED_BYTES = 2**26  # 17 minutes
_MAX_PENDING_RECORDINGS = 256
_MAX_THREADS = 8

type AudioSource = str | np.ndarray  # a path, or mono samples at 16 kHz


@dataclass(eq=False)
class StreamedRecording:
    """`sample_count`, `defect` and `error` are final once its last window has been yielded."""

    source: AudioSource
    sample_count: int = 0
    defect: str | None = None  # part of the audio is missing or invalid
    error: str | None = None  # no audio could be decoded
    windows: deque[SpeechWindow | None] = field(default_factory=deque)

    def read_chunks(self) -> Iterator[np.ndarray]:
        if not isinstance(self.source, str):
            self.sample_count = len(self.source)
            yield from np.split(self.source, range(2**21, len(self.source), 2**21))
            return
        with open_file(self.source, is_excerpt=True) as file:
            for chunk in (stream := RecordingStream(file)):
                self.sample_count += len(chunk)
                yield chunk
        self.defect = stream.defect


class WindowReader:
    """Starts reading when it is created, so that reading overlaps with loading the model."""

    def __init__(self, sources: Iterable[AudioSource], vad: bool) -> None:
        self._sources, self._vad = iter(sources), vad
        self._executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS))
        self._pending: deque[tuple[StreamedRecording, Future[None]]] = deque()
        self._changed, self._buffered_bytes, self._is_closed = Condition(), 0, False
        self._submit_sources()

    def __enter__(self) -> WindowReader:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._executor.shutdown(cancel_futures=True)

    def _submit_sources(self) -> None:
        with self._changed:
            for source in self._sources:
                recording = StreamedRecording(source)
                self._pending.append((recording, self._executor.submit(self._read, recording)))
                if len(self._pending) >= _MAX_PENDING_RECORDINGS:
                    break

    def _can_append(self, recording: StreamedRecording) -> bool:
        """The oldest recording has a budget of its own, or later ones could block it."""
        is_oldest = self._pending[0][0] is recording
        own_bytes = sum(window.audio.nbytes for window in recording.windows if window)
        used_bytes = own_bytes if is_oldest else self._buffered_bytes
        return self._is_closed or used_bytes < _MAX_BUFFERED_BYTES

    def _read(self, recording: StreamedRecording) -> None:
        try:
            for window in find_windows(recording.read_chunks(), self._vad):
                with self._changed:
                    self._changed.wait_for(lambda: self._can_append(recording))
                    if self._is_closed:
                        return
                    recording.windows.append(window)
                    self._buffered_bytes += window.audio.nbytes
                    self._changed.notify_all()
        except AudioError as error:
            recording.error = str(error)
        finally:
            with self._changed:
                recording.windows.append(None)
                self._changed.notify_all()

    def __iter__(self) -> Iterator[tuple[StreamedRecording, SpeechWindow | None]]:
        """In the order of the sources. None follows the last window of each recording."""
        while self._pending:
            recording, future = self._pending[0]
            with self._changed:
                self._changed.wait_for(recording.windows.__len__)
                if window := recording.windows.popleft():
                    self._buffered_bytes -= window.audio.nbytes
                else:
                    self._pending.popleft()
                self._changed.notify_all()
            if not window:
                future.result()
                self._submit_sources()
            yield recording, window
