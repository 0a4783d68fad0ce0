"""`shunter render`."""

import click

from shunter.cli.jobs.options import filename_option, files_argument, files_given, recursive_option

_STATUS_SERVER_URL = "https://kubeflow-trainer-controller-manager.kubeflow-system.svc:10443"


@click.command()
@files_argument
@filename_option
@recursive_option
@click.option("-n", "--namespace", default="default", help="The namespace of manifests that name none.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="json gives one List.")
@click.option("--worker-services", is_flag=True, help="As the operator's flag.")
@click.option("--gang-scheduler-name", default="", metavar="NAME", help="As the operator's flag.")
@click.option("--status-server/--no-status-server", default=True, help="As the operator's flag.")
def command(
    paths: tuple[str, ...],
    filenames: tuple[str, ...],
    recursive: bool,
    namespace: str,
    output: str,
    worker_services: bool,
    gang_scheduler_name: str,
    status_server: bool,
) -> None:
    """Print the pods and other objects that the operator would create, without a cluster.

    FILE is a manifest, a folder, or - for standard input. A TrainJob's runtime must be among the files. What only a
    cluster knows is filled with placeholders: the job's UID, and the status server's certificate.
    """
    import json

    from shunter.cli.checks.review import review
    from shunter.cli.manifests import ManifestError, read_manifests
    from shunter.cli.manifests.writing import dump_yaml
    from shunter.controller.api.kind import StatusEndpoint
    from shunter.controller.api.options import Options
    from shunter.controller.planning.rendering import objects_of

    options = Options(worker_services=worker_services, gang_scheduler=gang_scheduler_name, status_server=status_server)
    endpoint = StatusEndpoint(base_url=_STATUS_SERVER_URL, ca="(the operator's CA)") if status_server else None
    reviews = review(read_manifests(files_given(filenames, paths), recursive=recursive), options, namespace, endpoint)
    if errors := [finding for each in reviews for finding in each.findings if finding.severity == "error"]:
        click.echo("\n".join(map(str, errors)), err=True)
        raise SystemExit(1)

    jobs = [(each.manifest, each.job) for each in reviews if each.job]
    if not jobs:
        raise click.ClickException("the files hold no job")
    for manifest, job in jobs:
        if job.blocked_reason:
            cause = f"{manifest.kind}/{manifest.name}: its runtime is not among the files; give that manifest too"
            raise ManifestError(manifest.file, manifest.line_of("spec.runtimeRef"), cause)
    objects = (created for _, job in jobs for created in objects_of(job, options))
    # Keys are sorted as kubectl sorts them, so that the output can be compared with a live object's.
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}, indent=2, sort_keys=True))
    else:
        for created in objects:
            click.echo(dump_yaml([created], sort_keys=True), nl=False)
