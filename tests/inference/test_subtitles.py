import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.inference.segments import Segment, Word
from ray_asr.inference.subtitles import format_subtitles, make_cues

SEGMENTS = [Segment(0, 1.5, "Hola."), Segment(3599.9996, 3661.25, "¿Qué tal?")]
MARKUP = [Segment(0, 1, "a <i>b</i> & c\n\n00:01 --> 00:02 {\\an8}")]


def test_srt_numbers_its_cues_and_carries_rounding_into_the_hours():
    assert format_subtitles(SEGMENTS, "srt") == (
        "1\n00:00:00,000 --> 00:00:01,500\nHola.\n\n2\n01:00:00,000 --> 01:01:01,250\n¿Qué tal?\n\n"
    )


def test_vtt_has_its_header_even_without_segments():
    assert format_subtitles([], "vtt") == "WEBVTT\n\n"
    expected = "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHola.\n\n"
    assert format_subtitles(SEGMENTS[:1], "vtt") == expected


def test_text_can_neither_start_a_cue_nor_be_read_as_markup():
    srt, vtt = format_subtitles(MARKUP, "srt"), format_subtitles(MARKUP, "vtt")
    for cues in (srt, vtt.removeprefix("WEBVTT\n\n")):
        assert (cues.count("-->"), cues.count("\n\n")) == (1, 1)
        assert "<i>" not in cues
    assert "a &lt;i&gt;b&lt;/i&gt; &amp; c" in vtt
    assert "{\\" not in srt
    assert "a <i>b</i> & c" in srt.replace("\u2060", "")


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize("text", ["{laughs} no", r"C:\new\home\N\N2", r"{\p1}a", "\\a\\", "42"])
def test_braces_and_backslashes_are_not_interpreted_as_substation_tags(text, format):
    subtitles = format_subtitles([Segment(0, 1, text)], format)
    assert subtitles.replace("\u2060", "").endswith(f"000\n{text}\n\n")


@given(
    st.lists(
        st.tuples(st.integers(1, 15), st.floats(0, 3), st.floats(0, 1)), min_size=1, max_size=60
    )
)
def test_cues_are_readable_and_keep_every_word(shapes):
    words, time_sec = [], 0
    for length, pause_sec, duration_sec in shapes:
        time_sec += pause_sec + duration_sec
        words.append(Word(" " + "a" * length, max(time_sec - duration_sec, 0), time_sec, 1))
    text = "".join(word.word for word in words)
    cues = make_cues([Segment(0, time_sec, text, words)])
    assert " ".join(cue.text for cue in cues).split() == text.split()
    for cue in cues:
        lines = cue.text.splitlines()
        assert len(lines) <= 2 and max(map(len, lines)) <= 42 and cue.end_sec - cue.start_sec < 7.01
