"""`shunter completion`, and the program that completes `kubectl shunter`."""

import sys

import click
from click.shell_completion import ShellComplete, get_completion_class

from shunter.cli.main import main

_VARIABLE = "_SHUNTER_COMPLETE"
# kubectl's directives: offer file names if we offer nothing, or never.
_FILES, _NO_FILES = ":0", ":4"


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes commands, flags and job names.

    \b
    bash, zsh:  eval "$(shunter completion bash)"
    fish:       shunter completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(main, {}, "shunter", _VARIABLE).source())


def complete_for_kubectl() -> None:
    """kubectl runs this as `kubectl_complete-shunter`, with the words so far."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "shunter", _VARIABLE).get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_NO_FILES if all(item.type == "plain" for item in items) else _FILES)
