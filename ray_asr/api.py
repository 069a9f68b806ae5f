"""The Python API: one function per command, generated from the command's settings schema.

`inspect.signature` and `help` read these functions. Editors read api.pyi, which `make docs` writes.
"""

import operator
import os
import re
from annotationlib import ForwardRef
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from inspect import Parameter, Signature
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from ray_asr.commands.registry import COMMANDS, Command
from ray_asr.common.errors import RayAsrError
from ray_asr.config.base import ACCEPTS_PATH, format_flag, get_choices, get_keywords, get_metavar
from ray_asr.config.data import DataSettings, InMemoryTable
from ray_asr.config.transcribe import AudioArray

# Quoted text, and a ray-asr shell command up to the end of its line.
_VERBATIM = rf"""`[^`]*`|(?<!\w)(?:'.*?'|".*?")(?!\w)|ray-asr (?:{"|".join(COMMANDS)}) .*"""


def _get_input_type(annotation: Any, accepts_path: bool = False) -> Any:
    """`annotation` without its constraints, widened to the values that its validators convert."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _get_input_type(arguments[0], ACCEPTS_PATH in arguments)
    if origin is Union:
        return reduce(operator.or_, map(_get_input_type, arguments))
    if origin is list:
        item_type = _get_input_type(arguments[0])
        return item_type | Sequence[item_type]  # type: ignore[valid-type]
    return str | os.PathLike[str] if accepts_path else annotation


def _create_parameter(keyword: str, field: FieldInfo) -> Parameter:
    kind = Parameter.POSITIONAL_OR_KEYWORD if get_metavar(field) else Parameter.KEYWORD_ONLY
    default = Parameter.empty if field.is_required() else field.default
    annotation = _get_input_type(field.annotation, ACCEPTS_PATH in field.metadata)
    if keyword == "data" and not field.is_required():
        source_type = str | os.PathLike[str] | InMemoryTable
        annotation = source_type | Sequence[source_type]  # type: ignore[valid-type]
    if keyword == "files":
        audio_type = str | os.PathLike[str] | AudioArray | Mapping[str, Any]
        annotation = audio_type | Sequence[audio_type]  # type: ignore[valid-type]
    return Parameter(keyword, kind, default=default, annotation=annotation)


def _map_flags(command: Command) -> dict[str, str]:
    """The Python form of every flag and metavar of `command`, alone and with a known value."""
    keywords = {}
    for name, field in command.schema.model_fields.items():
        if metavar := get_metavar(field):
            keywords[metavar] = name
            continue
        for keyword in get_keywords(name, field):
            flag = format_flag(keyword)
            keywords[flag] = keyword
            if field.annotation is bool:
                keywords[format_flag(f"no_{keyword}")] = f"{keyword}=False"
            # address and accelerator take any string, but messages suggest these two.
            for value in [*get_choices(field.annotation), "auto", "cpu"]:
                keywords[f"{flag} {value}"] = f'{keyword}="{value}"'
    return keywords


def _replace_flags(message: str, command: Command, values: Iterable[Any]) -> str:
    """Replace the flags of `command` with keywords, except within the caller's own `values`."""
    keywords, fields = _map_flags(command), command.schema.model_fields
    flags = "|".join(map(re.escape, sorted(keywords, key=len, reverse=True)))
    pattern = rf"(?<![^\s(])({flags})(?: (\d+(?:\.\d+)?))?(?=[.,;:?)]*(?:\s|$))"
    items = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
    inputs = [re.escape(str(item)) for item in items if re.search(pattern, str(item))]

    def replace_flag(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        keyword, value = keywords[match[1]], match[2]
        is_boolean = keyword in fields and fields[keyword].annotation is bool
        if is_boolean and message[: match.start()].lower().endswith("pass "):
            value = "True"
        return f"`{keyword}={value}`" if value else f"`{keyword}`"

    return re.sub("|".join([*inputs, _VERBATIM, pattern]), replace_flag, message)


def _format_docstring(command: Command) -> str:
    lines = [command.summary]
    for title, fields in command.schema.get_field_groups().items():
        lines += ["", f"{title}:"]
        for name, field in fields.items():
            # The help of a field that defaults to True describes its `--no-` flag.
            names = ", ".join(get_keywords(name, field)) + "=False" * (field.default is True)
            lines.append(f"    {names}: {field.description}".replace("\n", "\n        "))
    # Descriptions contain no user input and no other program's flags.
    return re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", "\n".join(lines))


def _create_function(name: str, result_type: str) -> Callable[..., Any]:
    """`result_type` is a string, since importing the type could import torch."""
    command = COMMANDS[name]
    fields, positional_names = command.schema.model_fields, command.schema.get_positional_names()

    def call_command(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(positional_names):
            raise TypeError(f"{name}() takes its other settings by keyword")
        try:
            if issubclass(command.schema, DataSettings) and "data" in kwargs:
                from ray_asr.data.readers.memory import store_tables  # imports the audio libraries

                kwargs["data"] = store_tables(kwargs["data"])
            settings = command.schema(**dict(zip(positional_names, args, strict=False)), **kwargs)
            return command.run(settings)
        except RayAsrError as error:
            if error.args and isinstance(message := error.args[0], str):
                message = _replace_flags(message, command, [*args, *kwargs.values()])
                error.args = (message, *error.args[1:])
            raise

    groups = command.schema.get_field_groups().values()
    names = dict.fromkeys([*positional_names, *(key for group in groups for key in group)])
    parameters = [
        _create_parameter(keyword, fields[key])
        for key in names
        for keyword in get_keywords(key, fields[key])
    ]
    signature = Signature(parameters, return_annotation=ForwardRef(result_type))
    call_command.__signature__ = signature  # type: ignore[attr-defined]
    call_command.__name__ = call_command.__qualname__ = name
    call_command.__doc__ = _format_docstring(command)
    return call_command


demo = _create_function("demo", "ray_asr.runs.summary.RunSummary")
train = _create_function(
    "train", "ray_asr.runs.summary.RunSummary | ray_asr.training.dry_run.DryRunEstimate"
)
sweep = _create_function("sweep", "ray_asr.sweeps.ranking.SweepResults")
inspect = _create_function("inspect", "ray_asr.data.statistics.CorpusStatistics")
evaluate = _create_function("evaluate", "ray_asr.evaluation.results.Evaluation")
transcribe = _create_function("transcribe", "list[ray_asr.inference.transcription.Transcript]")
align = _create_function("align", "ray_asr.labeling.outputs.LabelingResult")
label = _create_function("label", "ray_asr.labeling.outputs.LabelingResult")
audit = _create_function("audit", "ray_asr.labeling.audit.AuditResult")
export = _create_function("export", "list[ray_asr.exports.formats.Export]")
quantize = _create_function("quantize", "ray_asr.quantization.results.StudyResults")
status = _create_function("status", "ray_asr.reporting.status.RunStatus")
report = _create_function("report", "str")
compare = _create_function("compare", "ray_asr.reporting.run_comparison.RunComparison")
doctor = _create_function("doctor", "list[ray_asr.diagnostics.checks.Check]")
