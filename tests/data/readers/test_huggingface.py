import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ray_asr.common.errors import UserError
from ray_asr.data.readers.hub import pin_revisions
from tests.support import corpora
from tests.support.corpora import get_split_sizes, get_texts, read_manifest, read_source
from tests.support.hub_server import COMMIT, serve_local_hub
from tests.support.local_runs import make_job


def assert_expected_dataset(manifest):
    train = manifest.get_split("train").to_pydict()
    assert train["text"] == [f"Phrase train {n}" for n in range(3)]
    assert train["duration"] == [1.0, 1.5, 2.0]
    assert train["gender"] == ["male", "female", "male"]
    assert (len(manifest.get_split("dev")), manifest.language) == (3, "fr")


@pytest.mark.parametrize("make_dataset", [corpora.make_parquet_dataset, corpora.make_saved_dataset])
def test_reads_a_dataset_from_disk_and_from_s3(tmp_path, s3_bucket, make_dataset):
    assert_expected_dataset(read_manifest(make_dataset(tmp_path / "set")))
    uri = corpora.upload_directory(tmp_path / "set", f"{s3_bucket}/set")
    assert_expected_dataset(read_manifest(uri))


def test_reads_a_hub_id_with_a_subset(tmp_path, monkeypatch):
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        corpora.make_parquet_dataset(repos / "someone" / "speech")
        card = "---\nconfigs:\n- config_name: fr\n  data_dir: data\n---\n"
        corpora.write_file(repos / "someone" / "speech" / "README.md", card)
        assert_expected_dataset(read_manifest("someone/speech:fr"))
        with pytest.raises(UserError, match=r"not a local path.*\['fr'\].*OWNER/NAME:CONFIG"):
            read_manifest("someone/speech:de")
        with pytest.raises(UserError, match="not a local path"):
            read_manifest("someone/speach")


def list_downloads(directory, pattern):
    return sorted(path.name for path in (directory / "hub-cache").rglob(pattern))


def test_only_the_needed_splits_are_downloaded_and_then_read_offline(tmp_path, monkeypatch):
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        corpora.make_parquet_dataset(repos / "someone" / "splits")
        corpora.write_file(repos / "someone" / "splits" / "README.md", "A dataset.")
        corpus = read_source("someone/splits", splits=["test"])
        assert list_downloads(tmp_path, "*.parquet") == ["test-00000-of-00001.parquet"]
        assert [table.path for table in corpus.tables] == [f"someone/splits@{COMMIT}/test"]
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert read_source("someone/splits", splits=["test"]).rows == corpus.rows


def test_a_run_records_the_revision_and_keeps_it(tmp_path, monkeypatch, random_whisper):
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        corpora.make_parquet_dataset(repos / "someone" / "pinned")
        job = make_job(random_whisper, tmp_path / "run", data="someone/pinned")
        assert job.run.read_settings().data == [f"someone/pinned@{COMMIT}"]
        assert list_downloads(tmp_path, "test-*") == []
        assert pin_revisions(["someone/pinned", "/c"]) == [f"someone/pinned@{COMMIT}", "/c"]
        assert pin_revisions(["someone/pinned"], ["someone/pinned@abc"]) == ["someone/pinned@abc"]


def test_a_webdataset_is_refused_before_its_download(tmp_path, monkeypatch):
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        (repos / "someone" / "shards").mkdir(parents=True)
        with tarfile.open(repos / "someone" / "shards" / "train-0.tar", "w") as archive:
            for n in range(6):
                archive.add(corpora.write_clip(tmp_path / f"{n}.wav"), f"{n}.wav")
                archive.add(corpora.write_file(tmp_path / f"{n}.txt", "uno"), f"{n}.txt")
        with pytest.raises(UserError, match="WebDataset form"):
            read_manifest("someone/shards")
        assert not list_downloads(tmp_path, "*.tar")


def test_a_hub_repository_of_plain_audio_files_needs_no_torchcodec(tmp_path, monkeypatch):
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        for split in ["train", "validation"]:
            corpora.make_audio_directory(repos / "someone" / "notes" / split, 3)
        assert get_split_sizes(read_manifest("someone/notes")) == [3, 3, 0]


def test_a_very_large_hub_timeout_does_not_overflow(tmp_path, monkeypatch):
    for name in ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"]:
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", 10**9)
    with serve_local_hub(tmp_path, monkeypatch) as repos:
        corpora.make_audio_directory(repos / "someone" / "notes" / "train", 3)
        assert sum(get_split_sizes(read_manifest("someone/notes"))) == 3


def test_a_common_voice_hub_id_names_the_new_download_source():
    with pytest.raises(UserError, match=r"\.tar\.gz from Mozilla Data Collective"):
        read_manifest("mozilla-foundation/common_voice_17_0")


@pytest.mark.parametrize(
    "audio",
    [
        "a.wav",
        corpora.make_audio_bytes(),
        {"bytes": None, "path": "a.wav"},
        {"array": corpora.make_tone(1, 8000), "sampling_rate": 8000},
        {"array": [(corpora.make_tone(1, 8000) * 9999).astype("int16")] * 2, "sampling_rate": 8000},
    ],
    ids=["path", "bytes", "struct with a path", "samples", "stereo integers"],
)
def test_reads_each_audio_column_encoding(tmp_path, audio):
    corpora.write_clip(tmp_path / "a.wav")
    table = pa.table({"audio": [audio, None], "text": ["uno", "dos"]})
    pq.write_table(table, tmp_path / "a.parquet")
    manifest = read_manifest(tmp_path / "a.parquet")
    assert (get_texts(manifest), manifest.clips["duration"].to_pylist()) == (["uno"], [1.0])
    assert (sum(get_split_sizes(manifest)), len(manifest.dropped)) == (1, 1)


def test_a_corrupt_or_textless_parquet_file_is_rejected(tmp_path):
    with pytest.raises(UserError, match="not a complete Parquet file"):
        read_manifest(corpora.write_file(tmp_path / "a.parquet", "version https://git-lfs"))
    pq.write_table(pa.table({"audio": [b"x"], "label": [1]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="It has: audio, label"):
        read_manifest(tmp_path / "a.parquet")
