"""Input past a limit is refused, and arbitrary input never raises another error."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.common.errors import UserError
from tests.support.corpora import read_source, write_clip, write_file

LONG_CELL = "a" * 1_000_001


@pytest.mark.parametrize(
    ("name", "make_content", "message"),
    [
        ("a.csv", lambda: "path,text\na.wav," + "a" * 16_000_001, "line .* limit of 16 MB"),
        ("a.csv.gz", lambda: gzip.compress(b"a" * 16_000_001, 1), "line .* limit of 16 MB"),
        ("a.csv", lambda: f"path,text\na.wav,{LONG_CELL}", "line 2 has a cell .* limit of 1 MB"),
        ("a.tsv", lambda: f"path\ttext\na.wav\t{LONG_CELL}", "cell .* limit of 1 MB"),
        ("a.jsonl", lambda: json.dumps({"path": "a", "text": LONG_CELL}), "cell .* limit of 1 MB"),
        ("a.jsonl", lambda: '{"a": ' * 5000, "limit of 100 levels"),
        ("a.json", lambda: "[" * 5000, "limit of 100 levels"),
    ],
)
def test_input_past_a_limit_is_refused_with_the_limit(tmp_path, name, make_content, message):
    with pytest.raises(UserError, match=message):
        read_source(write_file(tmp_path / name, make_content()))


def test_brackets_inside_a_text_are_not_nesting(tmp_path):
    file = write_file(tmp_path / "a.jsonl", json.dumps({"path": "a.wav", "text": 'a\\"[' * 200}))
    assert read_source(file).rows["reason"].to_pylist() == [None]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "a.txt", "wav.scp"])
def test_utf_16_without_a_byte_order_mark_is_named_as_the_cause(tmp_path, name, encoding):
    write_clip(tmp_path / "a.wav"), write_file(tmp_path / "text", "a uno")
    write_file(tmp_path / name, "path,text\na.wav,привет".encode(encoding))
    with pytest.raises(UserError, match="not UTF-8 text; it appears to be UTF-16"):
        read_source(tmp_path)


FRAGMENTS = ["a.wav", "a", " ", "|", ",", "\t", '"', "\n", "\r", "/", "..", "1", "-1", "0:01", "é"]
FRAGMENTS += ["\0", "#t=", "1e400", "9" * 400, "C:\\", "://", "train"]
BODIES = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)
KEYS = ["path", "text", "start", "end", "offset", "duration", "split", "supervisions", "recording"]
KEYS += ["sources", "source", "channels", "type", "id", "recording_id"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(FRAGMENTS),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(KEYS), values),
    max_leaves=6,
)


def assert_reads_or_refuses(directory, files):
    write_clip(directory / "a.wav")
    for name, content in files.items():
        write_file(directory / name, content)
    with suppress(UserError):
        rows = read_source(directory).rows
        for row in rows.filter(rows["reason"].is_null()).to_pylist():
            assert row["recording_id"]
            assert row["end_sec"] is None or 0 <= row["start_sec"] < row["end_sec"]


@given(st.sampled_from(["", "path,start,end,text,split\n", "path|offset|text\n"]), BODIES)
def test_an_arbitrary_delimited_table(tmp_path_factory, header, body):
    directory = tmp_path_factory.getbasetemp() / "any-delimited"
    assert_reads_or_refuses(directory, {"metadata.csv": header + body})


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), JSON_VALUES, max_size=5), max_size=3))
def test_arbitrary_json_lines(tmp_path_factory, records):
    lines = [json.dumps({"path": "a.wav", "text": "a"} | record) for record in records]
    directory = tmp_path_factory.getbasetemp() / "any-json"
    assert_reads_or_refuses(directory, {"metadata.jsonl": "\n".join(lines)})


@given(BODIES, BODIES, BODIES)
def test_an_arbitrary_kaldi_directory(tmp_path_factory, wav_scp, text, segments):
    files = {"wav.scp": f"a {wav_scp}", "text": f"a {text}", "segments": segments}
    assert_reads_or_refuses(tmp_path_factory.getbasetemp() / "any-kaldi", files)
