"""Cutting a stream of audio into windows of speech, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from ray_asr.audio.decoding import SAMPLE_RATE, WINDOW_SAMPLES
from ray_asr.audio.vad import FRAME_SAMPLES, VoiceActivityDetector

FRAME_SEC = FRAME_SAMPLES / SAMPLE_RATE
_WINDOW_FRAMES = WINDOW_SAMPLES // FRAME_SAMPLES
_BLOCK_FRAMES = 320  # per call of the VAD, which normalizes the gain of each block
_SPEECH_PROBABILITY = 0.35
_MARGIN_FRAMES = 20  # kept on each side of speech, so a pause of up to 1.3 s is unchanged
_TIMING_FRAMES = 10  # the error to allow for in the times of subtitles and of the VAD
_MAX_GAP_FRAMES = 320  # a longer pause ends the window
_MAX_CLIP_PAUSE_FRAMES = 160  # a short clip with less to remove is kept whole, for a lower WER
_PAUSE_FRAMES = 15  # a cut is centered on the least speech-like interval of this length
# (frame count, probability) for possible and for certain speech. Noise has brief or weak peaks.
_POSSIBLE_SPEECH, _CERTAIN_SPEECH = (3, 0.7), (10, 0.9)


@dataclass(frozen=True)
class SpeechWindow:
    """Frames of one recording in order, with long pauses shortened."""

    audio: np.ndarray  # only the recording's last frame can be partial
    frame_indices: np.ndarray  # of each frame in the recording
    probabilities: np.ndarray  # of speech in each frame

    def __len__(self) -> int:
        return len(self.frame_indices)

    def __getitem__(self, frames: slice) -> SpeechWindow:
        start, end, _ = frames.indices(len(self))
        audio = self.audio[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
        return SpeechWindow(audio, self.frame_indices[frames], self.probabilities[frames])

    def __add__(self, other: SpeechWindow) -> SpeechWindow:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return SpeechWindow(*map(np.concatenate, pairs))

    @property
    def duration_sec(self) -> float:
        return len(self.audio) / SAMPLE_RATE

    def has_frames(self, min_count: int, min_probability: float) -> bool:
        return int((self.probabilities > min_probability).sum()) >= min_count

    @property
    def has_certain_speech(self) -> bool:
        return self.has_frames(*_CERTAIN_SPEECH)

    def get_recording_interval(self, start_sec: float, end_sec: float) -> tuple[float, float]:
        """Convert from the window's time. An end within a margin of a removed pause is moved to
        the other side of it, so that the interval does not span the pause."""
        start_sec, end_sec = (min(t, self.duration_sec) for t in (start_sec, end_sec))
        cuts = (np.flatnonzero(np.diff(self.frame_indices) > 1) + 1) * FRAME_SEC
        margin_sec = _MARGIN_FRAMES * FRAME_SEC
        for cut_sec in cuts[(start_sec < cuts) & (cuts < end_sec)]:
            if min(before := cut_sec - start_sec, after := end_sec - cut_sec) < margin_sec:
                start_sec, end_sec = (cut_sec, end_sec) if before < after else (start_sec, cut_sec)
        times = np.array([start_sec, end_sec])
        inner_times = times + np.array([1e-6, -1e-6])
        frames = np.clip(inner_times // FRAME_SEC, 0, len(self) - 1).astype(int)
        start_sec, end_sec = (times + (self.frame_indices[frames] - frames) * FRAME_SEC).tolist()
        return round(start_sec, 2), round(max(start_sec, end_sec), 2)

    def find_pause(self, start: int, end: int) -> int:
        """The frame in [start, end) before which to cut. Of similar pauses, the last."""
        kernel = np.ones(_PAUSE_FRAMES) / _PAUSE_FRAMES
        costs = np.convolve(self.probabilities, kernel, "same")[start:end]
        costs -= 0.1 * (np.diff(self.frame_indices[start - 1 : end]) > 1)
        return start + int(np.argmin(costs + np.linspace(0.1, 0, len(costs))))


def _detect_blocks(chunks: Iterable[np.ndarray]) -> Iterator[SpeechWindow]:
    """Every frame with its speech probability. Independent of the lengths of `chunks`."""
    detector, pending, frame_count = VoiceActivityDetector(), np.empty(0, np.float32), 0
    block_samples = _BLOCK_FRAMES * FRAME_SAMPLES

    def detect_block(audio: np.ndarray) -> SpeechWindow:
        nonlocal frame_count
        frames = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
        indices, frame_count = frame_count + np.arange(len(frames)), frame_count + len(frames)
        return SpeechWindow(audio, indices, detector.compute_probabilities(frames))

    for chunk in chunks:
        pending = np.concatenate([pending, chunk])
        while len(pending) >= block_samples:
            yield detect_block(pending[:block_samples])
            pending = pending[block_samples:]
    if len(pending):
        yield detect_block(pending)


def _remove_pauses(blocks: Iterator[SpeechWindow]) -> Iterator[SpeechWindow]:
    """Yield each run of frames that are within `_MARGIN_FRAMES` of speech."""
    before, block = np.zeros(_MARGIN_FRAMES), next(blocks, None)
    while block:
        following = next(blocks, None)
        after = following.probabilities[:_MARGIN_FRAMES] if following else before[:0]
        context = np.r_[before, block.probabilities, after, np.zeros(_MARGIN_FRAMES - len(after))]
        kernel = np.ones(2 * _MARGIN_FRAMES + 1)
        is_kept = np.convolve(context > _SPEECH_PROBABILITY, kernel, "valid") > 0
        for start, end in np.flatnonzero(np.diff(np.r_[0, is_kept, 0])).reshape(-1, 2):
            yield block[start:end]
        before, block = block.probabilities[-_MARGIN_FRAMES:], following


def _pack_runs(runs: Iterable[SpeechWindow]) -> Iterator[SpeechWindow]:
    pending: SpeechWindow | None = None
    for run in runs:
        if pending and run.frame_indices[0] - pending.frame_indices[-1] > _MAX_GAP_FRAMES:
            yield pending
            pending = None
        pending = pending + run if pending else run
        while len(pending) > _WINDOW_FRAMES:
            # Leave enough that the next window is not a fragment.
            end = min(_WINDOW_FRAMES, len(pending) - _PAUSE_FRAMES)
            cut = pending.find_pause(_WINDOW_FRAMES * 3 // 5, end)
            yield pending[:cut]
            pending = pending[cut:]
    if pending:
        yield pending


def find_windows(chunks: Iterable[np.ndarray], vad: bool = True) -> Iterator[SpeechWindow]:
    """Windows of up to 30 s that end in pauses. Without `vad`, they cover all of the audio."""
    blocks = _detect_blocks(chunks)
    head = list(islice(blocks, _WINDOW_FRAMES // _BLOCK_FRAMES + 1))
    runs: Iterable[SpeechWindow] = chain(head, blocks)
    if vad:
        runs = _remove_pauses(iter(runs))
        if (frame_count := sum(map(len, head))) <= _WINDOW_FRAMES:
            runs = list(runs)
            runs = head if frame_count - sum(map(len, runs)) <= _MAX_CLIP_PAUSE_FRAMES else runs
    windows = _pack_runs(runs)
    return (window for window in windows if window.has_frames(*_POSSIBLE_SPEECH) or not vad)


def mute_other_speech(audio: np.ndarray, intervals: Iterable[tuple[float, float]]) -> np.ndarray:
    """Zero the speech outside `intervals`, in seconds. Pauses and noise are unchanged."""
    is_outside = np.ones(-(-len(audio) // FRAME_SAMPLES), bool)
    for start, end in np.reshape(list(intervals), (-1, 2)) / FRAME_SEC:
        is_outside[max(int(start) - _TIMING_FRAMES, 0) : int(end) + _TIMING_FRAMES] = False
    if not is_outside.any():
        return audio
    probabilities = np.concatenate([block.probabilities for block in _detect_blocks([audio])])
    is_speech = is_outside & (probabilities > _SPEECH_PROBABILITY)
    kernel = np.ones(2 * _TIMING_FRAMES + 1)
    is_near = np.convolve(is_speech, kernel)[_TIMING_FRAMES:-_TIMING_FRAMES] > 0
    return np.where((is_near & is_outside).repeat(FRAME_SAMPLES)[: len(audio)], 0, audio)
