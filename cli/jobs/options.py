"""Flags that several commands take. Every `--help` loads this, so it imports nothing heavy."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from shunter.cli.go_flags import DURATION
from shunter.cli.jobs.target import Target

DEFAULT_MAX_STREAMS = 64

_Callback = Callable[..., None]


def target_options(callback: _Callback) -> _Callback:
    """Add kubectl's flags for choosing a cluster. The callback gets them as `target`."""

    @click.option("-n", "--namespace", metavar="NAME", help="By default the context's.")
    @click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
    @click.option("--kubeconfig", type=click.Path(readable=False), help="By default $KUBECONFIG or ~/.kube/config.")
    @wraps(callback)
    def with_target(kubeconfig: str | None, context: str | None, namespace: str | None, **others: Any) -> None:
        callback(target=Target(kubeconfig, context, namespace), **others)

    return with_target


def _complete_job(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from shunter.cli.jobs.finding import complete_reference

    target = Target(*(ctx.params.get(name) for name in ("kubeconfig", "context", "namespace")))
    return complete_reference(target, incomplete)


def files_given(filenames: tuple[str, ...], paths: tuple[str, ...]) -> list[str]:
    if not (filenames or paths):
        raise click.UsageError("Missing argument 'FILE...'.")
    return [*filenames, *paths]


job_argument = click.argument("reference", metavar="JOB", shell_complete=_complete_job)
jobs_argument = click.argument("references", metavar="JOB...", nargs=-1, required=True, shell_complete=_complete_job)
files_argument = click.argument("paths", metavar="FILE...", nargs=-1, type=click.Path(readable=False, allow_dash=True))
filename_option = click.option(
    "-f", "--filename", "filenames", multiple=True, type=click.Path(readable=False), help="A FILE, as kubectl takes it."
)
recursive_option = click.option("-R", "--recursive", is_flag=True, help="Also read the folders within a folder.")
timeout_option = click.option("--timeout", type=DURATION, help="Stop waiting after this long, such as 90s or 1h30m.")
