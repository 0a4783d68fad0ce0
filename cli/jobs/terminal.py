"""Printing. Whatever comes from a cluster is printed as text, never as markup or escape sequences."""

import json
import sys
from collections.abc import Iterable
from functools import cache

import click
from rich.console import Console
from rich.text import Text

from shunter.cli.manifests.writing import dump_yaml
from shunter.controller.planning.log_tail import one_line

Paragraph = tuple[str, Text]
"""An indent, which may hold a bullet, and the text after it."""


class CommandError(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


@cache
def console(*, stderr: bool = False) -> Console:
    # A log may hold characters that the locale's encoding lacks.
    if reconfigure := getattr(sys.stderr if stderr else sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    console().print(Text(one_line(text)))


def remark(text: str, style: str = "dim") -> None:
    """Tell the user something that is not the command's output."""
    console(stderr=True).print(Text(one_line(text), style))


def warn(text: str) -> None:
    remark(f"Warning: {text}", "yellow")


def heading(title: str) -> list[Paragraph]:
    return [("", Text()), ("", Text(title, "bold"))]


def print_paragraphs(paragraphs: Iterable[Paragraph], screen: Console) -> None:
    for indent, text in paragraphs:
        # A command to copy must stay on one line, as must everything in a pipe.
        fits = not screen.is_terminal or text.no_wrap
        for number, line in enumerate([text] if fits else text.wrap(screen, max(screen.width - len(indent), 20))):
            line.rstrip()
            screen.print(Text.assemble((" " * len(indent) if number else indent, "dim"), line))


def print_data(value: object, output: str) -> None:
    """Both formats are ASCII, with control characters spelt out."""
    click.echo(json.dumps(value, indent=2) if output == "json" else dump_yaml([value]).rstrip("\n"))
