"""`shunter sandbox run`."""

import click

from shunter.cli.jobs.exits import OUTCOMES
from shunter.cli.jobs.options import filename_option, files_argument, files_given, recursive_option, timeout_option


@click.command("run", epilog=OUTCOMES)
@files_argument
@filename_option
@recursive_option
@timeout_option
def command(paths: tuple[str, ...], filenames: tuple[str, ...], recursive: bool, timeout: float | None) -> None:
    """Try jobs on this machine, with no cluster.

    FILE is a manifest, a folder, or - for standard input; a TrainJob's runtime must be among them. Images are ignored:
    each command runs as you, in this directory, with no isolation. Run only what you would run in your shell.
    """
    from shunter.cli.jobs.in_sandbox import OPTIONS, check_limits, try_jobs
    from shunter.cli.jobs.submitting import lint, read_files
    from shunter.cli.local_cluster import local_cluster

    manifests = read_files(files_given(filenames, paths), recursive=recursive, need_job=True)
    check_limits(lint(manifests, OPTIONS))
    with local_cluster() as sandbox:
        outcome = try_jobs(sandbox.control_plane, manifests, timeout)
    raise SystemExit(outcome)
