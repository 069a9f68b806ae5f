"""Write ray_asr/api.pyi from the signatures that ray_asr.api generates from the schemas."""

import re
import textwrap
from annotationlib import ForwardRef
from inspect import Parameter, Signature, formatannotation, signature
from pathlib import Path
from typing import Literal

from ray_asr import api
from ray_asr.commands.registry import COMMANDS

STUB = Path(__file__).parents[1] / "ray_asr" / "api.pyi"
_HEADER = """# `make docs` writes this file from the schemas in ray_asr/config/. Do not edit it.
# fmt: off
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, overload

{imports}

type _Path = str | PathLike[str]
"""
_RESULT_TYPE = re.compile(r"(ray_asr[\w.]+)\.(\w+)")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def format_parameter(parameter: Parameter) -> str:
    text = str(parameter).replace("str | os.PathLike[str]", "_Path").replace("'", '"')
    text = re.sub(r"collections\.abc\.|typing\.|ray_asr\.config\.\w+\.", "", text)
    return text if len(text) > 90 else text.replace(" ", _NO_BREAK_SPACE)


def format_function(name: str, function_signature: Signature, docstring: str) -> str:
    """A definition with as many parameters per line as fit."""
    parameters = list(function_signature.parameters.values())
    items = [format_parameter(parameter) for parameter in parameters]
    items.insert(sum(parameter.kind != Parameter.KEYWORD_ONLY for parameter in parameters), "*")
    lines = textwrap.wrap(", ".join(items) + ",", 96, break_on_hyphens=False)
    body = "".join(f"    {line}\n" for line in lines).replace(_NO_BREAK_SPACE, " ")
    result_type = _RESULT_TYPE.sub(r"\2", formatannotation(function_signature.return_annotation))
    return f'def {name}(\n{body}) -> {result_type}:\n    """{docstring}"""\n'


def create_dry_run_overloads(train: Signature) -> list[Signature]:
    """`dry_run` selects the member of the result's union."""
    summary, estimate = formatannotation(train.return_annotation).split(" | ")
    dry_run = train.parameters["dry_run"]
    variants = {
        summary: dry_run.replace(annotation=Literal[False]),
        estimate: dry_run.replace(annotation=Literal[True], default=Parameter.empty),
    }
    return [
        Signature(
            list((train.parameters | {"dry_run": parameter}).values()),
            return_annotation=ForwardRef(result_type),
        )
        for result_type, parameter in variants.items()
    ]


def render_stub() -> str:
    imports = {
        ("ray_asr.config.data", "InMemoryTable"),
        ("ray_asr.config.transcribe", "AudioArray"),
    }
    definitions = []
    for name, command in COMMANDS.items():
        function_signature = signature(getattr(api, name))
        imports |= set(_RESULT_TYPE.findall(formatannotation(function_signature.return_annotation)))
        overloads = create_dry_run_overloads(function_signature) if name == "train" else []
        for variant in [*overloads, function_signature]:
            decorator = "@overload\n" if overloads else ""
            definitions.append(decorator + format_function(name, variant, command.summary))
    lines = [f"from {module} import {name}" for module, name in sorted(imports)]
    return "\n".join([_HEADER.format(imports="\n".join(lines)), *definitions])


if __name__ == "__main__":
    STUB.write_text(render_stub(), encoding="utf-8")
