"""Shared fixtures: real speech, a pretrained Whisper and a random one."""

import logging
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from ray_asr.common.imports import raise_gc_threshold

# The AWS client would otherwise query the instance metadata service for a region and credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# As in ray_asr's own processes: page faults on each new tensor would dominate the run time.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
os.environ["GOMP_SPINCOUNT"] = "3000"  # tests run in parallel, so idle threads must not spin
# As in the data workers. The thread count changes the last bits of the log-mel features.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
raise_gc_threshold()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files that start Ray run first, so that the short files balance both workers at the end."""
    ray_files = {item.path for item in items if item.get_closest_marker("ray")}
    items.sort(key=lambda item: item.path not in ray_files)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    os.environ["RAY_ASR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def configured_allocator():
    from ray_asr.model.devices import configure_allocator

    configure_allocator()


@pytest.fixture(autouse=True)
def default_matmul_backend():
    """A trainer sets its run's back end for the whole process."""
    from ray_asr.model.kernels import is_onednn_faster, set_onednn_enabled

    yield
    set_onednn_enabled(is_onednn_faster())


@pytest.fixture(scope="session")
def speech():
    """The directory of real speech that docs/development.md describes."""
    directory = os.environ.get("RAY_ASR_TEST_DATA")
    if not directory:
        pytest.skip("RAY_ASR_TEST_DATA is not set to a directory of real speech")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def whisper_tiny():
    from ray_asr.common.hub import fetch_model

    return fetch_model("whisper-tiny", weights=True)


@pytest.fixture(scope="session")
def vocabulary(whisper_tiny):
    from ray_asr.text.vocabulary import Vocabulary

    return Vocabulary.load(whisper_tiny)


@pytest.fixture(scope="session")
def make_random_whisper(whisper_tiny, tmp_path_factory):
    """A factory that saves a very small Whisper with random weights and the real vocabulary."""
    import torch
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    def make_model(**overrides):
        sizes = {"d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        sizes |= {"encoder_layers": 1, "decoder_layers": 1}
        sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
        config = WhisperConfig.from_pretrained(whisper_tiny, **(sizes | overrides))
        directory = tmp_path_factory.mktemp("random-whisper")
        torch.manual_seed(0)
        WhisperForConditionalGeneration(config).save_pretrained(directory)
        WhisperFeatureExtractor(feature_size=config.num_mel_bins).save_pretrained(directory)
        for name in ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]:
            shutil.copyfile(whisper_tiny / name, directory / name)
        return directory

    return make_model


@pytest.fixture(scope="session")
def random_whisper(make_random_whisper):
    return make_random_whisper()


@pytest.fixture(scope="session")
def s3_server():
    """A real S3 server on loopback, with the AWS_* environment variables set to use it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield endpoint
    server.stop()


@pytest.fixture
def s3_bucket(s3_server):
    """The URI of a new, empty bucket."""
    import uuid

    import boto3

    name = f"bucket-{uuid.uuid4().hex[:8]}"
    boto3.client("s3", endpoint_url=s3_server).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def embedded_ray():
    """One embedded Ray instance for a module's tests."""
    from ray_asr.cluster.runtime import connect, preload_workers

    preload_workers(None)
    with connect():
        yield
