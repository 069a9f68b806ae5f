"""LJSpeech, Kaldi, Lhotse, transcripts beside their audio, and workbooks."""

import datetime
import gzip
import json

import openpyxl
import pytest

from ray_asr.common.errors import UserError
from tests.support.corpora import (
    get_drop_reasons,
    get_ignored_names,
    get_spans,
    get_texts,
    make_archive,
    read_manifest,
    read_source,
    write_clip,
    write_file,
)

TEXTS = ['"Dr. Lee," in 1990', "Then she left."]


@pytest.mark.parametrize(
    ("content", "speakers"),
    [
        ('LJ001-0001|{0}|"Doctor Lee," in nineteen ninety\nLJ001-0002|{1}|{1}\n', ["", ""]),
        ("\ufeffLJ001-0001|{0}\r\n\r\nLJ001-0002|{1}", ["", ""]),
        ("wavs/LJ001-0001.wav|ana|{0}\nwavs/LJ001-0002.wav|luis|{1}", ["ana", "luis"]),
        ("wavs/LJ001-0001.wav|{0}|0\nwavs/LJ001-0002.wav|{1}|1", ["0", "1"]),
        ("sep=|\nLJ001-0001|{0}|{0}|\nLJ001-0002|{1}|{1}|", ["", ""]),
        ("LJ001-0001.wav\t{0}\nLJ001-0002.wav\t{1}", ["", ""]),
    ],
)
def test_reads_a_table_without_a_header(tmp_path, content, speakers):
    paths = [str(write_clip(tmp_path / "wavs" / f"LJ001-000{n}.wav")) for n in (1, 2)]
    write_file(tmp_path / "metadata.csv", content.format(*TEXTS))
    rows = read_source(tmp_path).rows.to_pydict()
    assert (rows["path"], rows["text"], rows["speaker"]) == (paths, TEXTS, speakers)
    assert rows["language"] == ["en", "en"]


def test_an_unclear_text_column_is_chosen_by_its_number(tmp_path):
    write_file(tmp_path / "metadata.csv", "a|good morning|bis bald\nb|thank you|zu Fuß")
    with pytest.raises(UserError, match="--text-column 2"):
        read_source(tmp_path)
    assert read_source(tmp_path, text_column="3").rows["text"].to_pylist() == ["bis bald", "zu Fuß"]


def make_kaldi(directory, **files):
    for name, content in files.items():
        write_file(directory / name.replace("_", "."), content)
    return directory


@pytest.mark.parametrize("is_archive", [False, True])
def test_reads_kaldi_directories_with_and_without_segments(tmp_path, is_archive):
    source = tmp_path / "recipe"
    write_clip(source / "audio" / "long talk.wav", 4), write_clip(source / "audio" / "b.wav")
    make_kaldi(
        source / "data" / "train",
        wav_scp="\ufeffr1\taudio/long talk.wav\r\n",
        segments="u1 r1 0.00 1.50\r\nu2  r1 2 -1\r\n\r\n",
        text="u2 dos  tres\r\nu1\tuno\r\n",
        utt2spk="u1 ana\r\nu2 ana\r\n",
    )
    make_kaldi(source / "data" / "dev", wav_scp="b audio/b.wav", text="b cuatro", utt2spk="b b")
    source = make_archive(source, tmp_path / "a.tar.gz") if is_archive else source
    columns = read_manifest(source).clips.select(["split", "text", "duration", "speaker"])
    assert [tuple(row.values()) for row in columns.to_pylist()] == [
        ("dev", "cuatro", 1, ""),
        ("train", "dos tres", 2, "ana"),
        ("train", "uno", 1.5, "ana"),
    ]


def test_a_command_in_wav_scp_is_never_run(tmp_path):
    write_clip(tmp_path / "c.wav")
    wav_scp = f"a touch {tmp_path / 'ran'} |\nc c.wav"
    manifest = read_manifest(make_kaldi(tmp_path, wav_scp=wav_scp, text="a uno\nb dos"))
    reasons = {"a": "audio needs processing", "b": "missing audio", "c.wav": "no transcript"}
    assert get_drop_reasons(manifest) == reasons
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="never run"):
        manifest.check_usable(["train"], max_bad_share=0.2)


def make_recording(name, duration_sec, **source):
    source = {"type": "file", "channels": [0], "source": f"{name}.wav"} | source
    return {"id": name, "sources": [source], "sampling_rate": 16000, "duration": duration_sec}


def make_supervision(recording_id, start_sec, duration_sec, text):
    times = {"start": start_sec, "duration": duration_sec, "channel": 0}
    return {"recording_id": recording_id, "text": text, "speaker": "ana", "language": "es"} | times


def write_manifest(path, records):
    return write_file(path, gzip.compress("\n".join(map(json.dumps, records)).encode()))


