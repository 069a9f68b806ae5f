import csv
import io
import json
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.data.readers.cells import parse_rows
from ray_asr.data.readers.columns import ColumnQuery
from ray_asr.data.readers.tables import read_tables
from tests.support.corpora import get_drop_reasons, get_texts, read_manifest, write_clip, write_file

CLEAN = 'file_name,text\nwavs/a.wav,"Sí, ""claro""."\nwavs/b.wav,NA\n'
TABLE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": 'sep=;\nfile_name;text\nwavs/a.wav;"Sí, ""claro""."\nwavs/b.wav;NA',
    "tabs": 'path\tsentence\nwavs/a.wav\tSí, "claro".\nwavs/b.wav\tNA\n',
    "case and spaces": CLEAN.replace("file_name,text", " File Name , TRANSCRIPTION "),
    "space after commas": CLEAN.replace(".wav,", ".wav, "),
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "short rows": CLEAN.replace("text", "text,notes"),
    "title": "My recordings, 2026\n\n" + CLEAN,
    "line break in a cell": CLEAN.replace("Sí, ", "Sí,\n"),
    "tab in a cell": 'path\ttext\nwavs/a.wav\t"Sí,\t""claro""."\nwavs/b.wav\tNA\n',
    "control characters": CLEAN.replace("NA", "\x1b[32mNA\x1b[0m\0"),
    "decomposed accents": CLEAN.replace("í", "i\u0301"),
    "Windows paths": CLEAN.replace("wavs/", ".\\wavs\\"),
    "paths of another machine": CLEAN.replace("wavs/", "C:\\Users\\Ana\\corpus\\wavs\\"),
    "bare names": CLEAN.replace("wavs/", "").replace(".wav", ""),
}


@pytest.mark.parametrize("content", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_each_table_variant_parses_like_the_clean_table(tmp_path, content):
    paths = [str(write_clip(tmp_path / "wavs" / name)) for name in ["a.wav", "b.wav"]]
    write_file(tmp_path / "metadata.csv", content)
    manifest = read_manifest(tmp_path)
    assert manifest.clips["path"].to_pylist() == paths
    assert get_texts(manifest) == ['Sí, "claro".', "NA"]
    assert not get_drop_reasons(manifest)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "needs a header"),
        ("a.csv", "fichero,frase\na.wav,hola\n", "It has: fichero, frase"),
        ("a.csv", 'path,text\na.wav,sí\nb.wav,"Hola\nc.wav,no\n', "line 3: .* unclosed quote"),
        ("a.csv", 'path,text\na.wav,"Hola\nb.wav,adiós"\n', "line 2: .* unclosed quote"),
        ("a.jsonl", '{"path": "a.wav", "words": "hola"}', "It has: path, words"),
        ("a.jsonl", "path,text", "one JSON object per line"),
        ("a.json", '[{"path": ', "not valid JSON"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_manifest(write_file(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "path,text\na.wav,bien\nb.wav,Hola, mundo\n"),
        ("a.jsonl", '{"path": "a.wav", "text": "bien"}\n{"path": "b.wav", "te'),
    ],
)
def test_a_malformed_row_is_dropped_and_counted(tmp_path, name, content):
    write_clip(tmp_path / "a.wav")
    manifest = read_manifest(write_file(tmp_path / name, content))
    assert get_texts(manifest) == ["bien"]
    assert manifest.dropped["reason"].to_pylist() == ["malformed row"]


def read_text_cells(path):
    return read_tables(StoragePath.parse(path), ColumnQuery())[0].cells["text"].to_pylist()


def read_sentences(path, content):
    return read_text_cells(write_file(path, content))


def test_an_unquoted_table_keeps_stray_quotes_and_null_like_words(tmp_path):
    sentences = ['"Hola', "NA", "None", ""]
    rows = [f"s\t{write_clip(tmp_path / f'{n}.mp3').name}\t{s}\t" for n, s in enumerate(sentences)]
    header = "client_id\tpath\tsentence\taccents"
    manifest = read_manifest(write_file(tmp_path / "a.tsv", "\n".join([header, *rows])))
    assert get_texts(manifest) == sentences[:3]
    assert get_drop_reasons(manifest) == {"3.mp3": "empty text"}


