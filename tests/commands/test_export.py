import json
import shutil
from typing import get_args

import numpy as np
import pytest
import soundfile
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file

import ray_asr
from ray_asr import RayAsrError, UserError
from ray_asr.audio.decoding import load_audio
from ray_asr.cli import main
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.data import DataSettings
from ray_asr.config.export import Format
from ray_asr.data.evaluation_split import load_split
from ray_asr.exports import formats, ggml, model_card
from ray_asr.inference import extras
from ray_asr.inference.model import InferenceModel
from ray_asr.metrics.scores import aggregate_scores, score_clips
from ray_asr.runs.model_source import load_whisper
from tests.support.checkpoint_runs import MARKED_WEIGHT, make_run
from tests.support.local_runs import make_job, run_trainer

CLIP = DEMO_CORPUS / "clips/demo_es_041.mp3"
ONE_FORMAT_PER_RUNTIME = ["hf-fp16", "ggml-q8_0", "ct2-int8"]
WIDTH_32 = {"d_model": 32, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128}


@pytest.fixture(scope="module")
def run(make_random_whisper, tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"), make_random_whisper(**WIDTH_32))


def test_every_format_gets_a_directory_that_records_the_run_language(run, tmp_path, capsys):
    names = ["hf-bf16", "ggml-q8_0", "ct2-int8"]
    flags = [word for name in names for word in ("--format", name)]
    assert main(["export", str(run), *flags, "--output-dir", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)
    assert len(capsys.readouterr().out.splitlines()) == 3
    for name in names:
        assert InferenceModel(str(tmp_path / name)).language == "es"
        assert "step 30" in (tmp_path / name / "README.md").read_text()
    assert len(list((tmp_path / "ggml-q8_0").glob("*.bin"))) == 1
    assert load_file(tmp_path / "hf-bf16/model.safetensors")[MARKED_WEIGHT].dtype == torch.bfloat16
    with pytest.raises(UserError, match="can't be converted again"):
        ray_asr.export(tmp_path / "ct2-int8", format="hf-fp32", output_dir=tmp_path)


def test_averaging_takes_the_mean_of_the_best_checkpoints(run, tmp_path):
    ray_asr.export(run, format="hf-fp32", output_dir=tmp_path, average_best=2)
    mean = load_file(tmp_path / "hf-fp32/model.safetensors")[MARKED_WEIGHT]
    assert mean.tolist() == pytest.approx([0.2] * 32)
    assert "the mean of steps 10, 30" in (tmp_path / "hf-fp32/README.md").read_text()
    with pytest.raises(UserError, match="keeps 3 of its best"):
        ray_asr.export(run, format="hf-fp16", output_dir=tmp_path, average_best=4)
    with pytest.raises(UserError, match="needs a run directory"):
        ray_asr.export(tmp_path / "hf-fp32", format="hf-fp16", output_dir=tmp_path, average_best=2)


def test_only_an_export_is_replaced_and_only_with_overwrite(run, tmp_path):
    ray_asr.export(run, format="ggml-f16", output_dir=tmp_path)
    with pytest.raises(UserError, match="`overwrite"):
        ray_asr.export(run, format="ggml-f16", output_dir=tmp_path)
    (tmp_path / ".partial-0123abcd-ggml-f16").mkdir()  # left by a killed export
    (notes := tmp_path / "ggml-f16/notes.txt").write_text("user data")
    assert ray_asr.export(run, format="ggml-f16", output_dir=tmp_path, overwrite=True)
    assert notes.read_text() == "user data"
    assert [path.name for path in tmp_path.iterdir()] == ["ggml-f16"]
    (tmp_path / "hf-fp32").mkdir()
    (tmp_path / "hf-fp32/notes.txt").write_text("user data")
    with pytest.raises(UserError, match="is not an export"):
        ray_asr.export(run, format="hf-fp32", output_dir=tmp_path, overwrite=True)
    with pytest.raises(UserError, match="is a file"):
        ray_asr.export(run, format="hf-fp32", output_dir=tmp_path / "hf-fp32/notes.txt")


def test_overwrite_deletes_the_earlier_models_tokenizer_files(run, tmp_path):
    source = shutil.copytree(run / "best_model", tmp_path / "source")
    (source / "added_tokens.json").write_text("{}")
    ray_asr.export(source, format="hf-fp32", output_dir=tmp_path)
    assert (tmp_path / "hf-fp32/added_tokens.json").exists()
    ray_asr.export(run, format="hf-fp32", output_dir=tmp_path, overwrite=True)
    assert not (tmp_path / "hf-fp32/added_tokens.json").exists()


def test_exporting_the_starting_model_says_so(random_whisper, tmp_path, capsys):
    run = make_run(tmp_path / "run", random_whisper, steps=(0, 10))
    ray_asr.export(run, format="hf-fp32", output_dir=tmp_path)
    assert "the run's starting model (step 0)" in capsys.readouterr().err
    card = (tmp_path / "hf-fp32/README.md").read_text()
    assert "weights unchanged" in card and "fine-tuned" not in card and "## Data" not in card


def test_q6_k_is_refused_with_its_reason_before_anything_is_written(run, tmp_path):
    with pytest.raises(UserError, match=r"blocks of 256.*width, 32.*ggml-q8_0"):
        ray_asr.export(run, format=["hf-fp32", "ggml-q6_k"], output_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_export_that_its_runtime_rejects_keeps_the_previous_export(run, tmp_path, monkeypatch):
    ray_asr.export(run, format="ggml-f16", output_dir=tmp_path)
    previous = (tmp_path / "ggml-f16/ggml-model.bin").read_bytes()
    monkeypatch.setattr(ggml, "_RENAMES", ggml._RENAMES[:-1])
    with pytest.raises(RayAsrError, match=r"failed in its own runtime.*unknown tensor"):
        ray_asr.export(run, format="ggml-f16", output_dir=tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["ggml-f16"]
    assert (tmp_path / "ggml-f16/ggml-model.bin").read_bytes() == previous


def test_weights_that_are_not_finite_are_refused(random_whisper, tmp_path):
    whisper = load_whisper(random_whisper)
    whisper.model.get_parameter(MARKED_WEIGHT).data[3] = torch.nan
    whisper.save(tmp_path / "model")
    with pytest.raises(UserError, match="NaN"):
        ray_asr.export(tmp_path / "model", format="hf-fp16", output_dir=tmp_path)


def test_a_missing_library_gives_its_install_command(run, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install 'faster-whisper[^']+' 'pywhispercpp"):
        ray_asr.export(run, format=["ct2-int8", "ggml-f16", "ct2-fp16"], output_dir=tmp_path)


def test_a_128_mel_model_with_inherited_alignment_heads_gives_word_timestamps(
    make_random_whisper, tmp_path
):
    from faster_whisper import WhisperModel
    from faster_whisper.tokenizer import Tokenizer

    # It has one layer, and whisper-tiny's generation config, whose heads are in layers 2 and 3.
    model = make_random_whisper(num_mel_bins=128, **WIDTH_32)
    (model / "preprocessor_config.json").unlink()
    ray_asr.export(model, format=["ct2-int8", "ggml-f16"], output_dir=tmp_path)
    exported = WhisperModel(str(tmp_path / "ct2-int8"), "cpu")
    assert exported.feature_extractor.mel_filters.shape[0] == 128
    # A random model may decode no text, so align a fixed transcript.
    tokenizer = Tokenizer(exported.hf_tokenizer, True, "transcribe", "es")
    states = exported.encode(exported.feature_extractor(np.zeros(480_000, np.float32), padding=0))
    (words,) = exported.find_alignment(tokenizer, [tokenizer.encode(" uno dos")], states, 300)
    assert [word["word"] for word in words] == [" uno", " dos"]


@pytest.mark.slow
def test_every_format_of_a_lora_run_holds_the_adapted_weights(make_random_whisper, tmp_path):
    base = make_random_whisper(d_model=256, encoder_ffn_dim=1024, decoder_ffn_dim=1024)
    job = make_job(base, tmp_path / "run", lora_rank=2, max_steps=1, warmup_steps=0, lr_muon=0.5)
    adapted, checkpoint = run_trainer(job).model, job.run.find_latest_checkpoint().directory.path
    exports = ray_asr.export(checkpoint, format=list(get_args(Format)), output_dir=tmp_path)
    sizes = {export.format: export.size_bytes for export in exports}
    # 6.56 bits per weight, plus the tensors that are not quantized.
    assert 0.41 < sizes["ggml-q6_k"] / sizes["ggml-f16"] < 0.5

    features = torch.randn(1, 80, 3000, generator=torch.manual_seed(0))
    inputs = {"input_features": features, "decoder_input_ids": torch.tensor([[50258, 50262, 1034]])}

    def get_logit_error(model):
        return (load_whisper(model).model(**inputs).logits - adapted(**inputs).logits).abs().max()

    assert get_logit_error(tmp_path / "hf-fp32") < 1e-4
    for format in ("hf-fp16", "hf-bf16"):
        assert get_logit_error(tmp_path / format) < get_logit_error(base) / 10
    # The other runtimes expose no logits, so compare their files with the hf-fp32 export's.
    merged = load_whisper(tmp_path / "hf-fp32")
    for name in [format for format in sizes if not format.startswith("hf")]:
        (expected := tmp_path / f"expected-{name}").mkdir()
        formats.write_format(merged, name, expected, model_card.read_provenance(str(base)))
        (weights,) = expected.glob("*.bin")
        assert weights.read_bytes() == (tmp_path / name / weights.name).read_bytes()


@pytest.mark.slow
def test_an_export_is_written_to_s3_and_loads_from_it(run, s3_bucket):
    (export,) = ray_asr.export(run, format="ct2-int8", output_dir=f"{s3_bucket}/out")
    assert export.directory == f"{s3_bucket}/out/ct2-int8"
    transcriber = InferenceModel(export.directory).load()
    assert transcriber.decode_clip(load_audio(str(CLIP)), "es", 32).text == export.hypothesis


@pytest.fixture(scope="module")
def tiny_exports(whisper_tiny, tmp_path_factory):
    """Exports of a model that transformers 5 saved: no vocab.json, and no `max_length`."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    directory = tmp_path_factory.mktemp("tiny")
    model = WhisperForConditionalGeneration.from_pretrained(whisper_tiny)
    model.generation_config.max_length = None
    model.save_pretrained(directory / "saved")
    WhisperProcessor.from_pretrained(whisper_tiny).save_pretrained(directory / "saved")
    assert not (directory / "saved/vocab.json").exists()
    assert not json.loads((directory / "saved/config.json").read_text()).get("max_length")
    ray_asr.export(directory / "saved", format=ONE_FORMAT_PER_RUNTIME, output_dir=directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def long_recording(speech, tmp_path_factory):
    """An English recording of over 30 s, and its reference."""
    clips = load_split(
        DataSettings(data=[speech / "librispeech/test-clean"]), "test"
    ).clips.to_pylist()
    count = int(np.searchsorted(np.cumsum([clip["duration"] for clip in clips]), 35)) + 1
    file = tmp_path_factory.mktemp("english") / "talk.wav"
    soundfile.write(file, np.concatenate([load_audio(c["path"]) for c in clips[:count]]), 16000)
    return file, " ".join(clip["text"] for clip in clips[:count])


@pytest.mark.slow
@pytest.mark.parametrize("format", ONE_FORMAT_PER_RUNTIME)
def test_a_model_saved_by_transformers_5_transcribes_a_long_file_in_each_runtime(
    tiny_exports, long_recording, format
):
    file, reference = long_recording
    (transcript,) = ray_asr.transcribe(tiny_exports / format, file, format="json")
    assert transcript.language == "en"
    assert aggregate_scores(score_clips([reference], [transcript.text], ["en"])).wer < 0.3
    assert 30 < transcript.segments[-1].end_sec <= transcript.duration_sec


@pytest.mark.slow
@pytest.mark.parametrize("format", ONE_FORMAT_PER_RUNTIME)
def test_the_model_cards_python_example_runs(tiny_exports, speech, format, monkeypatch, capsys):
    blocks = MarkdownIt().parse((tiny_exports / format / "README.md").read_text())
    (code,) = [block.content for block in blocks if block.content.startswith("import ")]
    clip = load_split(DataSettings(data=[speech / "common-voice/en"]), "dev").clips.to_pylist()[0]
    monkeypatch.setenv("PATH", "")  # the example must not need an ffmpeg binary
    capsys.readouterr()
    exec(
        code.replace("MODEL_DIR", str(tiny_exports / format)).replace("talk.mp3", clip["path"]), {}
    )
    hypothesis = capsys.readouterr().out
    assert aggregate_scores(score_clips([clip["text"]], [hypothesis], ["en"])).cer < 0.3


@pytest.mark.slow
def test_faster_whisper_word_timestamps_use_the_model_alignment_heads(tiny_exports, whisper_tiny):
    from faster_whisper import WhisperModel

    heads = json.loads((whisper_tiny / "generation_config.json").read_text())["alignment_heads"]
    directory = tiny_exports / "ct2-int8"
    assert json.loads((directory / "config.json").read_text())["alignment_heads"] == heads
    audio = np.concatenate([np.zeros(16000, np.float32), load_audio(str(CLIP))])
    segments, _ = WhisperModel(str(directory), "cpu").transcribe(audio, "es", word_timestamps=True)
    ends = [word.end for word in next(segments).words]
    assert ends == sorted(ends) and 1 < ends[0] < ends[-1] <= len(audio) / 16000
