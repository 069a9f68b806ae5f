"""Decoding, scoring and timing a table of clips, in batches that any worker can process."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.audio.streaming import WindowReader
from ray_asr.common.records import Key
from ray_asr.data.clips import Clip, load_clips, make_clips
from ray_asr.inference.engine import Engine
from ray_asr.inference.transcriber import DecodeOptions, Hypothesis, Transcriber
from ray_asr.metrics.scores import ClipScore, score_clips
from ray_asr.text.languages import get_output_language

RECORDING_SEC = 60
_MAX_LOADED_SEC = 3600


@dataclass(frozen=True)
class DecodedClip:
    clip: Annotated[Clip, Key("clip")]
    hypothesis: Annotated[str, Key("hypothesis")]
    score: Annotated[ClipScore, Key("score")]


@dataclass(frozen=True)
class EvaluationOutput:
    clips: Annotated[list[DecodedClip], Key("heard")]
    unreadable: Annotated[dict[str, str], Key("unreadable")]  # the reason, by path
    # From reading audio to scoring, summed over workers. Excludes model loading.
    compute_sec: Annotated[float, Key("compute_sec")]
    runtime: Annotated[str, Key("runtime")]

    @property
    def scores(self) -> list[ClipScore]:
        return [decoded.score for decoded in self.clips]

    @property
    def audio_sec(self) -> float:
        return sum(decoded.clip.duration_sec for decoded in self.clips)


def make_batches(clips: pa.Table, size: int, sort_column: str = "token_limit") -> list[pa.Table]:
    """Batch clips of similar length, so that they finish decoding at about the same step."""
    order = np.argsort(clips[sort_column].to_numpy(), kind="stable")
    return [clips.take(order[start : start + size]) for start in range(0, len(order), size)]


def make_recordings(clips: pa.Table) -> list[pa.Table]:
    """Group clips by language into recordings of RECORDING_SEC or more, except for the last."""
    recordings: list[list[int]] = []
    current: dict[str, list[int]] = {}
    durations = clips["duration"].to_numpy()
    for row, language in enumerate(clips["language"].to_pylist()):
        if language not in current or durations[current[language]].sum() >= RECORDING_SEC:
            current[language] = []
            recordings.append(current[language])
        current[language].append(row)
    return [clips.take(rows) for rows in recordings]


def _score_hypotheses(
    hypotheses: Mapping[Clip, Hypothesis], task: str, normalizer: str
) -> list[DecodedClip]:
    texts = [hypothesis.text for hypothesis in hypotheses.values()]
    hit_token_limit = [hypothesis.hit_token_limit for hypothesis in hypotheses.values()]
    references = [clip.text for clip in hypotheses]
    languages = [get_output_language(clip.language, task) for clip in hypotheses]
    scores = score_clips(references, texts, languages, normalizer, hit_token_limit)
    return list(map(DecodedClip, hypotheses, texts, scores, strict=True))


def rescore_output(output: EvaluationOutput, task: str, normalizer: str) -> EvaluationOutput:
    """Score a stored output by the current rules. A clip that counted as a loop still does."""
    hypotheses = {
        item.clip: Hypothesis(item.hypothesis, item.score.looped) for item in output.clips
    }
    return replace(output, clips=_score_hypotheses(hypotheses, task, normalizer))


def _make_output(
    transcriber: Transcriber,
    hypotheses: Mapping[Clip, Hypothesis],
    unreadable: dict[str, str],
    normalizer: str,
    start_time: float,
) -> EvaluationOutput:
    decoded = _score_hypotheses(hypotheses, transcriber.task, normalizer)
    compute_sec = time.perf_counter() - start_time
    return EvaluationOutput(decoded, unreadable, compute_sec, transcriber.runtime)


def evaluate_clips(
    transcriber: Transcriber, batch: pa.Table, normalizer: str, trims_windows: bool = False
) -> EvaluationOutput:
    """Decode and score a table from `make_batches`."""
    start_time, options = time.perf_counter(), DecodeOptions(trims_windows=trims_windows)
    limits = dict(zip(make_clips(batch), batch["token_limit"].to_pylist(), strict=True))
    recordings = [[clip] for clip in limits if clip.is_long]
    limits = {clip: limit for clip, limit in limits.items() if not clip.is_long}
    hypotheses, unreadable = transcriber.decode_clips(limits, options)
    hypotheses |= _decode_recordings(transcriber, recordings, trims_windows, unreadable)
    return _make_output(transcriber, hypotheses, unreadable, normalizer, start_time)


def _join_clips(clips: Sequence[Clip], unreadable: dict[str, str]) -> dict[Clip, np.ndarray]:
    """The clips as one recording, which takes the first clip's path. Empty if none is readable."""
    audios, failures = load_clips(clips, long_form=True)
    unreadable |= failures
    if len(audios) < 2:
        return audios
    audio, first = np.concatenate(list(audios.values())), next(iter(audios))
    reference, duration_sec = " ".join(clip.text for clip in audios), len(audio) / SAMPLE_RATE
    return {replace(first, text=reference, duration_sec=duration_sec, segments=()): audio}


def _decode_recordings(
    transcriber: Transcriber,
    recordings: Sequence[Sequence[Clip]],
    trims_windows: bool,
    unreadable: dict[str, str],
) -> dict[Clip, Hypothesis]:
    """Long-form decoding with timestamps, of about an hour of audio at a time."""
    engine = Engine(transcriber, DecodeOptions(timestamps=True, trims_windows=trims_windows))
    hypotheses, audios = {}, dict[Clip, np.ndarray]()
    for count, clips in enumerate(recordings, 1):
        audios |= _join_clips(clips, unreadable)
        if count == len(recordings) or sum(c.duration_sec for c in audios) > _MAX_LOADED_SEC:
            with WindowReader(audios.values(), vad=True) as reader:
                decoded = engine.decode_recordings(reader, [clip.language for clip in audios])
                for clip, recording in zip(audios, decoded, strict=True):
                    hypotheses[clip] = Hypothesis(recording.text, hit_token_limit=False)
            audios = {}
    return hypotheses


def evaluate_recordings(
    transcriber: Transcriber,
    tables: Sequence[pa.Table],
    normalizer: str,
    trims_windows: bool = False,
) -> EvaluationOutput:
    """Decode and score tables from `make_recordings`."""
    start_time, unreadable = time.perf_counter(), dict[str, str]()
    recordings = list(map(make_clips, tables))
    hypotheses = _decode_recordings(transcriber, recordings, trims_windows, unreadable)
    return _make_output(transcriber, hypotheses, unreadable, normalizer, start_time)


def merge_outputs(outputs: Iterable[EvaluationOutput], clips: pa.Table) -> EvaluationOutput:
    """Merge in the order of `clips`, regardless of the order of `outputs`."""
    outputs = list(outputs)
    row_indices = {path: index for index, path in enumerate(clips["path"].to_pylist())}
    decoded = [item for output in outputs for item in output.clips]
    return EvaluationOutput(
        sorted(decoded, key=lambda item: (row_indices[item.clip.path], item.clip.text)),
        {path: reason for output in outputs for path, reason in output.unreadable.items()},
        sum(output.compute_sec for output in outputs),
        "; ".join(sorted({output.runtime for output in outputs})),
    )
