from pathlib import Path

import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.cluster.runtime import connect
from ray_asr.evaluation import corpus
from ray_asr.inference.jobs import InferenceJob

CORPUS = Path(ray_asr.__file__).parent / "demo_corpus/es"


@pytest.mark.ray
def test_distributed_inference_matches_local_inference(
    random_whisper, whisper_tiny, monkeypatch, tmp_path
):
    monkeypatch.setattr(corpus, "CPU_BATCH_SIZE", 2)
    settings = {"data": CORPUS, "max_clips": 6, "precision": "fp32", "device": "cpu"}
    local = ray_asr.evaluate(random_whisper, **settings)
    files = sorted((CORPUS / "clips").iterdir())[:3]
    options = {"language": "es", "precision": "fp32", "device": "cpu"}
    transcripts = ray_asr.transcribe(whisper_tiny, files, **options)
    monkeypatch.setattr(InferenceJob, "run_locally", lambda *_: pytest.fail("decoded locally"))
    with connect():
        distributed = ray_asr.evaluate(random_whisper, address="auto", **settings)
        options["address"] = "auto"
        assert ray_asr.transcribe(whisper_tiny, files, **options) == transcripts
        labeled = ray_asr.label(whisper_tiny, data=files, output_dir=tmp_path / "a", **options)
        audited = ray_asr.audit(
            random_whisper, data=CORPUS, split="test", output_dir=tmp_path / "b", **options
        )
        assert labeled.recordings == 3 and audited.clips
        with pytest.raises(UserError, match="No node has 999 CPUs"):
            ray_asr.evaluate(random_whisper, address="auto", threads=999, **settings)
    assert (distributed.heard, distributed.wer_interval) == (local.heard, local.wer_interval)
