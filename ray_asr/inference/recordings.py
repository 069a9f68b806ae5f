"""What the commands that decode whole recordings share: languages, failures and progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

from ray_asr.audio.errors import NON_FINITE, TRUNCATED
from ray_asr.audio.streaming import WindowReader
from ray_asr.common.console import log_warning, show_progress
from ray_asr.common.errors import UserError, suggest_match
from ray_asr.config.transcribe import RecordingSettings
from ray_asr.inference.engine import DecodedRecording, Engine
from ray_asr.inference.inputs import AudioInput, estimate_durations
from ray_asr.inference.jobs import InferenceJob, JobRunner, ProgressCallback, TranscriberLoader
from ray_asr.inference.model import InferenceModel
from ray_asr.inference.transcriber import DecodeOptions
from ray_asr.inference.translation import warn_if_untrained_to_translate
from ray_asr.text.languages import to_whisper_code

_DEFECT_WARNINGS = {
    TRUNCATED: "{path} is truncated. Using the {duration_sec:.1f} s that it contains.",
    NON_FINITE: "{path} has NaN or infinite samples. They are replaced with zeros.",
}
_CORRUPT_WARNING = "{path} has corrupt packets. Using the rest of its audio."

# Makes a command's result from a decoded recording, on the node that decoded it.
type ResultBuilder[Result] = Callable[[AudioInput, DecodedRecording], Result]


class TranscriptionError(UserError):
    """Some files could not be decoded. All the others were."""

    failures: dict[str, str]  # the reason, by path
    transcripts: list[Any]


def make_transcription_error(
    failures: dict[str, str], results: list[Any], verb: str = "transcribe"
) -> TranscriptionError:
    files = "".join(f"  {path} ({reason})\n" for path, reason in failures.items())
    error = TranscriptionError(
        f"Can't {verb} {len(failures)} of {len(failures) + len(results)} files:\n{files}"
        "Pass valid audio files, such as WAV or MP3."
    )
    error.failures, error.transcripts = failures, results
    return error


@dataclass(frozen=True)
class _Outcome:
    path: str
    result: Any = None
    error: str | None = None
    warning: str | None = None


def resolve_language(language: str | None, task: str | None, model: InferenceModel) -> str | None:
    """Return None if the language must be detected per file."""
    if len(model.languages) == 1 and task == "translate":
        raise UserError("The model is English-only. Pass a multilingual model to translate.")
    if language is None:
        return model.language
    if language == "auto":
        return None if len(model.languages) > 1 else model.language
    if (code := to_whisper_code(language)) not in model.languages:
        raise UserError(
            f"The model has no language {language}.{suggest_match(code, model.languages)} "
            f"Supported languages: {' '.join(sorted(model.languages))}."
        )
    return code


def _decode_inputs(
    language: str | None,
    options: DecodeOptions,
    build_result: ResultBuilder[Any],
    load_transcriber: TranscriberLoader,
    inputs: Sequence[AudioInput],
    advance: ProgressCallback,
) -> Iterator[_Outcome]:
    with WindowReader([item.source for item in inputs], options.vad) as reader:
        transcriber = load_transcriber()
        recordings = Engine(transcriber, options).decode_recordings(
            reader, repeat(language), advance
        )
        for item, recording in zip(inputs, recordings, strict=True):
            if error := recording.audio.error:
                yield _Outcome(item.path, error=error)
                continue
            warning = recording.audio.defect
            if warning:
                warning = _DEFECT_WARNINGS.get(warning, _CORRUPT_WARNING)
                warning = warning.format(path=item.path, duration_sec=recording.duration_sec)
            yield _Outcome(item.path, build_result(item, recording), warning=warning)


def decode_inputs[Result](
    inputs: Sequence[AudioInput],
    settings: RecordingSettings,
    options: DecodeOptions,
    build_result: ResultBuilder[Result],
    run_job: JobRunner,
    failures: dict[str, str],
    task: str | None = None,
) -> Iterable[Result]:
    """Yield the result of each readable input. Adds the reason of each other one to `failures`."""
    durations, unreadable = estimate_durations(inputs)
    failures |= unreadable
    if not (inputs := [item for item in inputs if item.path in durations]):
        return
    for path, reason in unreadable.items():
        log_warning(f"Skipping {path}: {reason}.")
    model = InferenceModel(settings.model)
    warn_if_untrained_to_translate(model.source, task)
    language = resolve_language(settings.language, task, model)
    function = partial(_decode_inputs, language, replace(options, vad=settings.vad), build_result)
    seconds = [durations[item.path] for item in inputs]
    job = InferenceJob(model, task or model.task, settings, function, inputs, seconds, True)
    with show_progress("Decoding, in seconds of audio", sum(seconds)) as advance:
        for outcome in run_job(job, advance):
            if outcome.error:
                failures[outcome.path] = outcome.error
                log_warning(f"Skipping {outcome.path}: {outcome.error}.")
                continue
            if outcome.warning:
                log_warning(outcome.warning)
            yield outcome.result
