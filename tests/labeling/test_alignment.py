from array import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_asr.audio.streaming import StreamedRecording
from ray_asr.inference.engine import DecodedRecording
from ray_asr.inference.segments import Segment, Word
from ray_asr.labeling.alignment import TranscriptAligner
from ray_asr.labeling.word_matching import match_words
from ray_asr.model.token_alignment import find_row_starts


def make_words(count, seed, alphabet="abcdefghijklmnopqrstuvwxyz"):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), rng.integers(2, 9))) for _ in range(count)]


def align_text(text, spoken, language="en"):
    """Word i is at 0.4 i seconds, with a pause of 1 s after every tenth."""
    starts = [0.4 * index + index // 10 for index in range(len(spoken))]
    words = [Word(f" {x}", start, start + 0.4, 1) for x, start in zip(spoken, starts, strict=True)]
    frames = array("i", sorted({round(start / 0.032) + i for start in starts for i in range(12)}))
    decoded = DecodedRecording(
        StreamedRecording(""), language, "", [Segment(0, 0, "", words)], frames
    )
    return list(TranscriptAligner(text, decoded).find_segments())


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(2, 8), st.integers(10, 17))
def test_missing_and_extra_passages_are_left_out(seed, missing_index, extra_index):
    spoken, extra = make_words(200, seed), make_words(30, seed + 100)
    written = [f"{word}{index}" for index, word in enumerate(spoken)]
    recognized = ["x" if index % 7 == 3 else word for index, word in enumerate(written)]
    kept = written[: 10 * missing_index] + written[10 * missing_index + 20 :]
    text = " ".join([*kept[: 10 * extra_index], *extra, *kept[10 * extra_index :]])
    segments = align_text(text, recognized)
    placed = [word for segment in segments for word in segment.text.split()]
    assert set(placed) <= set(kept) and len(placed) >= 0.95 * len(kept)
    for segment in segments:
        indices = [written.index(word) for word in segment.text.split()]
        assert indices == list(range(indices[0], indices[-1] + 1))
        assert segment.start_sec == pytest.approx(0.4 * indices[0] + indices[0] // 10)


def test_a_header_and_a_footer_are_left_out():
    spoken = make_words(10, 0)
    (segment,) = align_text(" ".join(["Interview, 2021", *spoken, "End of recording"]), spoken)
    assert segment.text.split() == spoken


def test_the_transcript_of_another_recording_is_not_placed():
    assert align_text(" ".join(make_words(200, 0)), make_words(200, 1)) == []


def test_a_script_without_spaces_keeps_its_text():
    spoken = [word[:2] for word in make_words(30, 0, "日本語音声認識今天気学校先生時間")]
    text = "。".join("".join(spoken[start : start + 10]) for start in (0, 10, 20)) + "。"
    assert [segment.text + "|" for segment in align_text(text, spoken, "ja")] == [
        f"{sentence}。|" for sentence in text.split("。")[:-1]
    ]


def test_a_chapter_is_found_in_a_book():
    book = make_words(6000, 0)
    assert match_words(book[4500:5700], book) == [(i, 4500 + i) for i in range(1200)]


def test_time_warping_follows_the_cheapest_cells():
    costs = np.ones((3, 9))
    costs[0, :2] = costs[1, 2:7] = costs[2, 7:] = -1
    assert find_row_starts(costs).tolist() == [0, 2, 7]
