"""The output of `align` and `label`: subtitles, a manifest, and records to resume from."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import starmap

from ray_asr.common.console import log_info
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.labeling import LabelingSettings
from ray_asr.data.durations import get_file_signatures
from ray_asr.inference.inputs import AudioInput
from ray_asr.inference.jobs import JobRunner
from ray_asr.inference.recordings import ResultBuilder, decode_inputs, make_transcription_error
from ray_asr.inference.segments import Segment
from ray_asr.inference.subtitles import format_subtitles
from ray_asr.inference.transcriber import DecodeOptions
from ray_asr.inference.transcription import resolve_output_files
from ray_asr.labeling.records import (
    RECORDS_DIRECTORY,
    check_unmodified,
    compute_digest,
    compute_model_digest,
    make_modified_error,
    write_output,
)

MANIFEST_FILE = "manifest.jsonl"
_LEAD_SEC, _TAIL_SEC = 0.1, 0.3  # word times are early, and cut the last sound short
_OPERATIONAL_SETTINGS = {"data", "output_dir", "overwrite", "address", "device", "threads"}


@dataclass(frozen=True)
class LabeledRecording:
    path: str
    language: str
    duration_sec: float
    segments: list[Segment]
    word_count: int  # of the transcript, or of the model's hypothesis
    kept_word_count: int
    dropped: dict[str, int] = field(default_factory=dict)  # segments, by reason


@dataclass(frozen=True)
class LabelingResult:
    manifest: str
    recordings: int
    resumed: int  # the recordings that an earlier command finished
    segments: int
    audio_sec: float
    labeled_sec: float
    words: int
    kept_words: int
    dropped: dict[str, int]
    kept_fractions: dict[str, float]  # of each recording's words


def pad_segments(segments: Sequence[Segment], duration_sec: float) -> list[Segment]:
    """Extend each segment into the pauses around it, so that it has all of its words' sound."""
    padded: list[Segment] = []
    limits = [segment.start_sec for segment in segments[1:]] + [duration_sec]
    for segment, limit_sec in zip(segments, limits, strict=False):
        start_sec = max(segment.start_sec - _LEAD_SEC, padded[-1].end_sec if padded else 0)
        end_sec = min(segment.end_sec + _TAIL_SEC, limit_sec)
        if round(end_sec, 2) > round(start_sec, 2):
            padded.append(
                replace(segment, start_sec=round(start_sec, 2), end_sec=round(end_sec, 2))
            )
    return padded


def _format_row(recording: LabeledRecording, segment: Segment) -> str:
    row = {
        "audio_filepath": recording.path,
        "start": segment.start_sec,
        "end": segment.end_sec,
        "text": segment.text,
        "language": recording.language,
        "confidence": round(segment.confidence, 4),
    }
    return json.dumps(row, ensure_ascii=False) + "\n"


