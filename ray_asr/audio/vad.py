"""Speech probabilities from Silero VAD, whose weights ship in the silero-vad package."""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np

FRAME_SAMPLES = 512
_CONTEXT_SAMPLES = 64
_MODEL_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
_TARGET_PEAK, _MAX_GAIN = 0.5, 1000


@cache
def _load_session() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its vendor
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    # Importing the package would import torch, and set its thread count to 1.
    file = distribution("silero-vad").locate_file(_MODEL_FILE)
    return onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])


class VoiceActivityDetector:
    """Holds the recurrent state of one recording."""

    def __init__(self) -> None:
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._context = np.zeros((1, _CONTEXT_SAMPLES), np.float32)

    def compute_probabilities(self, frames: np.ndarray) -> np.ndarray:
        """For the next `frames` [count, FRAME_SAMPLES], which are amplified if they are quiet."""
        gain = np.clip(_TARGET_PEAK / (abs(frames).max() + 1e-9), 1, _MAX_GAIN)
        contexts = np.concatenate([self._context, frames[:, -_CONTEXT_SAMPLES:]])
        self._context = contexts[-1:]
        inputs = np.concatenate([contexts[:-1], frames], 1) * np.float32(gain)
        feeds = {"input": inputs, "h": self._hidden, "c": self._cell}
        probabilities, self._hidden, self._cell = _load_session().run(None, feeds)
        return probabilities.ravel()
