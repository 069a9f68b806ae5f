import json

import pytest

from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.model_source import load_whisper
from ray_asr.training.setup import label_tokens
from tests.support.corpora import make_common_voice
from tests.support.local_runs import are_tensors_equal, make_job

SENTENCE = 'Dijo "voy" (ya).'


@pytest.fixture
def corpus(tmp_path):
    return make_common_voice(tmp_path / "es", [{"sentence": SENTENCE}, {}, {}, {}])


def read_suppressed(job, name="generation_config.json"):
    return json.loads(Checkpoint.open(job.run.shared).read_file(name))["suppress_tokens"]


@pytest.fixture(scope="module")
def expected(whisper_tiny, vocabulary):
    suppressed = json.loads((whisper_tiny / "generation_config.json").read_text())[
        "suppress_tokens"
    ]
    remaining = [token for token in suppressed if token not in vocabulary.encode([SENTENCE])[0]]
    assert len(remaining) == len(suppressed) - 3 and vocabulary.start_token in remaining
    return remaining


def test_a_run_and_its_successor_allow_the_tokens_of_its_labels(
    random_whisper, corpus, tmp_path, expected
):
    job = make_job(random_whisper, tmp_path / "run", data=corpus, lora_rank=2)
    assert read_suppressed(job) == read_suppressed(job, "config.json") == expected
    checkpoint = str(job.run.find_latest_checkpoint().directory)
    assert load_whisper(checkpoint).model.generation_config.suppress_tokens == expected
    other_corpus = make_common_voice(tmp_path / "other")
    assert read_suppressed(make_job(checkpoint, tmp_path / "next", data=other_corpus)) == expected


def test_a_resumed_run_that_suppressed_them_allows_them(
    random_whisper, corpus, tmp_path, expected, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr(label_tokens, "find_suppressed_label_tokens", lambda *_: set())
        job = make_job(random_whisper, tmp_path / "run", data=corpus)
    frozen = Checkpoint.open(job.run.shared).load_tensors("frozen")
    assert read_suppressed(job) != expected
    make_job(random_whisper, tmp_path / "run", data=corpus)
    assert read_suppressed(job) == expected
    assert 'no longer suppresses " (' in capsys.readouterr().err
    assert are_tensors_equal(Checkpoint.open(job.run.shared).load_tensors("frozen"), frozen)
