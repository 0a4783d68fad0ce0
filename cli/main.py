"""The entry points: the `shunter` command, and its completion in shells and in kubectl."""

import os
import re
import sys
from typing import Any

import click
from click.shell_completion import ShellComplete, get_completion_class

from shunter.cli import job_commands, local_commands, run
from shunter.cli.doctor.command import doctor
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.target import program_name
from shunter.cli.launch.command import launch
from shunter.cli.ui.command import ui

_VARIABLE = "_SHUNTER_COMPLETE"
# kubectl's directives: offer file names if we offer nothing, or never.
_FILES, _NO_FILES = ":0", ":4"


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, flags and job names.

    \b
    bash, zsh:  eval "$(shunter completion bash)"
    fish:       shunter completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(main, {}, "shunter", _VARIABLE).source())


# The commands and their summaries, under the headings of `--help`.
SECTIONS = {
    "Jobs in a cluster": {
        launch: "Run a script of this folder as a job, and follow it.",
        job_commands.submit_jobs: "Create or update jobs from files, and perhaps follow them.",
        job_commands.list_jobs: "List jobs with their state and progress.",
        job_commands.why: "Say why a job waits or has failed, and what to try.",
        job_commands.report: "Say where time and GPUs went, for one job or for all.",
        job_commands.logs: "Print the logs of all a job's replicas, merged.",
        ui: "Serve a live page of jobs, their timelines and idle GPUs.",
        job_commands.wait: "Wait for jobs to end, and exit with their outcome.",
        job_commands.restart: "Give running jobs new pods, with their present spec.",
        job_commands.suspend: "Delete jobs' pods, and keep the jobs.",
        job_commands.resume: "Give suspended jobs new pods.",
        job_commands.delete: "Delete jobs, and wait for their pods to stop.",
    },
    "Without a cluster": {
        local_commands.lint: "Check jobs and runtimes.",
        local_commands.render: "Print the pods and other objects that a job would get.",
        local_commands.sandbox: "Start a local cluster, or try a job in one.",
    },
    "Setting up": {
        doctor: "Check a cluster for what would go wrong, and say what to do.",
        run.command: "Run the operator.",
        local_commands.crds: "Print the CustomResourceDefinitions as YAML.",
        completion: "Print a shell's completion script.",
    },
}
COMMANDS = {str(command.name): command for section in SECTIONS.values() for command in section}

_LEADING_FLAG = re.compile(r"(-n|--namespace|--context|--kubeconfig)(=.*)?")
_SHORT_FLAG_WITH_EQUALS = re.compile(r"^(-[ceflnorv])=(?=.)")


class _MainGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, summaries in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(str(command.name), summary) for command, summary in summaries.items()])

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
    end = _start_of_script(moved) if moved[:1] == [launch.name] else len(moved)
    return [*(_SHORT_FLAG_WITH_EQUALS.sub(r"\1", word) for word in moved[:end]), *moved[end:]]


def _start_of_script(words: list[str]) -> int:
    """Find where the flags of `launch` end. What follows is the script's, and must stay as it is."""
    valued = {name for each in launch.params if not getattr(each, "is_flag", False) for name in each.opts}
    position = 1
    while position < len(words) and words[position].startswith("-") and words[position] != "--":
        position += 2 if words[position] in valued else 1
    return position


@click.group(cls=_MainGroup, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shunter")
def main() -> None:
    """Run Kubeflow's training jobs on Kubernetes."""


def complete_for_kubectl() -> None:
    """kubectl runs this as `kubectl_complete-shunter`, with the words so far."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "shunter", _VARIABLE).get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_NO_FILES if all(item.type == "plain" for item in items) else _FILES)