class LabelDirectory:
    """A recording is finished if it has a record with the digest of its inputs and settings."""

    def __init__(
        self,
        settings: LabelingSettings,
        inputs: Sequence[AudioInput],
        list_files: Callable[[AudioInput], list[str]] = lambda item: [item.path],
    ) -> None:
        self._settings, self._inputs = settings, inputs
        self._root = StoragePath.parse(settings.output_dir)
        self._subtitles = resolve_output_files(inputs, settings.output_dir, "srt")
        self._records = resolve_output_files(inputs, str(self._root / RECORDS_DIRECTORY), "json")
        options = settings.model_dump(exclude=_OPERATIONAL_SETTINGS)
        options["model"] = compute_model_digest(settings.model)
        files = [file for item in inputs for file in list_files(item)]
        signatures = dict(zip(files, get_file_signatures(files), strict=True))
        self._digests = {
            item.path: compute_digest(options, [signatures[file] for file in list_files(item)])
            for item in inputs
        }

    def _read_record(self, path: str) -> tuple[str, LabeledRecording] | None:
        with suppress(OSError, ValueError, KeyError):
            content = json.loads(self._records[path].read_bytes())
            content |= {"path": path, "segments": [Segment(**x) for x in content["segments"]]}
            return content.pop("digest"), LabeledRecording(**content)
        return None

    def _is_finished(self, path: str) -> bool:
        record, file = self._read_record(path), self._subtitles[path]
        content = record and format_subtitles(record[1].segments, "srt")
        is_finished = bool(record and record[0] == self._digests[path])
        if not file.exists():
            if is_finished:  # the command was killed between the two files
                file.write(content or "")
        elif not is_finished:
            is_unmodified = record and file.read_bytes() == (content or "").encode()
            if not (is_unmodified or self._settings.overwrite):
                raise make_modified_error(file)
        return is_finished

    def _write_recording(self, recording: LabeledRecording) -> None:
        # In this order, a kill never leaves subtitles that differ from their record.
        self._subtitles[recording.path].remove()
        record = asdict(recording) | {"digest": self._digests[recording.path]}
        self._records[recording.path].write(json.dumps(record, ensure_ascii=False))
        self._subtitles[recording.path].write(format_subtitles(recording.segments, "srt"))

    def _read_finished(self) -> Iterator[LabeledRecording]:
        for item in self._inputs:
            if (record := self._read_record(item.path)) and record[0] == self._digests[item.path]:
                yield record[1]

    def _check_manifest(self) -> None:
        """The manifest is rewritten for these inputs, which would drop another --data's rows."""
        check_unmodified(self._root, MANIFEST_FILE, self._settings.overwrite)
        if self._settings.overwrite or not (manifest := self._root / MANIFEST_FILE).exists():
            return
        paths = {json.loads(line)["audio_filepath"] for line in manifest.read_bytes().splitlines()}
        for path in sorted(paths - self._digests.keys()):
            if StoragePath.parse(path).exists():
                raise UserError(
                    f"{manifest} lists other recordings, such as {path}. Add them as another "
                    "--data, choose another --output-dir, or pass --overwrite to drop their rows."
                )

    def _write_manifest(self, resumed_count: int) -> LabelingResult:
        recordings = list(self._read_finished())
        pairs = [(x, segment) for x in recordings for segment in x.segments]
        write_output(self._root, MANIFEST_FILE, "".join(starmap(_format_row, pairs)))
        return LabelingResult(
            manifest=str(self._root / MANIFEST_FILE),
            recordings=len(recordings),
            resumed=resumed_count,
            segments=len(pairs),
            audio_sec=sum(x.duration_sec for x in recordings),
            labeled_sec=sum(segment.end_sec - segment.start_sec for _, segment in pairs),
            words=sum(x.word_count for x in recordings),
            kept_words=sum(x.kept_word_count for x in recordings),
            dropped=dict(sum((Counter(x.dropped) for x in recordings), Counter[str]())),
            kept_fractions={x.path: x.kept_word_count / max(x.word_count, 1) for x in recordings},
        )

    def label_recordings(
        self, build_result: ResultBuilder[LabeledRecording], run_job: JobRunner, verb: str
    ) -> LabelingResult:
        """Decode the unfinished recordings. Raises TranscriptionError last if any is unreadable."""
        self._check_manifest()
        inputs = [item for item in self._inputs if not self._is_finished(item.path)]
        if resumed_count := len(self._inputs) - len(inputs):
            log_info(
                f"Resuming: {resumed_count:,} of {len(self._inputs):,} recordings are finished."
            )
        options = DecodeOptions(self._settings.beam_size, word_timestamps=True, trims_windows=True)
        failures: dict[str, str] = {}
        for recording in decode_inputs(
            inputs, self._settings, options, build_result, run_job, failures, "transcribe"
        ):
            self._write_recording(recording)
        result = self._write_manifest(resumed_count) if len(failures) < len(self._inputs) else None
        if failures or not result:
            raise make_transcription_error(failures, list(self._read_finished()), verb)
        return result
