"""Reading audio and copying files on an S3 server that fails requests."""

import pickle
from types import SimpleNamespace

import boto3
import numpy as np
import pytest

from ray_asr.audio.decoding import load_audio
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.common import storage
from ray_asr.common.errors import RayAsrError
from ray_asr.common.storage import StoragePath
from tests.support.flaky_s3 import S3_ENV, serve_s3

CLIP = min((DEMO_CORPUS / "clips").iterdir())


@pytest.fixture
def store(monkeypatch, tmp_path):
    store = SimpleNamespace(get_error=lambda request: None)
    with serve_s3(lambda request: store.get_error(request)) as endpoint:
        for name, value in (S3_ENV | {"AWS_ENDPOINT_URL": endpoint}).items():
            monkeypatch.setenv(name, value)
        boto3.client("s3").create_bucket(Bucket=(bucket := f"port-{endpoint.rpartition(':')[2]}"))
        store.clip = StoragePath.parse(f"s3://{bucket}/clips/clip.mp3")
        store.clip.write(CLIP.read_bytes())
        yield store


@pytest.mark.parametrize("start_sec", [None, 0.5])
def test_a_transient_error_is_retried_and_a_lasting_one_is_no_audio_error(store, start_sec):
    errors = [(503, "SlowDown"), (500, "InternalError")] * 2
    store.get_error = lambda request: errors and errors.pop()
    assert np.array_equal(load_audio(str(store.clip), start_sec), load_audio(str(CLIP), start_sec))
    store.get_error = lambda request: request["REQUEST_METHOD"] == "GET" and (403, "AccessDenied")
    with pytest.raises(RayAsrError, match=r"Can't read s3://.*/clip\.mp3: .*ACCESS_DENIED"):
        load_audio(str(store.clip), start_sec)


def test_a_read_that_is_shorter_than_the_error_is_retried(store):
    (file := store.clip.parent / "short").write("text")
    errors = [(500, "InternalError")] * 2
    store.get_error = lambda request: request["REQUEST_METHOD"] == "GET" and errors and errors.pop()
    assert file.read_text() == "text" and not errors


def test_a_pickled_file_system_still_retries(store):
    errors = [(503, "SlowDown")] * 4
    store.get_error = lambda request: errors and errors.pop()
    file_system = pickle.loads(pickle.dumps(store.clip.fs))
    assert file_system.get_file_info(store.clip.path).size == CLIP.stat().st_size


def test_a_file_too_large_for_one_copy_request_is_copied_and_moved(store, monkeypatch):
    monkeypatch.setattr(storage, "_MAX_COPY_BYTES", 100)
    store.get_error = lambda request: (
        "HTTP_X_AMZ_COPY_SOURCE" in request and (400, "InvalidRequest")
    )
    root = store.clip.parent.parent
    store.clip.parent.copy_directory(root / "copy")
    (root / "copy").move(root / "moved")
    assert (root / "moved/clip.mp3").read_bytes() == CLIP.read_bytes()
    assert not (root / "copy").exists()
