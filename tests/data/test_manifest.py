import csv
import io
import shutil

import pytest

from ray_asr.common.errors import UserError
from ray_asr.config.data import DataSettings
from ray_asr.data import durations
from ray_asr.data.evaluation_split import load_split
from ray_asr.data.manifest import build_manifest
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


def corrupt_three_clips(directory):
    write_file(directory / "clips" / "train_0.mp3", b"")
    write_file(directory / "clips" / "train_1.mp3", corpora.make_audio_bytes(3, "mp3")[:4000])
    (directory / "clips" / "train_2.mp3").unlink()
    return directory


def write_duration_table(directory, milliseconds=1000, name="clip_durations.tsv"):
    rows = [f"{clip.name}\t{milliseconds}" for clip in (directory / "clips").iterdir()]
    return write_file(directory / name, "\n".join(["clip\tduration[ms]", *rows]))


def test_corrupt_clips_are_dropped_and_fail_a_run_only_above_max_bad_share(tmp_path):
    write_duration_table(make_common_voice(tmp_path, [{}] * 16))
    manifest = build_manifest(DataSettings(data=corrupt_three_clips(tmp_path)))
    assert get_split_sizes(manifest) == [13, 2, 2]
    expected = ["empty audio", "cut-off audio", "missing audio"]
    assert list(get_drop_reasons(manifest).values()) == expected
    with pytest.raises(UserError, match=r"3 of 20 clips can't be used .* --max-bad-share"):
        build_manifest(DataSettings(data=tmp_path, max_bad_share=0.1))


@pytest.mark.parametrize("remote", [False, True])
def test_a_large_corpus_opens_only_the_files_that_its_listing_lacks(
    tmp_path, monkeypatch, s3_bucket, remote
):
    monkeypatch.setattr(durations, "_MAX_CLIPS_TO_OPEN", 2)
    write_duration_table(make_common_voice(tmp_path), 7000, "times.txt")
    corrupt_three_clips(tmp_path)
    source = corpora.upload_directory(tmp_path, f"{s3_bucket}/es") if remote else tmp_path
    manifest = read_manifest(source)
    assert get_drop_reasons(manifest) == {"train_2.mp3": "missing audio"}
    assert set(manifest.clips["duration"].to_pylist()) == {7.0}


def test_measured_durations_are_cached_until_the_file_changes(tmp_path):
    settings, request_sizes = DataSettings(data=make_common_voice(tmp_path)), []

    def read_durations(clips):
        request_sizes.append(len(clips))
        return durations.read_durations(clips)

    manifest = build_manifest(settings, duration_reader=read_durations)
    assert build_manifest(settings, duration_reader=read_durations) == manifest
    corpora.write_clip(tmp_path / "clips" / "train_0.mp3", 2.0)
    clips = build_manifest(settings, duration_reader=read_durations).get_split("train")
    assert clips["duration"][0].as_py() == pytest.approx(2, abs=0.1)
    assert request_sizes == [8, 1]


def test_a_clip_over_30_s_is_dropped_even_if_its_table_understates_it(tmp_path):
    write_duration_table(make_common_voice(tmp_path, [{}, {"seconds": 31}]))
    assert get_drop_reasons(read_manifest(tmp_path)) == {"train_1.mp3": "too long"}


@pytest.mark.parametrize(
    ("clip", "settings", "reason"),
    [
        ({"up_votes": 0}, {}, None),
        ({"up_votes": 0}, {"min_up_votes": 1}, "too few up votes"),
        ({"down_votes": 3}, {}, "voted down"),
        ({"down_votes": 3}, {"max_down_votes": 3}, None),
        ({"down_votes": 1}, {"max_down_votes": 0}, "voted down"),
        ({"seconds": 3}, {"max_duration": 2}, "too long"),
        ({"seconds": 0.5}, {"min_duration": 0.9}, "too short"),
        ({"sentence": " … "}, {}, "empty text"),
        ({"sentence": "palabra " * 9}, {}, "text too long for the audio"),
        ({"sentence": "Sí"}, {"min_chars_per_sec": 5}, "text too short for the audio"),
        ({"sentence": "a b c d e f g h i j k"}, {"max_tokens": 10}, "too many tokens"),
        ({"path": "train_0.mp3", "sentence": "Frase train 0."}, {}, "duplicate"),
        ({"path": "test_0.mp3", "sentence": "Frase test 0."}, {}, "also in dev or test"),
        ({"sentence": "frase train 0."}, {}, None),
        ({"sentence": "frase train 0."}, {"max_per_sentence": 1}, "repeated sentence"),
    ],
)
def test_each_filter_records_its_drop_reason(tmp_path, vocabulary, clip, settings, reason):
    manifest = read_manifest(make_common_voice(tmp_path, [{}, clip]), vocabulary, **settings)
    assert manifest.dropped["reason"].to_pylist() == ([reason] if reason else [])
    assert len(manifest.clips) + len(manifest.dropped) == 6


def test_a_label_of_448_tokens_is_kept_and_one_of_449_is_dropped(tmp_path, vocabulary):
    sentences = [" ".join("a" * count) for count in [443, 444]]
    prefix = vocabulary.build_prefix("es")
    labels = [[*prefix, *tokens, vocabulary.end_token] for tokens in vocabulary.encode(sentences)]
    assert list(map(len, labels)) == [448, 449]
    directory = make_common_voice(tmp_path, [{"sentence": text} for text in sentences])
    manifest = read_manifest(directory, vocabulary, max_chars_per_sec=1000)
    assert manifest.get_split("train")["text"].to_pylist() == sentences[:1]
    assert get_drop_reasons(manifest) == {"train_1.mp3": "too many tokens"}