def test_lhotse_cuts_and_supervisions_give_the_same_clips(tmp_path):
    write_clip(tmp_path / "talk.wav", 4), write_clip(tmp_path / "word.wav", 1)
    talk, word = make_recording("talk", 4), make_recording("word", 1)
    whole = make_supervision("word", 0, 1, "tres")
    in_cut = [make_supervision("talk", 0, 1, "uno"), make_supervision("talk", 1.5, 1, "dos")]
    cuts = [
        {"id": "1", "start": 1, "duration": 3, "supervisions": in_cut, "recording": talk},
        {"id": "2", "start": 0, "duration": 1, "supervisions": [whole], "recording": word},
    ]
    corpus = read_source(write_manifest(tmp_path / "cuts_train.jsonl.gz", cuts))
    assert get_spans(corpus) == [(1, 2), (2.5, 3.5), (None, None)]
    assert corpus.rows["text"].to_pylist() == ["uno", "dos", "tres"]
    supervisions = [*(item | {"start": item["start"] + 1} for item in in_cut), whole]
    file = write_manifest(tmp_path / "supervisions_train.jsonl.gz", supervisions)
    with pytest.raises(UserError, match=r"recordings_train\.jsonl\.gz"):
        read_source(file)
    write_manifest(tmp_path / "recordings_train.jsonl.gz", [talk, word])
    assert read_source(file).rows == read_source(tmp_path).rows == corpus.rows


def test_a_lhotse_cut_that_is_not_a_plain_file_is_dropped(tmp_path):
    recordings = [
        make_recording("a", 1, type="command"),
        make_recording("b", 1, channels=[0, 1]),
        make_recording("c", 1) | {"transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]},
    ]
    supervisions = [make_supervision("a", 0, 1, "uno")]
    cuts = [{"start": 0, "supervisions": supervisions, "recording": item} for item in recordings]
    cuts += [{"id": "mixed", "tracks": []}, {"supervisions": 3, "recording": {}}]
    rows = read_source(write_manifest(tmp_path / "cuts.jsonl.gz", cuts)).rows
    assert rows["reason"].to_pylist() == ["audio needs processing"] * 4 + ["malformed row"]


@pytest.mark.parametrize("is_archive", [False, True])
def test_reads_a_transcript_beside_each_file(tmp_path, is_archive):
    source = tmp_path / "corpus"
    transcripts = {
        "train/ana/a.wav": ("train/ana/a.txt", "\ufeffHola,\r\nmundo\r\n"),
        "train/luis/b.flac": ("train/luis/B.TXT", "dos"),
        "test/c.mp3": ("test/c.mp3.txt", "tres"),
        "test/untranscribed.wav": ("test/README.txt", "notes"),
    }
    for audio, (name, text) in transcripts.items():
        write_clip(source / audio), write_file(source / name, text)
    source = make_archive(source, tmp_path / "a.tar.gz") if is_archive else source
    rows = read_source(source).rows.to_pydict()
    assert rows["text"] == ["tres", "", "Hola, mundo", "dos"]
    assert rows["split"] == ["test", "test", "train", "train"]
    assert get_drop_reasons(read_manifest(source)) == {"untranscribed.wav": "no transcript"}
    assert get_ignored_names(read_source(source)) == ["README.txt"]


def test_directories_of_speakers_are_not_splits_copies_or_languages(tmp_path):
    for name in ["Dev_Patel", "old", "ja", "Session (1)"]:
        (
            write_clip(tmp_path / "es" / name / "a.wav"),
            write_file(tmp_path / "es" / name / "a.txt", "a"),
        )
    rows = read_source(tmp_path / "es").rows.to_pydict()
    assert (rows["split"], rows["language"]) == ([""] * 4, ["es"] * 4)


def test_transcripts_that_start_with_times_are_refused(tmp_path):
    write_clip(tmp_path / "SA1.wav"), write_file(tmp_path / "SA1.TXT", "0 46797 She left.")
    with pytest.raises(UserError, match="start with times"):
        read_source(tmp_path)


def test_a_merged_cell_applies_to_each_of_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["path", "text", "speaker"], ["a", "x_x000D_\ny", "ana"], ["b", "z"], ["c", "z"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("C2:C3")
    workbook.save(tmp_path / "a.xlsx")
    rows = read_source(tmp_path / "a.xlsx").rows.to_pydict()
    assert (rows["speaker"], rows["text"][0]) == (["ana", "ana", ""], "x y")


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_reads_a_workbook_with_a_title_times_and_errors(tmp_path):
    write_clip(tmp_path / "a.wav", 4)
    rows = [
        ["My recordings"],
        [],
        [None, "File", "Start", "End", "Text"],
        [None, "a.wav", 0, datetime.time(0, 0, 1, 500_000), "Hola, mundo"],
        [],
        [None, "a.wav", datetime.timedelta(seconds=2), 3, 42],
        [None, "a.wav", 3, 3.5, "#NAME?"],
        [None, "a.wav", 3.5, 4, datetime.date(2026, 3, 4)],
    ]
    write_workbook(tmp_path / "metadata.xlsx", {"Notes": [["recorded in May"]], "Clips": rows})
    write_file(tmp_path / "~$metadata.xlsx", "the lock file")
    manifest = read_manifest(tmp_path)
    assert get_texts(manifest) == ["Hola, mundo", "42"]
    assert manifest.clips["duration"].to_pylist() == [1.5, 1]
    assert manifest.dropped["reason"].to_pylist() == ["invalid text"] * 2


def test_several_sheets_are_read_only_if_they_are_named_after_splits(tmp_path):
    rows = [["path", "text"], ["a.wav", "uno"]]
    file = write_workbook(tmp_path / "a.xlsx", {"Train": rows, "Test": rows})
    assert read_source(file).rows["split"].to_pylist() == ["train", "test"]
    with pytest.raises(UserError, match="several sheets of clips: May, June"):
        read_source(write_workbook(file, {"May": rows, "June": rows}))
