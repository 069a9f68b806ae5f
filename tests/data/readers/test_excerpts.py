import json

import pytest

from ray_asr.common.errors import UserError
from tests.support.corpora import get_spans, read_source, write_clip, write_file


def read_spans(directory, content):
    return get_spans(read_source(write_file(directory / "metadata.csv", content)))


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start;end", "0;4.248", "61.5;63"),
        ("Start Time;End Time", "0,0;4,248", "61,5;63,0"),
        ("start;end", "00:00:00,000;00:00:04,248", "00:01:01,500;00:01:03,000"),
        ("begin;stop", "0:00;0:04.248", "1:01.5;1:03"),
        ("start_ms;end_ms", "0;4248", "61500;63000"),
        ("onset;offset;duration", "0;4.248;4.248", "61.5;63;1.5"),
        ("start;duration", "0;4.248", "61.5;1.5"),
        ("offset;duration", ";00:00:04.248", "00:01:01.5;1.5"),
        ("start;end;duration", "0;4.248;70", "61.5;63;70"),
    ],
)
def test_each_notation_gives_the_same_excerpts(tmp_path, header, first, second):
    content = f"file;{header};text\ntalk.wav;{first};a\ntalk.wav;{second};b"
    assert read_spans(tmp_path, content) == [(0, 4.248), (61.5, 63)]
    assert read_source(tmp_path).rows["duration"].to_pylist() == [4.248, 1.5]


def test_a_nemo_row_without_an_offset_starts_at_zero(tmp_path):
    rows = [{"duration": 2}, {"offset": 2, "duration": 1}]
    lines = [json.dumps({"audio_filepath": "a.wav", "text": "a"} | row) for row in rows]
    corpus = read_source(write_file(tmp_path / "manifest.json", "\n".join(lines)))
    assert get_spans(corpus) == [(0, 2), (2, 3)]


@pytest.mark.parametrize("times", ["1m5s,70", "-1,3", "5,5", "6,2", "1,", ",", "0:75,80"])
def test_a_row_with_invalid_or_unbounded_times_is_malformed(tmp_path, times):
    content = f"file,start,end,text\na.wav,{times},a\na.wav,80,,b\nb.wav,,,c"
    rows = read_source(write_file(tmp_path / "metadata.csv", content)).rows
    assert rows["reason"].to_pylist() == ["malformed row", None, None]


def test_only_the_first_excerpt_may_omit_its_start(tmp_path):
    content = "file,start,end,text\na.wav,,2,a\na.wav,2,4,b\na.wav,,6,c"
    rows = read_source(write_file(tmp_path / "metadata.csv", content)).rows
    assert rows["reason"].to_pylist() == [None, None, "malformed row"]


def test_times_in_an_unnamed_unit_are_refused(tmp_path):
    with pytest.raises(UserError, match="start_ms and end_ms"):
        read_spans(tmp_path, "file,start,end,text\na.wav,0,4248,a\na.wav,4248,9000,b")


def test_files_that_are_already_cut_to_their_times_are_read_whole(tmp_path):
    content = "file,start,end,text\na.wav,0.5,2.5,a\nb.wav,2.5,3.5,b"
    write_clip(tmp_path / "a.wav", 2), write_clip(tmp_path / "b.wav", 1)
    assert read_spans(tmp_path, content) == [(None, None)] * 2
    assert read_spans(tmp_path, f"{content}\nb.wav,2.5,3.5,b") == [(None, None)] * 3
    assert read_spans(tmp_path, "file,start,end,text\na.wav,9250,10750,a") == [(None, None)]
    dates = "file,start,end,text\na.wav,2026-03-04 10:00,2026-03-04 10:01,a"
    assert read_spans(tmp_path, dates) == [(None, None)]
    write_clip(tmp_path / "a.wav", 4), write_clip(tmp_path / "b.wav", 4)
    assert read_spans(tmp_path, content) == [(0.5, 2.5), (2.5, 3.5)]