def test_speakers_are_filtered_by_accent_age_and_gender(tmp_path):
    clips = [
        {"accents": "Chileno: Chile, Cuyo", "gender": "female_feminine", "age": "twenties"},
        {"accents": "chileno", "gender": "male_masculine"},
        {"accents": "México", "gender": "male"},
    ]
    make_common_voice(tmp_path, clips)

    def get_kept_indices(**settings):
        return [text[-2] for text in get_texts(read_manifest(tmp_path, **settings))]

    assert get_kept_indices(accent="chile") == ["0", "1"]
    assert get_kept_indices(accent=["cuyo", "mexico"]) == ["0", "2"]
    assert get_kept_indices(gender="male") == ["1", "2"]
    assert get_kept_indices(age="twenties") == ["0"]
    # No dev clip is Chilean, so one is held out from train.
    assert get_split_sizes(read_manifest(tmp_path, accent="chile")) == [1, 1, 0]
    with pytest.raises(UserError, match=r"No clip matches --accent andino.*México"):
        get_kept_indices(accent="andino")


def test_a_split_that_the_filters_empty_is_rejected_with_the_drop_reasons(tmp_path):
    with pytest.raises(UserError, match="train split was dropped: 4 too long"):
        build_manifest(DataSettings(data=make_common_voice(tmp_path), max_duration=0.5))


def test_the_original_trainers_flags_need_no_data(tmp_path):
    make_common_voice(tmp_path)
    duration_table = write_duration_table(tmp_path, 1200, "lengths.tsv")
    clips = (tmp_path / "clips").rename(tmp_path / "elsewhere")
    tables = {"train_tsv": tmp_path / "train.tsv", "test_tsv": tmp_path / "test.tsv"}
    manifest = build_manifest(DataSettings(**tables, clips_dir=clips, durations=duration_table))
    assert get_split_sizes(manifest) == [4, 2, 0]
    assert manifest.get_split("dev")["text"].to_pylist() == ["Frase test 0.", "Frase test 1."]
    assert set(manifest.clips["duration"].to_pylist()) == {1.2}
    with pytest.raises(UserError, match="--clips-dir"):
        build_manifest(DataSettings(**tables))


def test_use_validated_requires_validated_tsv(tmp_path):
    with pytest.raises(UserError, match=r"no validated\.tsv"):
        read_manifest(make_common_voice(tmp_path), use_validated=True)


def test_a_table_replaces_only_its_split_of_the_corpus(tmp_path):
    extra = make_common_voice_table(make_common_voice(tmp_path), "extra", [{}] * 3)
    assert get_split_sizes(read_manifest(tmp_path, train_tsv=extra)) == [3, 2, 2]
    assert get_split_sizes(read_manifest(tmp_path, test_tsv=extra)) == [4, 3, 2]


def test_the_fingerprint_survives_a_move_and_names_what_changed(tmp_path):
    before = read_manifest(make_common_voice(tmp_path / "a")).compute_fingerprint()
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert read_manifest(moved).compute_fingerprint() == before
    make_common_voice_table(moved, "train", [{"sentence": "Otra."}, {}, {}, {}])
    after = read_manifest(moved).compute_fingerprint()
    assert [key for key in before if before[key] != after[key]] == ["train texts"]


def test_dropped_csv_escapes_spreadsheet_formulas(tmp_path):
    make_common_voice(tmp_path, [{"sentence": '=SUM(1,"2")', "down_votes": 9}])
    manifest = read_manifest(tmp_path)
    (row,) = csv.DictReader(io.StringIO(manifest.format_dropped_csv()))
    assert (row["text"], row["reason"]) == ('\'=SUM(1,"2")', "voted down")


def test_evaluation_skips_training_only_filters_and_logs_other_drops(tmp_path, vocabulary, capsys):
    clips = [{"down_votes": 9}, {"sentence": "…"}, {"sentence": "a " * 500}, {"seconds": 31}]
    make_common_voice_table(make_common_voice(tmp_path), "test", clips)
    assert len(load_split(DataSettings(data=tmp_path), "test", vocabulary).clips) == 3
    assert "3 of 4 clips. Dropped: 1 too long" in capsys.readouterr().err


def test_an_unsplit_corpus_loads_entirely_or_by_its_training_splits(tmp_path):
    settings = DataSettings(data=corpora.make_audio_directory(tmp_path, 10))
    assert len(load_split(settings, "all").clips) == 10
    for name in ["dev", "test"]:
        expected = build_manifest(settings).get_split(name)
        assert load_split(settings, name).clips.select(expected.column_names) == expected


def test_a_test_only_corpus_is_not_split_for_evaluation(tmp_path):
    settings = DataSettings(data=corpora.make_librispeech(tmp_path) / "test-clean")
    assert len(load_split(settings, "test").clips) == 3
    with pytest.raises(UserError, match=r"no dev split.*test, all"):
        load_split(settings, "dev")


def test_resolve_paths_preserves_uris_and_hub_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cv").mkdir()
    settings = DataSettings(data=["cv/es", "s3://b/es", "owner/name:es"], clips_dir="clips")
    absolute = settings.resolve_paths()
    assert absolute.data == [f"{tmp_path}/cv/es", "s3://b/es", "owner/name:es"]
    assert absolute.clips_dir == f"{tmp_path}/clips"
