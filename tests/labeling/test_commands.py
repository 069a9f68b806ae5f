import csv
import json
import shutil

import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.cli import main
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.data import DataSettings
from ray_asr.data.evaluation_split import load_split
from ray_asr.text.cues import parse_cues


def read_cues(file):
    return [cue for cue in parse_cues(file.read_text().splitlines()) if cue.text]


def read_rows(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_align_needs_transcripts_before_it_loads_a_model(tmp_path):
    shutil.copy(DEMO_CORPUS / "clips/demo_es_041.mp3", tmp_path)
    with pytest.raises(UserError, match=r"demo_es_041\.txt.*ray-asr label"):
        ray_asr.align("no-model", data=tmp_path, output_dir=tmp_path / "out")


@pytest.mark.slow
def test_align_times_a_call_and_its_output_is_a_corpus(whisper_tiny, speech, tmp_path):
    shutil.copy(speech / "calls/train/call-04.opus", tmp_path)
    cues = read_cues(speech / "calls/train/call-04.srt")
    extra = "the quarterly figures for northern shipping were revised downward again " * 4
    (tmp_path / "call-04.txt").write_text("\n".join([extra, *(cue.text for cue in cues)]))
    result = ray_asr.align(whisper_tiny, data=tmp_path, output_dir=tmp_path / "out")
    assert result.kept_words > 0.8 * sum(len(cue.text.split()) for cue in cues)
    segments = read_cues(tmp_path / "out/call-04.srt")
    misplaced = []
    for segment in segments:
        near = [
            c
            for c in cues
            if c.start_sec < segment.end_sec + 1 and segment.start_sec < c.end_sec + 1
        ]
        misplaced += set(segment.text.split()) - {x for cue in near for x in cue.text.split()}
    assert len(misplaced) <= 0.02 * result.kept_words
    clips = load_split(DataSettings(data=[str(tmp_path / "out")]), "all").clips
    assert clips["text"].to_pylist() == [segment.text for segment in segments]
    assert set(clips["language"].to_pylist()) == {"en"}


@pytest.mark.slow
def test_label_resumes_and_never_replaces_an_edit(whisper_tiny, speech, tmp_path):
    data, output = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    for file in sorted((speech / "librispeech/test-clean").rglob("*.flac"))[:2]:
        shutil.copy(file, data)
    shutil.copy(speech / "noise/rain-1-26222-A.opus", data / "rain.opus")
    options = {"data": data, "output_dir": output}
    first = ray_asr.label(whisper_tiny, **options)
    manifest = (output / "manifest.jsonl").read_text()
    assert all(0.4 <= json.loads(line)["confidence"] <= 1 for line in manifest.splitlines())
    assert first.segments and (output / "rain.srt").read_text() == ""
    edited, lost, _ = sorted(output.glob("*.srt"))
    edited.write_text("corrected")
    lost.unlink()
    (output / "manifest.jsonl").unlink()
    assert ray_asr.label(whisper_tiny, **options).resumed == 3
    assert lost.exists() and (output / "manifest.jsonl").read_text() == manifest
    with pytest.raises(UserError, match=r"was edited.*overwrite"):
        ray_asr.label(whisper_tiny, min_confidence=0.9, **options)
    assert edited.read_text() == "corrected"
    with pytest.raises(UserError, match="lists other recordings"):
        ray_asr.label(whisper_tiny, data=data / "rain.opus", output_dir=output)
    (output / "manifest.jsonl").write_text("corrected")
    with pytest.raises(UserError, match=r"manifest\.jsonl was edited"):
        ray_asr.label(whisper_tiny, **options)


@pytest.mark.slow
def test_audit_ranks_wrong_labels_first_and_exclude_drops_them(
    whisper_tiny, speech, tmp_path, capsys
):
    corpus = speech / "common-voice/en"
    rows = load_split(DataSettings(data=[str(corpus)]), "dev").clips[:40].to_pylist()
    texts = [row["text"] for row in rows]
    texts[:3] = texts[1], "=<b>el perro come en la casa</b>", " ".join(texts[2].split()[:3])
    with (table := tmp_path / "clips.csv").open("w", newline="") as file:
        lines = [[row["path"], text, "en"] for row, text in zip(rows, texts, strict=True)]
        csv.writer(file).writerows([["path", "text", "language"], *lines])
    command = ["audit", str(whisper_tiny), "--data", str(table), "--output-dir", str(tmp_path)]
    assert main(command) == 0
    scores, excluded = (read_rows(tmp_path / name) for name in ("scores.csv", "exclude.csv"))
    assert len(scores) == 40 and list(scores[0]) == ["path", "text", "hypothesis", "score"]
    assert {row["path"] for row in rows[:3]} <= {row["path"] for row in excluded[:4]}
    assert "<b>el" not in (tmp_path / "report.html").read_text()
    assert main(command) == 0 and "40 of 40 clips are scored" in capsys.readouterr().err
    assert read_rows(tmp_path / "scores.csv") == scores
    settings = DataSettings(data=[str(table)], exclude=[str(tmp_path / "exclude.csv")])
    assert len(load_split(settings, "all").clips) == 40 - len(excluded)
    (tmp_path / "exclude.csv").write_text("path\n")
    assert main(command) == 2


def test_exclude_matches_the_clips_of_a_moved_corpus(tmp_path):
    (other := tmp_path / "demo_es_042.mp3").write_text("another file of the same name")
    (tmp_path / "exclude.csv").write_text(f"path\n/elsewhere/clips/demo_es_041.mp3\n{other}\n")
    settings = DataSettings(data=[str(DEMO_CORPUS)])
    excluding = settings.model_copy(update={"exclude": [str(tmp_path / "exclude.csv")]})
    before, after = (
        set(load_split(x, "all").clips["path"].to_pylist()) for x in (settings, excluding)
    )
    assert before - after == {str(DEMO_CORPUS / "clips/demo_es_041.mp3")}
