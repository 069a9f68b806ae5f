import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_asr.text.suppression import find_used_tokens


@pytest.fixture(scope="module")
def suppressed(whisper_tiny):
    return json.loads((whisper_tiny / "generation_config.json").read_text())["suppress_tokens"]


@given(st.lists(st.text("añ \"'()-:[\\^♪♭「", max_size=6), max_size=4))
def test_the_prefilter_finds_what_tokenizing_every_text_finds(vocabulary, suppressed, texts):
    expected = set(suppressed) & {token for ids in vocabulary.encode(texts) for token in ids}
    column = pa.chunked_array([texts], pa.string())
    assert find_used_tokens(vocabulary, column, suppressed) == expected


def test_a_late_row_counts_and_a_special_token_never_does(vocabulary, suppressed):
    texts = pa.chunked_array([["- sí"] * 15_000, ["<|startofprev|>"]])
    used = find_used_tokens(vocabulary, texts, suppressed)
    assert {vocabulary.decode([token]) for token in used} == {"-", "<", "|", ">"}
