import pytest

from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.sweep import SweepSettings


def make_alias_chain(template, count):
    lines = [f"a{i + 1}: &a{i + 1} {template.replace('@', f'*a{i}')}" for i in range(count)]
    return "\n".join(["a0: &a0 {x: y}", *lines])


INVALID_FILES = {
    "line 2: seed is already set on line 1": "seed: 1\nseed: 2",
    "seed is already set": "search:\n  seed: {grid: [1]}\n  'seed': {grid: [2]}",
    "two names of one setting": "language: es\nwhisper_language: en",
    "limit of 1 MB": "#" * 1_000_001,
    "nesting exceeds the limit of 32": "data: " + "[" * 5000 + "]" * 5000,
    "line 1: its nesting": "data: &a [*a]",
    "line 3.: its nesting": make_alias_chain("[@]", 40),
    "limit of 50,000 values": make_alias_chain("[@, @, @, @, @, @, @, @, @]", 10),
    "exceeds the limit of 50,000": make_alias_chain("{<<: [@, @, @, @, @, @, @, @, @]}", 10),
    "expanded, it exceeds the limit of 1 MB": f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]",
    "limit of 10,000 trials": "samples: 5001\nsearch: {seed: {grid: [1, 2]}}",
    "--variants can.t be .* its nesting": f"variants: '{'[' * 5000}'",
    "--seed can't be 'x'": "seed: !!int x",
    "--search can.t be .* seed is already set": """search: '{"seed": 1, "seed": 2}'""",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_an_invalid_file_is_refused_with_its_cause(tmp_path, message):
    (file := tmp_path / "sweep.yaml").write_text(INVALID_FILES[message])
    with pytest.raises(UserError, match=message):
        SweepSettings(config=file)


def test_a_file_is_read_from_s3(s3_bucket):
    StoragePath.parse(uri := f"{s3_bucket}/sweep.yaml").write("search: {seed: {grid: [1]}}")
    assert SweepSettings(config=uri).space == {"seed": ("grid", [1])}


def test_aliases_and_overrides_of_merged_keys_are_accepted(tmp_path):
    content = "variants:\n  a: &a {seed: 1, lora_rank: 2}\n  b: {<<: *a, seed: 3}\nlanguage: es"
    (file := tmp_path / "sweep.yaml").write_text(content)
    settings = SweepSettings(config=file, whisper_language="en")
    assert settings.expand_variant({"variant": "b"}) == {"seed": 3, "lora_rank": 2}
    assert settings.language == "en"
