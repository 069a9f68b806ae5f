import io
import tarfile
from pathlib import Path

import pytest

import ray_asr
from ray_asr.common.errors import UserError
from ray_asr.data.clips import make_clips
from tests.support import corpora
from tests.support.corpora import (
    get_drop_reasons,
    get_split_sizes,
    get_texts,
    make_common_voice,
    make_common_voice_table,
    read_manifest,
    write_file,
)


def read_clips(source, **settings):
    """Without the `corpus` column, which depends on how `source` is written."""
    return read_manifest(source, **settings).clips.drop_columns("corpus")


def test_common_voice_is_discovered_from_its_parent_directories(tmp_path):
    locale = make_common_voice(tmp_path / "cv-corpus-26.0" / "es")
    manifest = read_manifest(locale)
    assert (get_split_sizes(manifest), manifest.language) == ([4, 2, 2], "es")
    assert read_clips(locale.parent) == read_clips(tmp_path) == read_clips(locale)


def test_a_release_with_several_locales_requires_a_language(tmp_path):
    for locale in ["es", "sv-SE"]:
        make_common_voice(tmp_path / locale, locale=locale)
    with pytest.raises(UserError, match="several corpora"):
        read_manifest(tmp_path)
    assert read_clips(tmp_path, language="sv") == read_clips(tmp_path / "sv-SE")


def test_an_early_release_has_no_suffixes_and_no_locale_column(tmp_path):
    corpora.write_clip(tmp_path / "tr" / "clips" / "5028.mp3")
    content = 'client_id\tpath\tsentence\taccent\ns\t5028\t"Evet."\t'
    write_file(tmp_path / "tr" / "validated.tsv", content)
    manifest = read_manifest(tmp_path / "tr")
    assert (get_texts(manifest), manifest.language) == (["Evet."], "tr")


def test_a_delta_release_uses_only_its_validated_clips(tmp_path):
    for name, count in [("validated", 10), ("other", 3), ("invalidated", 2), ("train", 0)]:
        make_common_voice_table(tmp_path, name, [{}] * count)
    assert get_split_sizes(read_manifest(tmp_path)) == [8, 1, 1]
    make_common_voice_table(tmp_path, "validated", [])
    with pytest.raises(UserError, match=r"other\.tsv"):
        read_manifest(tmp_path)


def test_use_validated_drops_the_speakers_and_sentences_of_dev_and_test(tmp_path):
    make_common_voice(tmp_path)
    clips = [{}, {"client_id": "dev-0"}, {"sentence": "FRASE test 1."}]
    make_common_voice_table(tmp_path, "validated", clips)
    manifest = read_manifest(tmp_path, use_validated=True)
    assert get_split_sizes(manifest) == [1, 2, 2]
    assert get_drop_reasons(manifest) == {
        "validated_1.mp3": "speaker in dev or test",
        "validated_2.mp3": "sentence in dev or test",
    }


def test_spontaneous_speech_has_its_splits_in_a_column(tmp_path):
    manifest = read_manifest(corpora.make_spontaneous_speech(tmp_path))
    assert get_split_sizes(manifest) == [2, 1, 1]
    assert (manifest.language, len(manifest.dropped)) == ("gl", 1)


def test_only_kept_clips_are_extracted_from_an_archive_and_only_once(tmp_path, monkeypatch):
    directory = make_common_voice(tmp_path / "es", [{}, {"down_votes": 5}, {}])
    make_common_voice_table(directory, "other", [{}])
    (directory / "clips" / "train_2.mp3").unlink()
    archive = corpora.make_archive(directory, tmp_path / "es.tar.gz")
    manifest = read_manifest(archive)
    assert manifest.compute_fingerprint() == read_manifest(directory).compute_fingerprint()
    paths = set(map(Path, manifest.clips["path"].to_pylist()))
    assert set(min(paths).parent.iterdir()) == paths
    monkeypatch.delattr(tarfile, "open")
    assert read_manifest(archive).clips == manifest.clips


