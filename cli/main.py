"""The entry point. A subcommand's module is imported only when it runs, which keeps `--help` quick."""

from importlib import import_module

import click

# Name and summary. Each lives in `shunter.cli.<name>` as `command`.
COMMANDS = {
    "run": "Run the operator.",
    "lint": "Check jobs and runtimes without a cluster.",
    "render": "Print the pods and other objects that a job would get.",
    "crds": "Print the CustomResourceDefinitions as YAML.",
    "sandbox": "Start a local cluster whose pods are host processes.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"shunter.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shunter")
def main() -> None:
    """Run Kubeflow's training jobs on Kubernetes."""
