import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_asr.inference.segments import Segment
from ray_asr.inference.subtitles import format_subtitles
from ray_asr.text.cues import Cue, parse_cues, remove_annotations

YOUTUBE_VTT = """WEBVTT
Kind: captions
Language: en

00:00:00.160 --> 00:00:02.070 align:start position:0%
\x20
good<00:00:00.400><c> morning</c>

00:00:02.070 --> 00:00:02.080 align:start position:0%
good morning
\x20

00:00:02.080 --> 00:00:04.150 align:start position:0%
good morning
how<00:00:02.400><c> are</c><00:00:02.600><c> you</c>

00:00:04.150 --> 00:00:04.160 align:start position:0%
how are you
\x20

00:00:04.160 --> 00:00:06.000 align:start position:0%
how are you
fine
"""


def parse_text(content):
    return parse_cues([line.strip() for line in content.splitlines()])


def make_srt(*cues):
    return format_subtitles([Segment(*cue) for cue in cues], "srt")


def test_rolling_captions_give_each_line_once():
    expected = [
        Cue(0.16, 2.07, "good morning"),
        Cue(2.08, 4.15, "how are you"),
        Cue(4.16, 6, "fine"),
    ]
    assert parse_text(YOUTUBE_VTT) == expected


def test_a_repeated_word_is_not_a_rolling_line():
    cues = parse_text(make_srt((0, 1, "okay"), (1, 2, "okay"), (2, 3, "okay")))
    assert [cue.text for cue in cues] == ["okay"] * 3


def test_display_times_that_overlap_throughout_end_at_the_next_cue():
    cues = parse_text(make_srt(*((2 * i, 2 * i + 4, f"line {i}") for i in range(5))))
    assert [cue.end_sec for cue in cues] == [2, 4, 6, 8, 12]


def test_identifiers_notes_and_missing_blank_lines_are_not_text():
    content = """WEBVTT

    intro
    00:01.000 --> 00:02.000
    <v Ann>room 42</v>

    NOTE check this
    later

    second cue
    00:03.5 --> 00:04.000
    7
    3
    01:00:05,000 --> 01:00:06,000
    a &amp; b"""
    assert parse_text(content) == [Cue(1, 2, "room 42"), Cue(3.5, 4, "7"), Cue(3605, 3606, "a & b")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\\an8}<font color="red"><i>Hello</i></font>\\Nthere', "Hello there"),
        ("- Hi.\n- Bye.", "Hi. Bye."),
        ("JOHN: Come in.\nSpeaker 2: Thanks.", "Come in. Thanks."),
        (">> [noise] well <unk> yes (laughs)", "well yes"),
        ("OK: f**k, I *really* mean x<y and y>z", "OK: f**k, I *really* mean x<y and y>z"),
        ("Step 1: 下午3：30见", "Step 1: 下午3：30见"),
        ("♪ [music] ♪", ""),
        ("Note: at 10:30, 2 < 3 and -5 is cold", "Note: at 10:30, 2 < 3 and -5 is cold"),
        ("He left (as he always did) early", "He left (as he always did) early"),
    ],
)
def test_only_spoken_text_remains(text, expected):
    assert parse_text(f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n") == [Cue(1, 2, expected)]


def test_a_mistyped_timing_line_is_read_or_refused():
    content = "1\n00:00:01,000 --> 00:00:02,000\na\n\n2\n00:00:02:500 -> 00:00:03:000\nb\n"
    assert parse_text(content) == [Cue(1, 2, "a"), Cue(2.5, 3, "b")]
    with pytest.raises(ValueError, match="00:0x"):
        parse_text(content + "\n3\n00:00:0x --> 00:00:05,000\nc")


def test_a_name_that_recurs_before_a_colon_is_a_speaker_label():
    assert remove_annotations(["Ann: Yes.", "Ann: No."]) == ["Yes.", "No."]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.text("abñ語 ,1", min_size=1).map(lambda x: " ".join(f"a{x}".split())), max_size=5),
    st.sampled_from(["srt", "vtt"]),
)
def test_written_subtitles_are_read_back(texts, format):
    cues = [Cue(3 * index, 3 * index + 1.5, text) for index, text in enumerate(texts)]
    content = format_subtitles([Segment(c.start_sec, c.end_sec, c.text) for c in cues], format)
    assert parse_text(content) == cues
