"""Write docs/settings.md from the settings schemas."""

from pathlib import Path

from ray_asr.cli import describe_field, get_flags
from ray_asr.commands.registry import COMMANDS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_HEADER = """# Settings

`make docs` writes this page from the schemas in `ray_asr/config/`.

A flag is also a key of the `--config` file and a keyword of the Python function, with underscores:
`--max-steps 500`, `max_steps: 500`, `ray_asr.train(max_steps=500)`. Flags override the file. A
`--no-` flag is its key set to `false`.
"""


def render_page() -> str:
    lines, owners = [_HEADER], {}
    for command in COMMANDS.values():
        lines += [f"## {command.name}", "", command.summary, ""]
        shared = []
        for title, fields in command.schema.get_field_groups().items():
            rows = []
            for name, field in fields.items():
                flags = ", ".join(f"`{flag}`" for flag in get_flags(name, field))
                rows.append(f"| {flags} | {describe_field(field).replace('|', '&#124;')} |")
            if (owner := owners.setdefault(tuple(rows), command.name)) != command.name:
                shared.append(f"{title} ([{owner}](#{owner}))")
            else:
                lines += [f"| {title} | |", "|---|---|", *rows, ""]
        lines += [f"Also takes: {', '.join(shared)}.", ""] if shared else []
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
