"""The base of every command's settings: `--config`, aliases and validation errors.

A field's docstring is its help. The first line of the docstring of the class that declares it is
its group in `--help` and in the settings reference.
"""

import os
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from ray_asr.common.credentials import extract_setting_credentials, redact_credentials
from ray_asr.common.errors import UserError, suggest_match
from ray_asr.config.settings_file import CONFIG_VERSION, read_yaml

_MAX_QUOTED_CHARS = 200


@dataclass(frozen=True)
class Positional:
    """Marks a field that the command line and the Python function take as a positional argument."""

    metavar: str


@dataclass(frozen=True)
class Alias:
    """A second name that flags, YAML and Python all accept."""

    name: str


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def ensure_list(value: Any) -> Any:
    """Wrap a single value in a list."""
    return value if isinstance(value, list | tuple) else [value]


ACCEPTS_PATH, ACCEPTS_SINGLE = BeforeValidator(_convert_path), BeforeValidator(ensure_list)
# str rather than Path, since the value may be an `s3://` URI or a hub id.
PathText = Annotated[str, ACCEPTS_PATH]
PathTexts = Annotated[list[PathText], ACCEPTS_SINGLE]
StringList = Annotated[list[str], ACCEPTS_SINGLE]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def get_metavar(field: FieldInfo) -> str | None:
    """The command line's name for a positional field; None for any other field."""
    return next((item.metavar for item in field.metadata if isinstance(item, Positional)), None)


def get_keywords(name: str, field: FieldInfo) -> list[str]:
    """A field's name, followed by its aliases."""
    return [name, *(item.name for item in field.metadata if isinstance(item, Alias))]


def get_choices(annotation: Any) -> list[str]:
    """The values of every Literal in `annotation`."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in get_choices(argument)]


def check_distinct_paths(settings: BaseModel, outputs: list[str]) -> None:
    """Raise ValueError if a field in `outputs` names an input file or another output."""
    paths = [
        (name, value if "://" in value else os.path.realpath(Path(value).expanduser()))
        for name in ["config", "data", "train_tsv", "test_tsv", "durations", *outputs]
        for value in ensure_list(getattr(settings, name))
        if isinstance(value, str)
    ]
    for (first, first_path), (second, second_path) in combinations(paths, 2):
        if second in outputs and first_path == second_path:
            raise ValueError(
                f"{format_flag(second)} would overwrite {second_path}, which {format_flag(first)} "
                "names too. Choose another path."
            )


class SettingsGroup(BaseModel):
    """A set of related settings."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Settings(SettingsGroup):
    """Settings file"""

    config: PathText | None = Field(default=None, exclude=True)
    """A YAML file of settings, keyed by flag name with underscores. Flags override it."""

    def __init__(self, **values: Any) -> None:
        defaults = self._resolve_keys(read_yaml(values["config"])) if values.get("config") else {}
        try:
            super().__init__(**self._merge_values(defaults, self._resolve_keys(values)))
        except ValidationError as error:
            raise UserError(" ".join(self._format_errors(error))) from None
        self.__dict__.update(extract_setting_credentials(self.__dict__))

    @classmethod
    def _merge_values(cls, defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        return defaults | overrides

    @classmethod
    def _resolve_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Replace aliases with field names. Raises UserError for an unknown or repeated key."""
        names = {key: item[0] for item in cls.model_fields.items() for key in get_keywords(*item)}
        keys: dict[str, str] = {}
        for key in values:
            if key not in names:
                raise UserError(f"Unknown setting {key}.{suggest_match(str(key), names)}")
            if (first := keys.setdefault(names[key], key)) != key:
                raise UserError(f"{first} and {key} are two names of one setting. Remove one.")
        return {names[key]: value for key, value in values.items()}

    @classmethod
    def _format_errors(cls, error: ValidationError) -> Iterator[str]:
        for detail in error.errors():
            message = detail["msg"].removeprefix("Value error, ")
            if not detail["loc"]:
                yield message
                continue
            name = str(detail["loc"][0])
            field = cls.model_fields[name]
            flag = get_metavar(field) or format_flag(name)
            if detail["type"] == "missing" and len(detail["loc"]) == 1:
                yield f"{flag} is required: {field.description}"
            else:
                value = redact_credentials(repr(detail["input"]))
                value = value[:_MAX_QUOTED_CHARS] + "..." * (len(value) > _MAX_QUOTED_CHARS)
                yield f"{flag} can't be {value}: {message.rstrip('.')}."

    @classmethod
    def get_positional_names(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if get_metavar(field)]

    @classmethod
    def get_field_groups(cls) -> dict[str, dict[str, FieldInfo]]:
        """The fields, grouped by the title of the class that declares them."""
        groups: dict[str, dict[str, FieldInfo]] = {}
        ungrouped = dict(cls.model_fields)
        for owner in cls.__mro__:
            for name in get_annotations(owner, format=Format.FORWARDREF):
                if name in ungrouped:
                    title = (owner.__doc__ or "").splitlines()[0].rstrip(".")
                    groups.setdefault(title, {})[name] = ungrouped.pop(name)
        return groups

    def to_yaml(self) -> str:
        values = {"format_version": CONFIG_VERSION} | self.model_dump(mode="json")
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
