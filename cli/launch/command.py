"""The flags of `shunter launch`. It imports what it needs only when it runs, which keeps `--help` quick."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from shunter.cli.go_flags import DURATION
from shunter.cli.jobs.options import OUTCOMES, target_options, timeout_option
from shunter.cli.jobs.target import Target
from shunter.cli.launch.request import LaunchRequest, Mount, SecretKey

_COUNT = click.IntRange(1)
_repeatable = partial(click.option, multiple=True)


def _variables(ctx: click.Context, _: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (text.partition("=") for text in texts):
        if not name:
            raise click.BadParameter("write NAME=VALUE, or NAME for the value in this shell")
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set in this shell; write NAME=VALUE")
        variables[name] = value if equals else os.environ[name]
    return variables


def _pairs(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {name: value for name, _, value in (text.partition("=") for text in texts)}
    if not all((*pairs, *pairs.values())):
        raise click.BadParameter(f"write {parameter.metavar}")
    return pairs


def _secret_keys(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, SecretKey]:
    sources = {name: text.partition("/") for name, text in _pairs(ctx, parameter, texts).items()}
    return {name: SecretKey(secret, key or name) for name, (secret, _, key) in sources.items()}


def _mounts(ctx: click.Context, _: click.Parameter, texts: tuple[str, ...]) -> list[Mount]:
    mounts = []
    for text in texts:
        claim, _colon, path = text.removesuffix(":ro").removesuffix(":rw").partition(":")
        if not claim or "/" in claim or not path.startswith("/") or ":" in path:
            raise click.BadParameter(f"{text!r} is not a volume claim and an absolute path, such as data:/data:ro")
        mounts.append(Mount(claim, os.path.normpath(path), text.endswith(":ro")))
    if min(len({each.claim for each in mounts}), len({each.path for each in mounts})) < len(mounts):
        raise click.BadParameter("give each claim and each path only once")
    return mounts


def _quantity(ctx: click.Context, _: click.Parameter, text: str | None) -> str | None:
    from shunter.controller.api.quantity import quantity_error

    if text is not None and (error := quantity_error(text)):
        raise click.BadParameter(error)
    return text


@click.command("launch", context_settings={"allow_interspersed_args": False}, epilog=OUTCOMES)
@click.argument("command", metavar="SCRIPT [ARGUMENT]...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--nodes", type=_COUNT, metavar="N", help="How many pods train.")
@click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs for each node.")
@click.option("--gpu-resource", default="nvidia.com/gpu", show_default=True, metavar="NAME", help="What --gpus counts.")
@click.option("--cpus", metavar="N", callback=_quantity, help="CPUs for each node.")
@click.option("--memory", metavar="SIZE", callback=_quantity, help="Memory for each node, such as 64Gi.")
@click.option("--nproc-per-node", type=_COUNT, metavar="N", help="By default one for each GPU, or else each CPU.")
@click.option("--runtime", default="torch-distributed", show_default=True, metavar="NAME", help="The job's runtime.")
@click.option("--image", metavar="IMAGE", help="In place of the runtime's. It needs python3.")
@_repeatable("-e", "--env", metavar="NAME[=VALUE]", callback=_variables, help="Set a variable.")
@_repeatable("--secret", "secrets", metavar="NAME=SECRET[/KEY]", callback=_secret_keys, help="Set one from a Secret.")
@_repeatable("-v", "--volume", "mounts", metavar="CLAIM:PATH[:ro]", callback=_mounts, help="Mount a volume claim.")
@click.option("--queue", metavar="NAME", help="Wait in this LocalQueue of Kueue.")
@_repeatable(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    callback=_pairs,
    help="A shunter.dev/ setting, such as max-restarts=3. The profile is resilient unless set.",
)
@click.option("--time-limit", type=DURATION, help="Fail the job once it has run this long, such as 12h.")
@click.option("--run-as-user", type=_COUNT, metavar="UID", help="Run as the restricted Pod Security level demands.")
@click.option("--name", metavar="NAME", help="By default the script's, with a random end.")
@click.option("--replace", is_flag=True, help="First delete the job of that --name, if there is one.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The folder to ship. By default this one.",
)
@_repeatable("--exclude", metavar="PATTERN", help="Leave these out too, as .gitignore would.")
@_repeatable("--include", metavar="PATTERN", help="Ship these even if they would be left out.")
@click.option("-d", "--detach", is_flag=True, help="Do not follow the logs.")
@timeout_option
@click.option("--dry-run", is_flag=True, help="Have the server check the job, and store nothing.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), help="With --dry-run, print the manifests.")
@click.option("--local", is_flag=True, help="Run in a sandbox on this machine, with no cluster, image or GPU.")
@target_options
def launch(
    target: Target,
    replace: bool,
    detach: bool,
    timeout: float | None,
    dry_run: bool,
    output: str | None,
    local: bool,
    **choices: Any,
) -> None:
    """Run a script of this folder as a TrainJob, and follow its logs.

    \b
    shunter launch --nodes 3 --gpus 8 -- train.py --lr 0.01

    A .py file or -m MODULE is started by torchrun, or by python3 if the runtime is not for PyTorch. Any other command
    runs as it is written. Whatever follows the script is passed to it.

    Each pod gets a copy of the folder, without what .gitignore lists and what looks like a credential. It may be 8 MB,
    compressed. The copy goes with its pod, so write checkpoints to a --volume. Ctrl-C leaves the job running.
    """
    from shunter.cli.launch.launching import launch_in_cluster, launch_locally, preview

    request = LaunchRequest(**choices)
    if output and not dry_run:
        raise click.UsageError("-o needs --dry-run")
    if replace and not request.name:
        raise click.UsageError("--replace needs the --name of the job to replace")
    if timeout is not None and (detach or dry_run):
        raise click.UsageError("--timeout limits how long the logs are followed; for the job, give --time-limit")
    if local and (detach or dry_run):
        raise click.UsageError("--local does not go with --detach or --dry-run: its sandbox ends with this command")
    if dry_run:
        preview(target, request, output, replace=replace)
    elif local:
        raise SystemExit(launch_locally(request, timeout))
    else:
        raise SystemExit(launch_in_cluster(target, request, replace=replace, detach=detach, timeout=timeout))
