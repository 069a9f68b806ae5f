"""Which columns of a table are used, and which cells are rejected."""

import json

import pytest

from ray_asr.common.errors import UserError
from tests.support.corpora import get_drop_reasons, read_manifest, read_source, write_file


def read_rows(directory, content, name="metadata.csv", **settings):
    return read_source(write_file(directory / name, content), **settings).rows.to_pydict()


@pytest.mark.parametrize(
    "content",
    [
        "file_name,text,speaker,Sentence #\na.wav,Hola,ana,1",
        "file_name,text,transcript\na.wav,Hola, Hola ",
        "file_name,sentence,text\na.wav,,Hola",
        "file_name,transcription,raw_transcription\na.wav,hola,Hola",
        "file_name,normalized_text,text\na.wav,hola,Hola",
        "file_name,path,text\na.wav,wavs/a.wav,Hola",
        "file_name,wav,text\n17,a.wav,Hola",
    ],
)
def test_an_unambiguous_column_is_taken(tmp_path, content):
    rows = read_rows(tmp_path, content)
    assert (rows["path"], rows["text"]) == ([str(tmp_path / "a.wav")], ["Hola"])


def test_two_text_columns_that_differ_need_the_flag(tmp_path):
    content = "path,text,transcript\na.wav,Hola,Hola\nb.wav,1,Adiós"
    with pytest.raises(UserError, match=r"transcript and text, as in 'Adiós' and '1'.*--text-col"):
        read_rows(tmp_path, content)
    assert read_rows(tmp_path, content, text_column="Transcript")["text"] == ["Hola", "Adiós"]
    with pytest.raises(UserError, match="Rename one"):
        read_rows(tmp_path, content.replace("transcript", "text"))


def test_two_audio_columns_that_differ_need_the_flag(tmp_path):
    content = "audio,file,text\nnoisy_a.wav,a.wav,Hola"
    with pytest.raises(UserError, match=r"audio and file.*--audio-column"):
        read_rows(tmp_path, content)
    assert read_rows(tmp_path, content, audio_column="file")["path"] == [str(tmp_path / "a.wav")]


def test_a_flag_that_names_no_column_is_refused(tmp_path):
    file = write_file(tmp_path / "a.csv", "path,text,fixed\na.wav,Hla,Hola")
    with pytest.raises(UserError, match=r"has the column fixd\. Correct --text-column"):
        read_manifest(file, text_column="fixd")


def test_the_flags_name_unusual_columns(tmp_path):
    content = "fichero;frase;spk_id\na.wav;Hola;ana"
    with pytest.raises(UserError, match="--audio-column and --text-column"):
        read_rows(tmp_path, content)
    rows = read_rows(tmp_path, content, audio_column="fichero", text_column="frase")
    assert (rows["text"], rows["speaker"]) == (["Hola"], ["ana"])


@pytest.mark.parametrize(
    "content",
    [
        "file_name,text,\na.wav,Yes,\n\nb.wav,Well, I think so,\nc.wav,No,",
        'file_name,text,speaker\na.wav,"Ye\ns",ana\nb.wav,Well, I think so,\nc.wav,No,ana',
        "file_name\ttext\na.wav\tYes\n\nb.wav\tWell\tI think so\nc.wav\tNo",
    ],
)
def test_a_shifted_row_is_malformed_and_its_line_is_named(tmp_path, capsys, content):
    assert read_rows(tmp_path, content)["reason"] == [None, "malformed row", None]
    assert "metadata.csv has a malformed row at line 4." in capsys.readouterr().err


TEXT_REASONS = [
    *((text, "invalid text") for text in [["Hola"], float("nan"), {"es": "Hola"}, True]),
    *(
        (text, "invalid text")
        for text in ["#NAME?", "#¿NOMBRE?", "#N/A", "Err:502", "nan", "['Hola']"]
    ),
    *((text, "misencoded text") for text in ["Â¿cÃ³mo", "itâ€™s", "Ð´Ð°", "c√≥mo", "c\ufffdmo"]),
    *(
        (text, None)
        for text in [42, "null", "#1 hit!", "NÃO", "„Fuß“", "Úžas", "CAFÉ…", "[noise] a"]
    ),
]


def test_a_cell_that_is_not_a_transcript_is_dropped_with_the_reason(tmp_path):
    lines = [json.dumps({"path": "a.wav", "text": text}) for text, _ in TEXT_REASONS]
    reasons = read_rows(tmp_path, "\n".join(lines), "metadata.jsonl")["reason"]
    assert reasons == [reason for _, reason in TEXT_REASONS]


def test_misencoded_text_counts_as_an_error_of_the_corpus(tmp_path):
    manifest = read_manifest(write_file(tmp_path / "a.csv", "path,text\na.wav,cÃ³mo"))
    assert get_drop_reasons(manifest) == {"a.wav": "misencoded text"}
    with pytest.raises(UserError, match=r"1 misencoded text.*UTF-8"):
        manifest.check_usable(["train"], max_bad_share=0.2)
