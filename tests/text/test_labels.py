import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.text.labels import IGNORE_INDEX, TokenSegment, add_repetition, make_label

START, SPANISH, TRANSCRIBE, NO_TIMESTAMPS, END = 50258, 50262, 50359, 50363, 50257


def test_label_has_the_prefix_and_targets_language_text_and_end(vocabulary):
    text = vocabulary.encode(["Buenos días."])[0]
    label = make_label(vocabulary, "es", "transcribe", [TokenSegment(text)])
    assert label.inputs == [START, SPANISH, TRANSCRIBE, NO_TIMESTAMPS, *text]
    assert label.targets == [SPANISH, IGNORE_INDEX, IGNORE_INDEX, *text, END]


def test_timestamps_enclose_segments_and_mark_truncated_speech(vocabulary):
    segments = [TokenSegment([7], 1.4, 2.0), TokenSegment([8, 9], 3.0, 28.0)]
    label = make_label(vocabulary, "es", "transcribe", segments, True, truncated_start_sec=29.0)
    base = NO_TIMESTAMPS + 1  # <|0.00|>
    body = [base + 50, 7, base + 100, base + 150, 8, 9, base + 1400, base + 1450]
    assert label.inputs == [START, SPANISH, TRANSCRIBE, *body]
    assert label.targets[-len(body) - 1 :] == [*body, END]


def test_text_that_looks_like_a_special_token_stays_text(vocabulary):
    tokens = vocabulary.encode(["a <|endoftext|> <|1.00|>"])[0]
    assert max(tokens) < END
    assert vocabulary.decode(tokens) == "a <|endoftext|> <|1.00|>"


def test_label_never_starts_with_the_suppressed_space_token(vocabulary):
    tokens = vocabulary.encode(["弟子"])[0]
    assert tokens[0] == vocabulary.space_token
    label = make_label(vocabulary, "ja", "transcribe", [TokenSegment(tokens)])
    assert label.inputs[4:] == tokens[1:]


@given(length=st.integers(1, 443), seed=st.integers(0, 1000))
def test_repetition_is_in_the_inputs_but_never_a_target(vocabulary, length, seed):
    base_label = make_label(
        vocabulary, "es", "transcribe", [TokenSegment(range(1000, 1000 + length))]
    )
    label = add_repetition(base_label, vocabulary, np.random.default_rng(seed))
    next_token = dict(zip(base_label.inputs, base_label.targets, strict=True))
    assert len(label.inputs) == len(label.targets) <= 448
    assert len(label.inputs) > len(base_label.inputs) or length > 400
    for token, target in zip(label.inputs, label.targets, strict=True):
        assert target in (IGNORE_INDEX, next_token[token], END)