@pytest.mark.parametrize(
    ("column", "cell", "sentence"),
    [
        ("accent", '"Dijo ""sí""."', 'Dijo "sí".'),
        ("accent", '"Hola."', "Hola."),
        ("accents", '"Hola."', '"Hola."'),
        ("accents", '"Dijo ""sí""."', 'Dijo "sí".'),  # saved again by a spreadsheet
    ],
)
def test_quotes_are_parsed_correctly_in_each_common_voice_dialect(tmp_path, column, cell, sentence):
    content = f"client_id\tpath\tsentence\t{column}\ns\ta.mp3\t{cell}\t\n"
    assert read_sentences(tmp_path / "a.tsv", content) == [sentence]


SENTENCES = st.lists(st.text("ab ñ\"',;|\\#語\u2028", max_size=8).map(str.strip), max_size=6)


@given(SENTENCES, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_csv_writer_output_round_trips(tmp_path_factory, sentences, delimiter, quoting):
    content = io.StringIO()
    rows = [["audio", "text"], *([f"{n}.wav", text] for n, text in enumerate(sentences))]
    csv.writer(content, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read_sentences(tmp_path_factory.getbasetemp() / "a.csv", content.getvalue()) == sentences


@given(SENTENCES)
def test_an_unquoted_table_round_trips(tmp_path_factory, sentences):
    sentences = [*sentences, 'Dijo "sí".']
    rows = "".join(f"s\t{n}.mp3\t{text}\t\n" for n, text in enumerate(sentences))
    content = f"client_id\tpath\tsentence\taccents\n{rows}"
    assert read_sentences(tmp_path_factory.getbasetemp() / "a.tsv", content) == sentences


@given(st.lists(st.text(max_size=8), min_size=1, max_size=4), st.booleans())
def test_json_lines_and_a_json_list_round_trip(tmp_path_factory, sentences, as_list):
    records = [{"audio": {"path": "a.wav"}, "Text": text} for text in sentences]
    content = json.dumps(records, indent=1) if as_list else "\n".join(map(json.dumps, records))
    assert read_sentences(tmp_path_factory.getbasetemp() / "a.json", content) == sentences


@given(st.lists(st.text("a é\u0301\u0306и\u212b\xa0\u2003語\uf900\u1100\u1161", max_size=6)))
def test_text_is_in_nfc_with_single_spaces(sentences):
    cells = pa.chunked_array([sentences], pa.string())
    expected = [unicodedata.normalize("NFC", " ".join(text.split())) for text in sentences]
    assert parse_rows({"path": cells, "text": cells})["text"].to_pylist() == expected


FRAGMENTS = [
    "a.wav",
    "b",
    ",",
    "\t",
    ";",
    '"',
    "\n",
    "\r",
    "\0",
    "/",
    "\\",
    "1",
    "-",
    "é",
    "#t=",
    ".",
]


@given(st.sampled_from(",\t"), st.lists(st.sampled_from(FRAGMENTS), max_size=25))
def test_an_arbitrary_table_body_yields_rows_or_a_user_error(
    tmp_path_factory, delimiter, fragments
):
    directory = tmp_path_factory.getbasetemp() / "any-body"
    write_clip(directory / "a.wav")
    header = delimiter.join(["path", "text", "duration", "offset"])
    path = write_file(directory / "metadata.csv", f"{header}\n{''.join(fragments)}")
    try:
        manifest = read_manifest(path)
    except UserError as error:
        assert "metadata.csv" in str(error)
    else:
        assert len(manifest.clips) + len(manifest.dropped) > 0


@pytest.mark.parametrize(
    ("name", "rows", "is_quoted"),
    [
        ("release-2-tr", 400, True),
        ("release-7-es", 15338, True),
        ("release-11-vi", 4543, False),
        ("release-13-en", 1500, False),
        ("release-20-en", 250, False),
    ],
)
def test_released_tables_parse_like_the_csv_module(speech, name, rows, is_quoted):
    path = speech / "tables" / f"{name}.tsv"
    with path.open(encoding="utf-8", newline="") as file:
        quoting = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
        expected = [
            row["sentence"] for row in csv.DictReader(file, delimiter="\t", quoting=quoting)
        ]
    assert len(expected) == rows
    assert read_text_cells(path) == expected
