import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr

import ray_asr
from ray_asr import UserError
from ray_asr.audio.decoding import load_audio
from ray_asr.cli import main
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.text.normalization import normalize_text
from tests.support.media import encode_media

CLIPS = DEMO_CORPUS / "clips"
FILES = [str(CLIPS / "demo_es_041.mp3"), str(CLIPS / "demo_es_042.mp3")]


def test_text_has_one_line_per_file(whisper_tiny, capsys):
    assert main(["transcribe", str(whisper_tiny), *FILES, "--language", "Spanish"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first and second and first != second


def test_no_model_is_resolved_if_every_file_is_unreadable(tmp_path):
    (tmp_path / "notes.mp3").write_text("not audio")
    with pytest.raises(UserError, match=r"notes.mp3 \(unreadable audio\)\n.*gone.wav \(missing"):
        ray_asr.transcribe("no-model", [tmp_path / "notes.mp3", tmp_path / "gone.wav"])


def test_a_bad_file_does_not_stop_the_other_files(whisper_tiny, tmp_path, capsys):
    # Integers, so that both files hold exactly the same samples.
    speech = (np.pad(load_audio(FILES[0]), (0, 8000)) * 30000).astype(np.int16)
    paths = [str(tmp_path / f"{name}.wav") for name in ["gone", "cut", "nan", "inverted", "zero"]]
    soundfile.write(paths[1], speech, 16000)
    Path(paths[1]).write_bytes(Path(paths[1]).read_bytes()[:-3200])
    soundfile.write(paths[2], np.full(16000, np.nan), 16000, "FLOAT")
    soundfile.write(paths[3], np.stack([speech, -speech], 1)[:-1600], 16000)
    soundfile.write(paths[4], np.zeros(16000), 16000)
    assert main(["transcribe", str(whisper_tiny), *paths, "--language", "es"]) == 2
    output, errors = capsys.readouterr()
    missing, truncated, non_finite, inverted, _ = output.splitlines()
    assert missing == non_finite == "" and truncated == inverted != ""
    assert f"Warning: {paths[1]} is truncated" in errors
    failures = f"  {paths[0]} (missing audio)\n  {paths[2]} (NaN or infinite audio)\n"
    assert f"Can't transcribe 2 of 5 files:\n{failures}" in errors


def test_the_error_holds_the_transcripts_of_the_readable_files(whisper_tiny, tmp_path):
    paths = [str(tmp_path / "gone.wav"), FILES[0]]
    with pytest.raises(UserError) as raised:
        ray_asr.transcribe(whisper_tiny, paths, language="es", output_dir=tmp_path)
    assert raised.value.failures == {paths[0]: "missing audio"}
    (transcript,) = raised.value.transcripts
    assert (tmp_path / "demo_es_041.txt").read_text() == transcript.text + "\n"


def test_an_unknown_language_is_refused_with_the_supported_languages(random_whisper):
    with pytest.raises(UserError, match=r"no language tw.* es "):
        ray_asr.transcribe(random_whisper, FILES, language="tw")


def test_transcripts_never_overwrite_one_another_or_existing_files(tmp_path):
    with pytest.raises(UserError, match="`output_dir`"):
        ray_asr.transcribe("no-model", FILES, format="srt")
    duplicate = shutil.copy(FILES[0], tmp_path)
    with pytest.raises(UserError, match="2 recordings would be written"):
        ray_asr.transcribe("no-model", [FILES[0], duplicate], output_dir=tmp_path)
    (tmp_path / "demo_es_042.vtt").write_text("corrected by hand")
    with pytest.raises(UserError, match="`overwrite"):
        ray_asr.transcribe("no-model", FILES, format="vtt", output_dir=tmp_path)


@pytest.mark.slow
def test_subtitles_are_written_to_one_file_per_recording(whisper_tiny, tmp_path):
    transcripts = ray_asr.transcribe(
        whisper_tiny, FILES, format="srt", output_dir=tmp_path, language="es"
    )
    for transcript in transcripts:
        content = (tmp_path / Path(transcript.path).with_suffix(".srt").name).read_text()
        assert content.startswith("1\n00:00:00,") and transcript.text.split()[0] in content
        assert transcript.segments[-1].end_sec <= transcript.duration_sec


@pytest.mark.slow
def test_json_gives_the_detected_language_and_timed_segments(whisper_tiny, speech, capsys):
    file = str(speech / "librispeech/test-clean/2094/142345/2094-142345-0036.flac")
    assert main(["transcribe", str(whisper_tiny), file, "--format", "json"]) == 0
    (transcript,) = json.loads(capsys.readouterr().out)
    assert (transcript["path"], transcript["language"]) == (file, "en")
    texts = [segment["text"] for segment in transcript["segments"]]
    assert transcript["text"] == " ".join(texts) != ""
    assert 0 < transcript["segments"][-1]["end_sec"] <= transcript["duration_sec"]


def test_words_are_on_the_containers_clock(whisper_tiny, tmp_path):
    """The first clip starts at 5 s, and the second 40 s after the end of the first."""
    first, second = (np.pad(load_audio(file), (0, 8000)) for file in FILES)
    first_sec = len(first) / 16000
    content = encode_media(
        "matroska",
        "pcm_s16le",
        [np.concatenate([first, second])],
        map_time=lambda t: t + (5 if t < first_sec else 45),
    )
    (tmp_path / "a.mkv").write_bytes(content)
    (transcript,) = ray_asr.transcribe(
        whisper_tiny, tmp_path, language="es", format="json", word_timestamps=True
    )
    before, after = transcript.segments
    assert 4 < before.start_sec < before.end_sec < 6 + first_sec
    assert 44 + first_sec < after.start_sec < after.end_sec <= transcript.duration_sec
    times = [time for word in after.words for time in (word.start_sec, word.end_sec)]
    assert times == sorted(times) and "".join(w.word for w in after.words).strip() == after.text


def test_a_directory_is_mirrored_and_existing_transcripts_are_skipped(whisper_tiny, tmp_path):
    for name in ("in/a/x.mp3", "in/b/x.mp3", "in/.hidden/x.mp3", "out/a/x.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(FILES[0], tmp_path / name)
    options = {"output_dir": tmp_path / "out", "skip_existing": True, "language": "es"}
    (transcript,) = ray_asr.transcribe(whisper_tiny, tmp_path / "in", **options)
    assert (tmp_path / "out/b/x.txt").read_text() == transcript.text + "\n"
    assert (tmp_path / "out/a/x.txt").read_bytes() == Path(FILES[0]).read_bytes()
    assert ray_asr.transcribe("no-model", tmp_path / "in", **options) == []


def test_arrays_give_the_text_of_their_file_and_silence_gives_none(whisper_tiny):
    audio = load_audio(FILES[0])
    resampled = {"array": soxr.resample(audio, 16000, 48000), "sampling_rate": 48000}
    inputs = [FILES[0], audio, resampled, np.zeros(80000, np.int16)]
    file, array, mapping, silence = ray_asr.transcribe(whisper_tiny, inputs, language="es")
    assert file.text == array.text != "" and jiwer.cer(file.text, mapping.text) < 0.3
    assert (silence.path, silence.text, silence.duration_sec) == ("array-3", "", 5)
    with pytest.raises(UserError, match=r"array-0 .*is not audio"):
        ray_asr.transcribe("no-model", np.full((20, 20), 0.1))


@pytest.mark.slow
def test_the_language_is_detected_after_a_long_silence(whisper_tiny, speech):
    files = sorted((speech / "common-voice/es/clips").iterdir())[:4]
    audio = np.concatenate([np.zeros(35 * 16000, "f"), *(load_audio(str(file)) for file in files)])
    (transcript,) = ray_asr.transcribe(whisper_tiny, audio)
    assert transcript.language == "es" and transcript.segments[0].start_sec > 34
    noise = load_audio(str(speech / "noise/chainsaw-1-47250-A.opus"))
    assert ray_asr.transcribe(whisper_tiny, np.r_[noise, audio])[0].language == "es"


@pytest.mark.slow
def test_noise_rarely_gets_text_and_quiet_speech_does(whisper_tiny, speech):
    transcripts = ray_asr.transcribe(whisper_tiny, speech / "noise")
    assert sum(bool(transcript.text) for transcript in transcripts) <= 0.05 * len(transcripts)
    assert all(
        x.text for x in ray_asr.transcribe(whisper_tiny, [load_audio(f) / 200 for f in FILES])
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["hf", "ct2-int8", "ggml-q8_0"])
def test_each_runtime_times_the_words_of_a_long_recording(whisper_tiny, speech, format, tmp_path):
    paths = sorted((speech / "librispeech/test-clean").rglob("*.flac"))[:4]
    audio = np.concatenate([np.pad(load_audio(str(path)), (48000, 0)) for path in paths])
    (expected,) = ray_asr.transcribe(whisper_tiny, audio, windows="padded", precision="fp32")
    model, options = whisper_tiny, {"precision": "int8", "beam_size": 3, "prompt": "A story."}
    if format != "hf":
        model = ray_asr.export(whisper_tiny, format=format, output_dir=tmp_path)[0].directory
        options = options if format == "ct2-int8" else {}
    (actual,) = ray_asr.transcribe(model, audio, format="json", word_timestamps=True, **options)
    assert actual.language == "en"
    assert jiwer.wer(*(normalize_text(x.text, "en") for x in (expected, actual))) < 0.15
    words = [word for segment in actual.segments for word in segment.words]
    assert 2 < words[0].start_sec < 4.5 and actual.duration_sec - words[-1].end_sec < 2
