"""The `ray-asr` command, with its flags generated from the settings schemas."""

import argparse
import atexit
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, get_origin

from pydantic.fields import FieldInfo

from ray_asr.commands.registry import COMMANDS, Command
from ray_asr.common.credentials import redact_credentials
from ray_asr.common.errors import RayAsrError, UserError, suggest_match
from ray_asr.common.imports import speed_up_imports
from ray_asr.common.version import __version__
from ray_asr.config.base import format_flag, get_choices, get_keywords, get_metavar


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _StoreOnce(argparse.Action):
    """`store`, or `store_const` with `nargs=0`, that rejects a second, different value."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        value, previous = self.const if self.nargs == 0 else values, getattr(namespace, self.dest)
        if previous not in (None, value):
            name = format_flag(self.dest)
            if self.nargs == 0:
                raise UserError(f"{name} and --no-{name[2:]} contradict each other. Remove one.")
            raise UserError(
                f"{name} takes one value, and got both {previous!r} and {value!r}. Remove one."
            )
        setattr(namespace, self.dest, value)


def describe_field(field: FieldInfo) -> str:
    """A field's help: its docstring, its choices and its default."""
    text = " ".join((field.description or "").split())
    if choices := get_choices(field.annotation):
        text += f" One of: {', '.join(choices)}."
    if not field.is_required() and field.default not in (None, []) and field.annotation is not bool:
        default = field.default
        text += f" Default: {', '.join(default) if isinstance(default, list) else default}."
    return text


def get_flags(name: str, field: FieldInfo) -> list[str]:
    """A field's names on the command line. A flag that defaults to True has the `--no-` form."""
    if metavar := get_metavar(field):
        return [metavar]
    prefix = "no_" if field.default is True else ""
    return [format_flag(prefix + keyword) for keyword in get_keywords(name, field)]


def _add_field(group: Any, name: str, field: FieldInfo) -> None:
    flags = get_flags(name, field)
    options: dict[str, Any] = {"help": describe_field(field).replace("%", "%%")}
    is_list = get_origin(field.annotation) is list
    if get_metavar(field):
        group.add_argument(name, metavar=flags[0], nargs="*" if is_list else "?", **options)
    elif field.annotation is bool:
        options |= {"dest": name, "action": _StoreOnce, "nargs": 0}
        group.add_argument(*flags, const=not field.default, **options)
        # The inverse flag overrides a value from the settings file.
        inverse = format_flag(name if field.default else f"no_{name}")
        group.add_argument(inverse, const=field.default, **options | {"help": argparse.SUPPRESS})
    else:
        action = "append" if is_list else _StoreOnce
        group.add_argument(*flags, dest=name, action=action, metavar="X", **options)


def parse_arguments(command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    fields = command.schema.model_fields
    parser = _Parser(
        prog=f"ray-asr {command.name}",
        usage=" ".join(["%(prog)s", *filter(None, map(get_metavar, fields.values())), "[options]"]),
        description=command.summary,
        allow_abbrev=False,
    )
    # Positional arguments first, since argparse fills them in the order in which they are added.
    for name in command.schema.get_positional_names():
        _add_field(parser, name, fields[name])
    for title, group_fields in command.schema.get_field_groups().items():
        group = parser.add_argument_group(title)
        for name, field in group_fields.items():
            if not get_metavar(field):
                _add_field(group, name, field)
    parsed, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        known = [flag for item in fields.items() for flag in get_flags(*item)]
        word = next((word for word in unknown if word.startswith("-")), unknown[0]).split("=")[0]
        raise UserError(f"{command.name} does not take {word}.{suggest_match(word, known)}")
    return {name: value for name, value in vars(parsed).items() if value not in (None, [])}


def _format_overview() -> str:
    lines = "\n".join(f"  {name:<11} {command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: ray-asr COMMAND [options]\n\nFine-tune Whisper on Ray.\n\n"
        f"commands:\n{lines}\n\n`ray-asr COMMAND --help` lists a command's options."
    )


def _dispatch_command(name: str = "--help", *arguments: str) -> None:
    if name in ("-h", "--help"):
        print(_format_overview())
    elif name == "--version":
        print(__version__)
    elif name in COMMANDS:
        command = COMMANDS[name]
        settings = command.schema(**parse_arguments(command, arguments))
        result = command.run(settings)
        command.module.print_result(result, settings)
    elif name.startswith("--"):
        # The original trainer has no commands: its flags come first.
        _dispatch_command("train", name, *arguments)
    else:
        raise UserError(f"There is no command {name}.{suggest_match(name, COMMANDS)}")


def _run_command(arguments: Sequence[str]) -> int:
    try:
        _dispatch_command(*arguments)
    except RayAsrError as error:
        print(f"{error.heading}: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = "Free some disk space" if is_disk_full else "Check the path and its permissions"
        cause = redact_credentials(str(error))
        print(f"Error: {cause}. {hint}, then run the command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1
    return 0


def _exit_without_finalizing(status: int) -> NoReturn:
    """Skip the interpreter's teardown, which takes 2 s once torch and transformers are loaded."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(ValueError):  # closed
            stream.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `arguments`, act as the entry point."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Replace characters that the terminal can't encode; write UTF-8 to files and pipes.
        sys.stdout.reconfigure(errors="replace", encoding=None if sys.stdout.isatty() else "utf-8")
    if arguments is not None:
        return _run_command(arguments)
    speed_up_imports()
    status = None
    # Registered first, so that it runs after the exit handlers of the libraries that are imported.
    atexit.register(lambda: status is None or _exit_without_finalizing(status))
    status = _run_command(sys.argv[1:])
    return status
