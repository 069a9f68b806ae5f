"""Reading a YAML settings file, within limits on its size, nesting and alias expansion."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ray_asr.common.errors import UserError
from ray_asr.common.records import pop_format_version

CONFIG_VERSION = 1
# Each limit also applies to the document with its aliases expanded.
MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000
_TOO_LARGE = f"it exceeds the limit of {MAX_BYTES / 1e6:g} MB"
_TOO_DEEP = f"its nesting exceeds the limit of {MAX_DEPTH} levels"


@dataclass(frozen=True)
class _ExpandedSize:
    depth: int
    value_count: int
    char_count: int


def _make_error(problem: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _SettingsLoader(yaml.SafeLoader):
    """Reads every scalar except null as a string. Rejects repeated keys and exceeded limits."""

    yaml_implicit_resolvers = {
        prefix: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for prefix, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{name}": yaml.SafeLoader.construct_yaml_str
        for name in ("bool", "int", "float", "timestamp")
    }

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._sizes: dict[yaml.Node, _ExpandedSize] = {}
        self._depth = self._value_count = self._char_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        if self._depth >= MAX_DEPTH:
            raise _make_error(_TOO_DEEP, mark)
        first_value, first_char = self._value_count, self._char_count
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            # An alias inside its own anchor has no size yet, and expands indefinitely.
            size = self._sizes.get(node)
            if not size or self._depth + size.depth > MAX_DEPTH:
                raise _make_error(_TOO_DEEP, mark)
            self._value_count += size.value_count
            self._char_count += size.char_count
        else:
            self._value_count += 1
            self._char_count += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            depth = 1 + max((self._sizes[child].depth for child in _list_children(node)), default=0)
            counts = self._value_count - first_value, self._char_count - first_char
            self._sizes[node] = _ExpandedSize(depth, *counts)
            _check_unique_keys(node)
        if self._value_count > MAX_VALUES:
            problem = f"with its aliases expanded, it exceeds the limit of {MAX_VALUES:,} values"
            raise _make_error(problem, mark)
        if self._char_count > MAX_BYTES:
            raise _make_error(f"with its aliases expanded, {_TOO_LARGE}", mark)
        return node


def _list_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_unique_keys(node: yaml.Node) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
        if isinstance(key, yaml.ScalarNode):
            if key.value in lines:
                problem = f"{key.value} is already set on line {lines[key.value]}"
                raise _make_error(problem, key.start_mark)
            lines[key.value] = key.start_mark.line + 1


def _describe_error(error: Exception) -> str:
    """PyYAML's own message quotes a part of the line, which may be a part of a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}. Correct that line."
    return " ".join(str(error).split())


def parse_json(text: str) -> Any:
    """A flag's JSON value. JSON is a subset of YAML, so the loader's checks apply to it."""
    try:
        yaml.compose(text.expandtabs().encode(), _SettingsLoader)
    except yaml.YAMLError as error:
        raise ValueError(_describe_error(error)) from None
    return json.loads(text)


def _open_file(path: str | Path) -> Any:
    if "://" not in str(path):
        return Path(path).expanduser().open("rb")
    from ray_asr.common.storage import StoragePath  # imports pyarrow, which --help does not need

    file = StoragePath.parse(path)
    return file.fs.open_input_stream(file.path, compression=None)


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The `key: value` pairs of a settings file."""
    try:
        with _open_file(path) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise yaml.YAMLError(f"{_TOO_LARGE}. Pass a YAML file of `key: value` lines.")
        # Types come from the schema, not from YAML, so that `language: no` stays Norwegian.
        values = yaml.load(content, _SettingsLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Can't read the settings file {path}: {_describe_error(error)}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} must contain lines of `key: value`, such as `max_steps: 500`.")
    try:
        return pop_format_version({"format_version": CONFIG_VERSION} | values, CONFIG_VERSION, path)
    except TypeError, ValueError:
        raise UserError(f"{path} has an invalid format_version. Remove that line.") from None
