"""The commands on the README's first screen."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ray_asr.commands.demo import DEMO_CORPUS
from tests.support.clusters import ROOT


def read_commands(program):
    block = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    return [line for line in block.splitlines() if line.startswith(program)]


def test_the_make_targets_run_the_demo_and_the_tests():
    outputs = [
        subprocess.check_output([*shlex.split(line, comments=True), "-n"], cwd=ROOT, text=True)
        for line in read_commands("make")
    ]
    assert ".venv/bin/ray-asr demo" in outputs[0] and "-m pytest" in outputs[1]


@pytest.mark.ray
def test_the_commands_run_as_written(make_random_whisper, tmp_path):
    # A directory takes precedence over a hub model of the same name.
    model = make_random_whisper(d_model=32, encoder_ffn_dim=128, decoder_ffn_dim=128)
    (tmp_path / "whisper-small").symlink_to(model)
    corpus = tmp_path / "cv-corpus-26.0-2026-06-12/es"
    corpus.mkdir(parents=True)
    (corpus / "clips").symlink_to(DEMO_CORPUS / "clips")
    for name in ["train.tsv", "dev.tsv", "test.tsv"]:
        (corpus / name).write_text("".join((DEMO_CORPUS / name).read_text().splitlines(True)[:3]))
    shutil.copyfile(DEMO_CORPUS / "clips/demo_es_041.mp3", tmp_path / "recording.mp3")
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))

    script = "\n".join(read_commands(("source", "ray-asr")))
    result = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "runs/es/summary.json").read_text())["status"] == "finished"
    assert "Language: es" in result.stdout
    assert "Baseline: " in result.stdout
    assert (tmp_path / "exports/ggml-q8_0/ggml-model.bin").exists()
    assert "ggml-q8_0" not in result.stdout.splitlines()[-1]  # the transcript follows the export
