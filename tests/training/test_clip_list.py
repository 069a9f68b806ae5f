"""A resumed run keeps the clips and splits that it began with, and says what changed."""

import shutil

import pyarrow as pa
import pytest

from ray_asr.common.errors import UserError
from ray_asr.config.train import TrainSettings
from ray_asr.runs import clip_list_file
from ray_asr.runs.validation_clips import read_validation_clips
from ray_asr.training.setup.prepare import prepare_job, resolve_run_paths
from tests.support.corpora import get_file_names, make_unsplit_corpus, write_clip
from tests.support.local_runs import QUICK_SETTINGS, make_job, read_corpus

SPEAKERS = ["ana", "beto", "caro", "dani", "eva", "fran", "gabi", "hugo"]


@pytest.fixture(scope="module")
def original(random_whisper, tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    corpus = make_unsplit_corpus(directory / "corpus", SPEAKERS)
    return make_job(random_whisper, directory / "run", data=corpus, batch_seconds=4)


@pytest.fixture
def corpus(original, tmp_path):
    return shutil.copytree(original.settings.data[0], tmp_path / "moved")


@pytest.fixture
def resume(original, corpus, tmp_path):
    run = shutil.copytree(original.run.root.path, tmp_path / "run")
    return lambda **changes: make_job(None, run, data=corpus, batch_seconds=4, **changes)


def get_batches(job):
    sampler = job.make_sampler()
    return [get_file_names(sampler.get_table(cursor)) for cursor in range(15)]


def get_validated_names(job):
    return get_file_names(read_validation_clips(job.run))


def remove_row(corpus, name):
    lines = (corpus / "metadata.csv").read_text().splitlines()
    (corpus / "metadata.csv").write_text("\n".join(line for line in lines if name not in line))


def test_a_moved_and_reordered_corpus_resumes_without_a_note(original, corpus, resume, capsys):
    header, *lines = (corpus / "metadata.csv").read_text().splitlines()
    (corpus / "metadata.csv").write_text("\n".join([header, *lines[::-1]]))
    assert get_batches(resume()) == get_batches(original)
    assert not {"Note:", "Warning:"} & set(capsys.readouterr().err.split())
    rows = pa.ipc.open_file((original.run / "clips.arrow").read_bytes()).read_all()
    assert sorted(rows["file"].to_pylist()) == sorted(file.name for file in corpus.glob("*.wav"))


def test_deleted_clips_are_named_and_the_other_batches_are_unchanged(
    original, corpus, resume, capsys
):
    deleted = [*get_file_names(original.clips)[1:3], get_validated_names(original)[0]]
    for name in deleted:
        (corpus / name).unlink()
    remove_row(corpus, deleted[0])
    remove_row(corpus, deleted[2])
    job, output = resume(), capsys.readouterr().err
    assert all(name in output for name in deleted)
    assert f"{deleted[1]},Frase" in (job.run / "dropped.csv").read_text()
    expected = [[name for name in batch if name not in deleted] for batch in get_batches(original)]
    assert get_batches(job) == expected
    assert get_validated_names(job) == get_validated_names(original)


def test_losing_more_than_max_bad_share_is_refused(original, corpus, resume):
    for name in (names := get_file_names(original.clips)[:8]):
        (corpus / name).unlink()
    with pytest.raises(UserError, match=rf"--max-bad-share 0.2 \(8 missing audio\).*{names[0]}"):
        resume()


def test_replaced_audio_added_clips_and_changed_settings_are_reported(
    original, corpus, resume, capsys
):
    replaced = corpus / get_file_names(original.clips)[0]
    size = replaced.stat().st_size
    assert write_clip(replaced, original.clips["duration"][0].as_py()).stat().st_size == size
    make_unsplit_corpus(corpus, ["s1", "s2", "s3"])
    job, output = resume(weight_decay=0.5, spike_z=3), capsys.readouterr().err
    assert f"audio of 1 clips changed since the run began (1 train): {replaced}." in output
    assert "9 clips were added" in output
    assert "--weight-decay changed from 0.01 to 0.5" in output and "--spike-z changed" in output
    assert get_batches(job) == get_batches(original)
    assert get_validated_names(job) == get_validated_names(original)


def test_a_corrupt_list_is_rebuilt_and_a_newer_one_is_refused(
    original, resume, tmp_path, monkeypatch
):
    (tmp_path / "run/clips.arrow").write_bytes(b"ARROW1")
    with monkeypatch.context() as patch:
        patch.setattr(clip_list_file, "FORMAT_VERSION", 2)
        assert get_batches(resume()) == get_batches(original)
    with pytest.raises(UserError, match="newer ray-asr"):
        resume()


def test_a_new_trial_takes_the_splits_of_an_earlier_one(random_whisper, corpus, resume, tmp_path):
    earlier = resume(resume=tmp_path / "run/checkpoints/rolling_step-0000000")
    make_unsplit_corpus(corpus, ["s1", "s2", "s3"])
    (tmp_path / "trial").mkdir()
    values = QUICK_SETTINGS | {"data": corpus, "model": random_whisper}
    settings = resolve_run_paths(TrainSettings(output_dir=tmp_path / "trial", **values))
    job = prepare_job(settings, read_corpus, [earlier.run])
    assert job.clips == earlier.clips
    assert get_validated_names(job) == get_validated_names(earlier)
