"""Write the table of flags in docs/reference.md from `shunter run` itself."""

import re
from pathlib import Path

import click

from shunter.cli.run import command

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
_TABLE = re.compile(r"(<!-- flags:.*?-->\n).*?(<!-- end of flags -->)", re.DOTALL)


def row(option: click.Option) -> str:
    default = option.default
    shown = f"`{str(default).lower() if isinstance(default, bool) else default}`"
    given = isinstance(default, bool | int | str) and default != ""
    return f"| {', '.join(f'`{name}`' for name in option.opts)} | {shown if given else ''} | {option.help} |\n"


def updated_page() -> str:
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    table = "| Flag | Default | Meaning |\n|---|---|---|\n" + "".join(map(row, options))
    return _TABLE.sub(lambda found: f"{found[1]}\n{table}\n{found[2]}", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(updated_page())
