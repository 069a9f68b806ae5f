"""Every flag of every command, as a shell passes it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import pytest

from ray_asr.cli import get_flags, main
from ray_asr.commands.registry import COMMANDS, Command

EXECUTABLE = Path(sys.executable).with_name("ray-asr")
REQUIRED_ARGUMENTS = {
    "compare": "run",
    "sweep": """--search '{"seed": {"grid": [1]}}'""",
    "evaluate": "MODEL",
    "transcribe": "MODEL FILE --output-dir out",
    "align": "MODEL --data in --output-dir out",
    "label": "MODEL --data in --output-dir out",
    "audit": "MODEL --output-dir out",
    "export": "MODEL --format hf-fp32 --output-dir out",
    "quantize": "MODEL --output-dir out",
    "status": "RUN",
    "report": "RUN",
}
# The shell text and the parsed value, for settings whose type alone does not determine a valid one.
EXAMPLES = {
    "profile_steps": ("10-12", "10-12"),
    "search": ('{"seed": {"grid": [3]}}', {"seed": {"grid": [3]}}),
    "spike_z_rollback": ("9", 9),
    "variants": ('{"lora": {"lora_rank": 2}}', {"lora": {"lora_rank": 2}}),
    "batch_seconds": ("7.5", 7.5),
    "val_data": ("calls=a b%", ["calls=a b%"]),
}


def make_example(name, annotation):
    """A valid value of a setting: its shell text and its parsed value."""
    if name in EXAMPLES:
        return EXAMPLES[name]
    if get_origin(annotation) is Literal:
        return get_args(annotation)[-1], get_args(annotation)[-1]
    if get_origin(annotation) is list:
        text, value = make_example(name, get_args(annotation)[0])
        return text, [value]
    if get_args(annotation):
        return make_example(name, get_args(annotation)[0])
    return {int: ("7", 7), float: ("0.375", 0.375), str: ("a b%", "a b%")}[annotation]


def get_option_fields(command):
    schema = COMMANDS[command].schema
    return {n: f for n, f in schema.model_fields.items() if n not in schema.get_positional_names()}


@pytest.fixture
def parse_line(monkeypatch):
    """Returns the settings that a command line would run with."""
    received = []
    recorder = SimpleNamespace(run_command=received.append, print_result=lambda *_: None)
    monkeypatch.setattr(Command, "module", recorder)

    def parse(command, *arguments):
        required = shlex.split(REQUIRED_ARGUMENTS.get(command, ""))
        if arguments[0] in required[-2:]:  # a single-valued flag can't be repeated
            del required[-2:]
        if arguments[0] == "--data" and "--data" in required:
            del required[1:3]
        assert main([command, *required, *arguments]) == 0
        return received.pop()

    return parse


@pytest.mark.parametrize("command", COMMANDS)
def test_help_renders_in_a_shell_and_lists_every_flag(command):
    output = subprocess.check_output(f"{shlex.quote(str(EXECUTABLE))} {command} --help", shell=True)
    fields = get_option_fields(command)
    expected = {flag for name, field in fields.items() for flag in get_flags(name, field)}
    option_lines = re.findall(r"^  (-\S.*?)(?:  |$)", output.decode(), re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", " ".join(option_lines))) == expected | {"--help"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_sets_its_field(command, parse_line, tmp_path):
    fields = get_option_fields(command)
    (tmp_path / "empty.yaml").touch()
    del fields["config"]
    assert parse_line(command, "--config", str(tmp_path / "empty.yaml")).config.endswith(".yaml")
    if command == "sweep":
        del fields["dry_run"]
        assert main(["sweep", *shlex.split(REQUIRED_ARGUMENTS["sweep"]), "--dry-run"]) == 2
    for name, field in fields.items():
        for flag in get_flags(name, field):
            if field.annotation is bool:
                arguments, expected = [flag], not field.default
            else:
                text, expected = make_example(name, field.annotation)
                arguments = [flag, text]
            if (command, name) == ("export", "format"):
                expected = ["hf-fp32", *expected]
            assert getattr(parse_line(command, *arguments), name) == expected, flag
