"""The flags and exit codes that several commands share. Every `--help` loads this, so it imports nothing heavy."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import wraps
from typing import Any

import click

from shunter.cli.go_flags import DURATION
from shunter.cli.jobs.target import Target

DEFAULT_MAX_STREAMS = 64

_Callback = Callable[..., None]


class ExitCode(IntEnum):
    """click itself gives 1 for an error and 2 for wrong usage."""

    OK = 0
    JOB_FAILED = 3
    TIMED_OUT = 4
    JOB_DELETED = 5
    PROBLEM_FOUND = 6
    NOT_CHECKED = 7
    # What a shell reports for a program that the signal killed.
    INTERRUPTED = 130
    BROKEN_PIPE = 141


OUTCOMES = "Exits with 0 if the job succeeded, 3 if it failed, 4 on a timeout and 5 if it was deleted."


def target_options(callback: _Callback, namespace_help: str = "By default the context's.") -> _Callback:
    """Add kubectl's flags for choosing a cluster. The callback gets them as `target`."""

    @click.option("-n", "--namespace", metavar="NAME", help=namespace_help)
    @click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
    @click.option("--kubeconfig", type=click.Path(readable=False), help="By default $KUBECONFIG or ~/.kube/config.")
    @wraps(callback)
    def with_target(kubeconfig: str | None, context: str | None, namespace: str | None, **others: Any) -> None:
        callback(target=Target(kubeconfig, context, namespace), **others)

    return with_target


def _complete_job(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from shunter.cli.jobs.finding import complete_reference

    target = Target(*(ctx.params.get(name) for name in ("kubeconfig", "context", "namespace")))
    # A kubeconfig's plugin must not prompt in the middle of the line that the user is typing.
    with _disconnected(0), _disconnected(2):
        return complete_reference(target, incomplete)


@contextmanager
def _disconnected(descriptor: int) -> Iterator[None]:
    saved, null = os.dup(descriptor), os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
        os.close(null)


def file_options(callback: _Callback) -> _Callback:
    """Take files as arguments or, as kubectl does, after -f. The callback gets them all as `paths`, and `recursive`."""
    any_path = click.Path(readable=False, allow_dash=True)

    @click.argument("paths", metavar="FILE...", nargs=-1, type=any_path)
    @click.option("-f", "--filename", "filenames", multiple=True, type=any_path, help="A FILE, as kubectl takes it.")
    @click.option("-R", "--recursive", is_flag=True, help="Also read the folders within a folder.")
    @wraps(callback)
    def with_files(filenames: tuple[str, ...], paths: tuple[str, ...], **others: Any) -> None:
        if not (filenames or paths):
            raise click.UsageError("Missing argument 'FILE...'.")
        callback(paths=[*filenames, *paths], **others)

    return with_files


job_argument = click.argument("reference", metavar="JOB", shell_complete=_complete_job)
optional_job_argument = click.argument("reference", metavar="[JOB]", required=False, shell_complete=_complete_job)
jobs_argument = click.argument("references", metavar="JOB...", nargs=-1, required=True, shell_complete=_complete_job)
timeout_option = click.option("--timeout", type=DURATION, help="Stop waiting after this long, such as 90s or 1h30m.")