def test_an_archive_writes_nothing_outside_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ASR_CACHE", str(tmp_path / "cache"))
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        for name in ["../../../../stray.txt", str(tmp_path / "stray.txt"), "out/stray.txt"]:
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        tar.add(make_common_voice(tmp_path / "es"), "es")
    assert get_split_sizes(read_manifest(tmp_path / "a.tar")) == [4, 2, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "cache", "es"]


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6, 0.9])
def test_a_truncated_archive_is_rejected(tmp_path, fraction):
    archive = corpora.make_archive(make_common_voice(tmp_path / "es"), tmp_path / "es.tar.gz")
    content = archive.read_bytes()[: int(fraction * archive.stat().st_size)]
    with pytest.raises(UserError, match="Download it again"):
        read_manifest(write_file(tmp_path / "truncated.tar.gz", content))


@pytest.mark.parametrize("table", ["metadata.csv", "metadata.tsv", "metadata.jsonl", "notes.csv"])
def test_reads_an_audio_directory_with_a_table(tmp_path, table):
    manifest = read_manifest(corpora.make_audio_directory(tmp_path, 6, table))
    assert get_texts(manifest) == [f"Nota {n}." for n in range(6)]
    assert manifest.clips["duration"].to_pylist() == pytest.approx([1] * 6, abs=0.15)


def test_directory_names_determine_splits(tmp_path):
    for name, count in [("train", 3), ("validation", 2), ("test", 1)]:
        corpora.make_audio_directory(tmp_path / name, count)
    assert get_split_sizes(read_manifest(tmp_path)) == [3, 2, 1]


def test_nemo_manifests_list_excerpts_of_a_recording(tmp_path):
    names = ["dev_manifest.json", "train_manifest.json"]
    files = [corpora.make_nemo_manifest(tmp_path, name) for name in names]
    manifest = read_manifest(files)
    assert (get_split_sizes(manifest), manifest.language) == ([4, 4, 0], "de")
    assert {len(clip.load_audio()) for clip in make_clips(manifest.clips)} == {16000}
    assert read_clips(tmp_path) == manifest.clips.drop_columns("corpus")


def test_librispeech_subsets_are_splits_and_its_text_is_lowercased(tmp_path):
    manifest = read_manifest(corpora.make_librispeech(tmp_path))
    assert (get_split_sizes(manifest), manifest.language) == ([3, 3, 3], "en")
    assert get_texts(manifest)[:2] == ["line a", "line b"]


def test_a_corpus_on_s3_reads_as_it_does_on_a_disk(tmp_path, s3_bucket):
    directory = make_common_voice(tmp_path / "es")
    (directory / "clips" / "train_0.mp3").unlink()
    corpora.make_archive(directory, tmp_path / "es.tar.gz")
    corpora.upload_directory(tmp_path, s3_bucket)
    for source in ["es", "es.tar.gz"]:
        manifest = read_manifest(f"{s3_bucket}/{source}")
        assert manifest.compute_fingerprint() == read_manifest(directory).compute_fingerprint()
        assert get_drop_reasons(manifest) == {"train_0.mp3": "missing audio"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("corpos", "corpos does not exist. Did you mean corpus"),
        ("corpus", "Found no table"),
        ("corpus/a.wav", "is not a corpus"),
        ("corpus/a.xlsx", "CSV UTF-8"),
        ("corpus/a.ods", "Save it as .xlsx"),
        ("corpus/a.zip", "Extract"),
    ],
)
def test_an_unsupported_source_is_rejected_with_a_hint(tmp_path, name, message):
    for file in ["a.wav", name.rpartition("/")[2]]:
        write_file(tmp_path / "corpus" / file, "x")
    with pytest.raises(UserError, match=message):
        read_manifest(tmp_path / name)


def test_a_written_manifest_of_excerpts_reads_back_as_the_same_clips(tmp_path):
    corpus = [
        corpora.make_nemo_manifest(tmp_path, f"{name}_manifest.json") for name in ["dev", "train"]
    ]
    ray_asr.inspect(data=corpus, manifest=tmp_path / "kept.parquet")
    clips = make_clips(read_manifest(tmp_path / "kept.parquet").clips)
    assert clips == make_clips(read_manifest(corpus).clips)
    assert clips[1].start_sec > 0
