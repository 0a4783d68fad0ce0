"""The entry point. A subcommand's module is imported only when it runs, which keeps `--help` quick."""

import os
import re
import sys
from importlib import import_module
from typing import Any

import click

from shunter.cli.jobs.exits import ExitCode
from shunter.cli.jobs.target import program_name

# Names and summaries, under the headings of `--help`. Each lives in `shunter.cli.<name>` as `command`.
SECTIONS = {
    "Jobs in a cluster": {
        "submit": "Create or update jobs from files, and perhaps follow them.",
        "list": "List jobs with their state and progress.",
        "why": "Say why a job waits or has failed, and what to try.",
        "logs": "Print the logs of all a job's replicas, merged.",
        "wait": "Wait for jobs to end, and exit with their outcome.",
        "suspend": "Delete jobs' pods, and keep the jobs.",
        "resume": "Give suspended jobs new pods.",
    },
    "Without a cluster": {
        "lint": "Check jobs and runtimes.",
        "render": "Print the pods and other objects that a job would get.",
        "sandbox": "Start a local cluster, or try a job in one.",
    },
    "Setting up": {
        "run": "Run the operator.",
        "crds": "Print the CustomResourceDefinitions as YAML.",
        "completion": "Print a shell's completion script.",
    },
}
COMMANDS = [name for section in SECTIONS.values() for name in section]

_LEADING_FLAG = re.compile(r"(-n|--namespace|--context|--kubeconfig)(=.*)?")
_SHORT_FLAG_WITH_EQUALS = re.compile(r"^(-[cflnor])=(?=.)")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"shunter.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, summaries in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(list(summaries.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.info_name == "kubectl-shunter":
            ctx.info_name = program_name()
        return super().parse_args(ctx, _from_kubectl_habits(args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(ExitCode.INTERRUPTED) from None
        except BrokenPipeError:
            # Python flushes standard output again when it exits, and would print the same error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(ExitCode.BROKEN_PIPE) from None


def _from_kubectl_habits(words: list[str]) -> list[str]:
    """Take `-n team list` and `-o=json`, which click does not."""
    start = 0
    while start < len(words) and (flag := _LEADING_FLAG.fullmatch(words[start])):
        start += 1 if flag[2] else 2
    moved = [*words[start : start + 1], *words[:start], *words[start + 1 :]]
    return [_SHORT_FLAG_WITH_EQUALS.sub(r"\1", word) for word in moved]


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shunter")
def main() -> None:
    """Run Kubeflow's training jobs on Kubernetes."""
