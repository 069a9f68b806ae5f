"""`align` and `label`: finding the recordings, and making each one's segments."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from ray_asr.common.console import log_warning
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.labeling import AlignSettings, LabelSettings
from ray_asr.data.readers.discovery import resolve_existing_path
from ray_asr.data.readers.text_files import read_lines
from ray_asr.data.readers.transcript_files import pair_files
from ray_asr.inference.engine import DecodedRecording
from ray_asr.inference.inputs import AudioInput, resolve_inputs
from ray_asr.inference.jobs import JobRunner
from ray_asr.inference.segments import Segment, Word, join_words
from ray_asr.labeling.alignment import TranscriptAligner
from ray_asr.labeling.outputs import LabelDirectory, LabeledRecording, LabelingResult, pad_segments
from ray_asr.metrics.loops import has_repetition_loop
from ray_asr.text.cues import remove_annotations

_MAX_PAUSE_SEC, _MAX_SEGMENT_SEC = 0.8, 20
_MIN_SENTENCE_SEC = 2
_SENTENCE_ENDS = tuple(".?!。？！؟।")
_MAX_CHARS_PER_SEC = 40
_MIN_LOOP_WORDS = 8  # "no, no, no" is speech


def _find_recordings(data: Sequence[str]) -> list[AudioInput]:
    """With absolute paths, so that the manifest is valid in any directory."""
    return resolve_inputs([str(resolve_existing_path(path)) for path in data])


def _find_transcripts(inputs: Sequence[AudioInput]) -> dict[str, str]:
    transcripts: dict[str, str] = {}
    for directory in dict.fromkeys(StoragePath.parse(item.path).parent for item in inputs):
        pairs = pair_files(directory, directory.list_names()).items()
        transcripts |= {
            str(directory / audio): str(directory / text) for audio, text in pairs if text
        }
    return transcripts


def _read_transcript(path: str) -> str:
    return " ".join(filter(None, remove_annotations(read_lines(StoragePath.parse(path)))))


def _align_recording(
    transcripts: dict[str, str], item: AudioInput, decoded: DecodedRecording
) -> LabeledRecording:
    text, language = _read_transcript(transcripts[item.path]), decoded.language or ""
    aligner = TranscriptAligner(text, decoded)
    segments = pad_segments(list(aligner.find_segments()), decoded.duration_sec)
    counts = aligner.word_count, aligner.aligned_word_count
    return LabeledRecording(item.path, language, decoded.duration_sec, segments, *counts)


def align_recordings(settings: AlignSettings, run_job: JobRunner) -> LabelingResult:
    transcripts = _find_transcripts(recordings := _find_recordings(settings.data))
    if not (inputs := [item for item in recordings if item.path in transcripts]):
        raise UserError(
            f"No recording has a transcript. Put {recordings[0].stem}.txt beside "
            f"{recordings[0].path}, or use `ray-asr label` for audio without text."
        )
    if missing := [item.path for item in recordings if item.path not in transcripts]:
        log_warning(
            f"Skipping {len(missing):,} recordings without a .txt file, such as {missing[0]}."
        )
    for item in inputs:
        if " --> " in _read_transcript(path := transcripts[item.path]):
            raise UserError(f"{path} has cue times. Rename it to .srt: `train` reads it as it is.")
    directory = LabelDirectory(settings, inputs, lambda item: [item.path, transcripts[item.path]])
    return directory.label_recordings(partial(_align_recording, transcripts), run_job, "align")


def _group_words(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Sentences, which a pause or a length limit also ends."""
    first = 0
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else None
        is_sentence = word.end_sec - words[first].start_sec >= _MIN_SENTENCE_SEC
        if (
            not following
            or following.start_sec - word.end_sec > _MAX_PAUSE_SEC
            or following.end_sec - words[first].start_sec > _MAX_SEGMENT_SEC
            or (is_sentence and word.word.endswith(_SENTENCE_ENDS))
        ):
            yield words[first : index + 1]
            first = index + 1


def _get_drop_reason(
    segment: Segment, decoded: DecodedRecording, min_confidence: float
) -> str | None:
    is_fast = len(segment.text) > _MAX_CHARS_PER_SEC * (segment.end_sec - segment.start_sec + 0.3)
    can_loop = len(segment.words or ()) >= _MIN_LOOP_WORDS
    if is_fast or (can_loop and has_repetition_loop("", segment.text, decoded.language or "")):
        return "loop"
    if not decoded.measure_speech_sec(segment.start_sec - 0.3, segment.end_sec + 0.3):
        return "no speech"
    return "low confidence" if segment.confidence < min_confidence else None


def _label_recording(
    min_confidence: float, item: AudioInput, decoded: DecodedRecording
) -> LabeledRecording:
    segments, dropped, word_count, kept_count = [], Counter[str](), 0, 0
    for words in (group for s in decoded.segments for group in _group_words(s.words or ())):
        text = join_words(words)
        confidence = fmean(word.probability for word in words)
        segment = Segment(words[0].start_sec, words[-1].end_sec, text, list(words), confidence)
        word_count += len(words)
        if reason := _get_drop_reason(segment, decoded, min_confidence):
            dropped[reason] += 1
        else:
            segments.append(replace(segment, words=None))
            kept_count += len(words)
    segments, language = pad_segments(segments, decoded.duration_sec), decoded.language or ""
    counts = word_count, kept_count, dict(dropped)
    return LabeledRecording(item.path, language, decoded.duration_sec, segments, *counts)


def label_recordings(settings: LabelSettings, run_job: JobRunner) -> LabelingResult:
    directory = LabelDirectory(settings, _find_recordings(settings.data))
    build_result = partial(_label_recording, settings.min_confidence)
    return directory.label_recordings(build_result, run_job, "label")
