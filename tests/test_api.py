"""The Python functions: their signatures, help, static types and error messages."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from annotationlib import Format, get_annotations
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

import ray_asr
from ray_asr.commands.registry import COMMANDS, Command
from ray_asr.common.errors import StoppedError
from ray_asr.config.base import get_keywords

ROOT = Path(__file__).parents[1]
# With --warn-unused-ignores, mypy passes only if it rejects exactly the marked lines.
TYPED_CALLS = """
from pathlib import Path
from typing import assert_type

import ray_asr
from ray_asr.runs.summary import RunSummary
from ray_asr.training.dry_run import DryRunEstimate

paths: list[Path] = [Path("a.mp3")]
assert_type(ray_asr.train(data="corpus", output_dir=Path("run"), max_hours=2), RunSummary)
assert_type(ray_asr.train(data=paths, whisper_language="es", dry_run=True), DryRunEstimate)
assert_type(ray_asr.train(augment="speed", dry_run=bool(paths)), RunSummary | DryRunEstimate)
assert_type(ray_asr.demo(), RunSummary)
assert_type(ray_asr.report(Path("run")), str)
ray_asr.evaluate("whisper-tiny", data=["a", Path("b")], json=True)
ray_asr.transcribe(Path("run"), "a.mp3")
ray_asr.transcribe(model="run", files=paths, format="srt")
ray_asr.export("run", format=["hf-fp16", "ct2-int8"], output_dir="exports")
ray_asr.sweep(search={"seed": {"grid": [0, 1]}}, asha=False)
ray_asr.train(max_step=5)  # type: ignore[call-overload]
ray_asr.train(max_steps="5")  # type: ignore[call-overload]
ray_asr.status("run", jsn=True)  # type: ignore[call-arg]
ray_asr.evaluate("run", split="validation")  # type: ignore[arg-type]
ray_asr.evaluate(data="corpus")  # type: ignore[call-arg]
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_the_signature_and_the_help_match_the_schema(name):
    function, command = getattr(ray_asr, name), COMMANDS[name]
    parameters, fields = inspect.signature(function).parameters, command.schema.model_fields
    expected = {
        keyword: inspect.Parameter.empty if field.is_required() else field.default
        for field_name, field in fields.items()
        for keyword in get_keywords(field_name, field)
    }
    assert {keyword: parameter.default for keyword, parameter in parameters.items()} == expected
    positional = [key for key, value in parameters.items() if value.kind != value.KEYWORD_ONLY]
    assert positional == command.schema.get_positional_names()
    assert all(f"\n    {field_name}" in function.__doc__ for field_name in fields)
    assert "--" not in function.__doc__


# demo returns train's result, but is never a dry run.
@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "demo"])
def test_the_result_type_is_that_of_the_command(name):
    signature = inspect.signature(getattr(ray_asr, name))
    result_type = inspect.formatannotation(signature.return_annotation)
    actual = re.sub(r"ray_asr[\w.]+", lambda match: resolve_name(match[0]).__name__, result_type)
    annotations = get_annotations(COMMANDS[name].module.run_command, format=Format.STRING)
    assert actual == annotations["return"]


def test_help_shows_types_defaults_and_descriptions():
    text = pydoc.render_doc(ray_asr.train, renderer=pydoc.plaintext)
    assert "max_steps: int | None = None," in text
    assert "max_steps: The final step." in text
    assert "spike_guard=False: Disable" in text
    assert "-> ray_asr.runs.summary.RunSummary" in text
    path_type = str | os.PathLike[str]
    data = inspect.signature(ray_asr.align).parameters["data"]
    assert data.annotation == path_type | Sequence[path_type]


def test_mypy_accepts_valid_calls_and_rejects_invalid_ones(tmp_path):
    (tmp_path / "calls.py").write_text(TYPED_CALLS)
    # Only these files are analyzed, since following their imports into torch takes a minute.
    files = ["__init__.py", "api.pyi", "runs/summary.py", "training/dry_run.py"]
    command = [sys.executable, "-m", "mypy", "--follow-imports=skip", "--no-site-packages"]
    command += ["--warn-unused-ignores", f"--cache-dir={os.devnull}", tmp_path / "calls.py"]
    command += [Path("ray_asr", file) for file in files]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert re.match(r"Success|Found .*\(checked", result.stdout.splitlines()[-1]), result.stdout
    assert not re.search(r"(calls\.py|api\.pyi):\d+: error", result.stdout), result.stdout


@pytest.mark.parametrize(
    ("name", "keywords", "expected"),
    [
        ("train", {"max_step": 5}, "Did you mean max_steps?"),
        ("train", {"max_steps": "--seed"}, "`max_steps` can't be '--seed'"),
        ("train", {"spike_z": 6}, "`spike_z_rollback` (5) is below `spike_z` (6)"),
        ("train", {"wandb": "maybe"}, "`wandb` can't be 'maybe'"),
        ("evaluate", {}, "`model` is required"),
        ("transcribe", {"model": "tiny"}, "`files` is required"),
        ("status", {}, "`run` is required"),
    ],
)
def test_invalid_settings_raise_errors_that_name_keywords(name, keywords, expected):
    with pytest.raises(ray_asr.UserError, match=re.escape(expected)):
        getattr(ray_asr, name)(**keywords)


def test_surplus_and_duplicate_positional_arguments_raise_type_error():
    with pytest.raises(TypeError, match="by keyword"):
        ray_asr.status("run", True)
    with pytest.raises(TypeError, match="multiple values"):
        ray_asr.status("run", run="run")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise --max-steps, or --seed.", "Raise `max_steps`, or `seed`."),
        ("It can't use --data; the run's is new.", "It can't use `data`; the run's is new."),
        ("Pass --no-spike-guard.", "Pass `spike_guard=False`."),
        ("Pass --from-scratch.", "Pass `from_scratch=True`."),
        ("Pass --precision fp32 with --seed.", 'Pass `precision="fp32"` with `seed`.'),
        ("It ran for --max-hours 1.5.", "It ran for `max_hours=1.5`."),
        ("Pass --working-dir, --overwrite or --data-x.", None),
        ("Run `ray-asr status --config x`.", None),
        ("Run: ray-asr train --output-dir runs/es", None),
        ("The text 'use --seed now' is invalid.", None),
        ("Can't read /a/--data, b--data or --data/c.", None),
        ("/my --seed run/x exists. Lower --seed.", "/my --seed run/x exists. Lower `seed`."),
    ],
)
def test_only_the_commands_own_flags_become_keywords(message, expected, monkeypatch):
    def raise_error(settings):
        raise StoppedError(message)

    monkeypatch.setattr(Command, "module", SimpleNamespace(run_command=raise_error))
    with pytest.raises(StoppedError) as error:
        ray_asr.train(data=[Path("my --seed run")])
    assert str(error.value) == (expected or message)
    assert error.traceback[-1].name == "raise_error"
