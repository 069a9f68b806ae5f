import csv

import pytest

import ray_asr
from ray_asr.cluster import durations
from ray_asr.cluster.runtime import connect
from ray_asr.data.clips import AUDIO_COLUMNS
from ray_asr.data.durations import read_durations
from ray_asr.data.rows import make_rows
from tests.support import corpora
from tests.support.hub_server import serve_local_hub

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster(s3_server):
    """Started after the S3 server, so that its workers inherit the server's address."""
    with connect():
        yield


def test_one_run_trains_on_every_corpus_format(
    tmp_path, monkeypatch, cluster, s3_bucket, random_whisper
):
    corrupt = corpora.make_common_voice(tmp_path / "es")
    corpora.write_file(corrupt / "clips" / "train_0.mp3", b"")
    swedish = corpora.make_common_voice(tmp_path / "sv-SE", locale="sv-SE")
    corpora.make_common_voice_table(tmp_path / "delta", "validated", [{}] * 4)
    tables = ["metadata.csv", "metadata.tsv", "metadata.jsonl"]
    data = [
        corrupt,
        tmp_path / "delta",
        corpora.make_archive(swedish, tmp_path / "sv-SE.tar.gz"),
        corpora.make_spontaneous_speech(tmp_path / "spontaneous"),
        *(corpora.make_audio_directory(tmp_path / f"own-{n}", 8, t) for n, t in enumerate(tables)),
        corpora.make_nemo_manifest(tmp_path / "nemo"),
        corpora.make_librispeech(tmp_path / "LibriSpeech"),
        corpora.make_parquet_dataset(tmp_path / "parquet"),
        corpora.make_saved_dataset(tmp_path / "saved"),
        corpora.upload_directory(corpora.make_common_voice(tmp_path / "remote"), f"{s3_bucket}/es"),
        "someone/speech",
    ]
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        corpora.make_parquet_dataset(repos / "someone" / "speech")
        corpus = {"data": data, "language": "es", "model": random_whisper}
        statistics = ray_asr.inspect(**corpus)
        summary = ray_asr.train(
            **corpus, output_dir=tmp_path / "run", max_epochs=1, batch_seconds=15, val_samples=4
        )

    assert set(statistics.languages) == {"es", "sv", "gl", "de", "en", "fr"}
    assert statistics.splits["train"].dropped == {"empty audio": 1, "empty text": 1}
    assert (summary.status, summary.step) == ("finished", summary.max_steps)
    with (tmp_path / "run" / "train_log.csv").open() as log:
        trained_sec = sum(float(row["audio_sec"]) for row in csv.DictReader(log))
    # The tolerance covers codec padding, and is less than the audio of any one corpus.
    assert trained_sec == pytest.approx(statistics.splits["train"].hours * 3600, abs=1.9)
    assert "train_0.mp3" in (tmp_path / "run" / "dropped.csv").read_text()


def test_ray_data_reads_the_same_durations_as_one_process(tmp_path, monkeypatch, cluster):
    monkeypatch.setattr(durations, "MIN_DISTRIBUTED_CLIPS", 0)
    monkeypatch.setattr(durations, "_BLOCK_CLIPS", 2)
    paths = [str(corpora.write_clip(tmp_path / f"{n}.wav", 1 + n / 4)) for n in range(6)]
    paths.insert(3, str(tmp_path / "absent.wav"))
    clips = make_rows({"path": paths}).select(AUDIO_COLUMNS)
    measured = durations.read_durations_on_ray(clips)
    assert measured["duration"].to_pylist() == [1, 1.25, 1.5, None, 1.75, 2, 2.25]
    assert measured == read_durations(clips)
