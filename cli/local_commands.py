"""The commands that need no cluster. Each imports what it needs only when it runs, which keeps `--help` quick."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from shunter.cli.jobs.options import OUTCOMES, file_options, target_options, timeout_option
from shunter.cli.jobs.target import Target

if TYPE_CHECKING:
    from shunter.cli.checks.review import Review
    from shunter.cli.manifests import Manifest
    from shunter.controller.api.options import Options

HEALTH_CHECK_SECONDS = 0.5


def _cluster_options(callback: Callable[..., None]) -> Callable[..., None]:
    flag = click.option(
        "--from-cluster",
        is_flag=True,
        help="Read runtimes and namespaces that the files lack from the cluster. --context and --kubeconfig imply it.",
    )
    return flag(target_options(callback, namespace_help="The namespace of manifests that name none."))


def _review(manifests: list["Manifest"], options: "Options", target: Target, from_cluster: bool) -> list["Review"]:
    """No kubeconfig is read unless the user asks for a cluster, so that the same files always give the same result."""
    from shunter.cli.checks.review import PLACEHOLDER_ENDPOINT, review

    endpoint = PLACEHOLDER_ENDPOINT if options.status_server else None
    if not (from_cluster or target.context or target.kubeconfig):
        return review(manifests, options, target.namespace or "default", endpoint)
    from shunter.cli.jobs.references import ask_cluster

    namespace, in_cluster = ask_cluster(target, manifests)
    return review(manifests, options, namespace, endpoint, in_cluster=in_cluster, needs_runtime=True)


@click.command()
@file_options
@_cluster_options
@click.option("-o", "--output", type=click.Choice(["json"]), help="Print the findings as a JSON list.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
def lint(
    paths: list[str], recursive: bool, target: Target, from_cluster: bool, output: str | None, strict: bool
) -> None:
    """Check jobs and runtimes without a cluster.

    FILE is a manifest, a folder, or - for standard input. Give a TrainJob's runtime too, or --from-cluster, to have
    the two checked together. Exits with 1 if there is an error.
    """
    import json
    from dataclasses import asdict

    from shunter.cli.checks.review import Finding
    from shunter.cli.manifests import ManifestError
    from shunter.cli.manifests.reading import files_at, read_file
    from shunter.controller.api.options import Options
    from shunter.controller.api.values import counted

    manifests: list[Manifest] = []
    findings: list[Finding] = []

    @contextmanager
    def noting_errors() -> Iterator[None]:
        """One file that cannot be read does not hide what is wrong with the others."""
        try:
            yield
        except ManifestError as error:
            findings.append(Finding(error.file, error.line or 0, "error", error.cause))

    for path in paths:
        with noting_errors():
            for file in files_at(path, recursive):
                with noting_errors():
                    manifests += read_file(file)
    if not manifests and not findings:
        raise click.ClickException("the files hold no objects")
    reviews = _review(manifests, Options(), target, from_cluster)
    findings += [finding for each in reviews for finding in each.findings]
    errors = sum(finding.severity == "error" for finding in findings)

    if output:
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            click.secho(str(finding), fg="red" if finding.severity == "error" else "yellow")
        others = len(manifests) - len(reviews)
        passed_over = f", and passed over {others} of other kinds" if others else ""
        totals = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
        click.echo(f"Checked {counted(len(reviews), 'object')}{passed_over}: {totals}.")
    raise SystemExit(1 if errors or (strict and findings) else 0)


@click.command()
@file_options
@_cluster_options
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="json gives one List.")
@click.option("--worker-services", is_flag=True, help="As the operator's flag.")
@click.option("--gang-scheduler-name", default="", metavar="NAME", help="As the operator's flag.")
@click.option("--status-server/--no-status-server", default=True, help="As the operator's flag.")
@click.option("--openshift", is_flag=True, help="Render as on OpenShift, which the operator detects by itself.")
def render(
    paths: list[str],
    recursive: bool,
    target: Target,
    from_cluster: bool,
    output: str,
    worker_services: bool,
    gang_scheduler_name: str,
    status_server: bool,
    openshift: bool,
) -> None:
    """Print the pods and other objects that the operator would create, without a cluster.

    FILE is a manifest, a folder, or - for standard input. A TrainJob's runtime must be among the files, unless
    --from-cluster is given. The job's UID and the status server's certificate are filled with placeholders.
    """
    import json

    from shunter.cli.manifests import ManifestError, read_manifests
    from shunter.cli.manifests.writing import dump_yaml
    from shunter.controller.api.options import Options
    from shunter.controller.planning.rendering import objects_of

    options = Options(
        worker_services=worker_services,
        gang_scheduler=gang_scheduler_name,
        status_server=status_server,
        openshift=openshift,
    )
    reviews = _review(read_manifests(paths, recursive=recursive), options, target, from_cluster)
    if errors := [finding for each in reviews for finding in each.findings if finding.severity == "error"]:
        click.echo("\n".join(map(str, errors)), err=True)
        raise SystemExit(1)

    jobs = [(each.manifest, each.job) for each in reviews if each.job]
    if not jobs:
        # A warning may tell why, such as that kubectl ignores the rest of a file.
        for finding in (finding for each in reviews for finding in each.findings):
            click.echo(str(finding), err=True)
        raise click.ClickException("the files hold no job")
    for manifest, job in jobs:
        if job.blocked_reason:
            cause = (
                f"{manifest.kind}/{manifest.name}: its runtime is not among the files; give it too, or --from-cluster"
            )
            raise ManifestError(manifest.file, manifest.line_of("spec.runtimeRef"), cause)
    objects = (created for _, job in jobs for created in objects_of(job, options))
    # Keys are sorted as kubectl sorts them, so that the output can be compared with a live object's.
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}, indent=2, sort_keys=True))
    else:
        for created in objects:
            click.echo(dump_yaml([created], sort_keys=True), nl=False)


_ignore_devices_option = click.option(
    "--ignore-devices", is_flag=True, help="Run pods without the GPUs, other devices or particular nodes they ask for."
)


@click.command("run", epilog=OUTCOMES)
@file_options
@_ignore_devices_option
@timeout_option
def sandbox_run(paths: list[str], recursive: bool, ignore_devices: bool, timeout: float | None) -> None:
    """Try jobs on this machine, with no cluster.

    FILE is a manifest, a folder, a kustomization's folder, or - for standard input. Images are ignored: each command
    runs as you, in this directory, with no isolation. Run only what you would run in your shell.
    """
    from shunter.cli.jobs.in_sandbox import run_in_sandbox
    from shunter.cli.jobs.kustomizing import read_or_build
    from shunter.cli.jobs.submitting import read_files

    manifests = read_files(paths, recursive=recursive, need_job=True, read=read_or_build)
    raise SystemExit(run_in_sandbox(manifests, ignore_devices=ignore_devices, timeout=timeout))


@click.group(invoke_without_command=True, commands=[sandbox_run])
@click.option("--operator/--no-operator", default=True, help="Leave the operator out to run one yourself.")
@click.option("--ui", "with_ui", is_flag=True, help="Also serve the pages of `shunter ui`, and open them.")
@_ignore_devices_option
@click.pass_context
def sandbox(context: click.Context, operator: bool, with_ui: bool, ignore_devices: bool) -> None:
    """Start a local cluster whose pods are host processes.

    It runs until Ctrl-C, and then leaves nothing behind. Images are ignored: a pod's command runs as you, in this
    directory, with no isolation. Apply only what you would run in your shell.
    """
    if context.invoked_subcommand:
        if with_ui:
            raise click.UsageError("--ui does not go with `run`, whose sandbox ends with its jobs.")
        if ignore_devices:
            raise click.UsageError("Put --ignore-devices after `run`.")
        return
    from shunter.cli.local_cluster import local_cluster
    from shunter.cli.sandbox_runtimes import default_runtimes
    from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES

    with suppress(KeyboardInterrupt), local_cluster(operator=operator, ignore_devices=ignore_devices) as cluster:
        plane = cluster.control_plane
        for runtime in default_runtimes().values():
            plane.api.create(CLUSTER_TRAINING_RUNTIMES, None, runtime)
        click.echo("The sandbox is ready. In another terminal:\n", err=True)
        click.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
        click.echo(f'export PATH={shlex.quote(str(cluster.kubectl.parent))}:"$PATH"  # for kubectl')
        click.echo(f"\nLogs are in {plane.folder}. Ctrl-C stops it and deletes everything in it.", err=True)
        if with_ui:
            from shunter.cli.jobs.in_sandbox import run_beside
            from shunter.cli.ui.server import ServerOptions, serve

            run_beside(plane, lambda session: serve(session, ServerOptions(opens_browser=True, aside=True)))
        while True:
            plane.check_running()
            time.sleep(HEALTH_CHECK_SECONDS)


@click.command()
@click.option(
    "--mpijob-v2beta1/--no-mpijob-v2beta1",
    default=True,
    help="Whether MPIJob is also served as v2beta1. Once it is, Kueue stops running v1 MPIJobs that name a queue.",
)
def crds(mpijob_v2beta1: bool) -> None:
    """Print the CustomResourceDefinitions as YAML.

    Install or upgrade them with: shunter crds | kubectl apply -f -
    """
    from shunter.cli.manifests.writing import dump_yaml
    from shunter.controller.crds import all_crds

    click.echo(dump_yaml(all_crds(mpijob_v2beta1=mpijob_v2beta1)), nl=False)
