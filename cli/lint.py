"""`shunter lint`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from shunter.cli.jobs.options import filename_option, files_argument, files_given, recursive_option


@click.command()
@files_argument
@filename_option
@recursive_option
@click.option("-n", "--namespace", default="default", help="The namespace of manifests that name none.")
@click.option("-o", "--output", type=click.Choice(["json"]), help="Print the findings as a JSON list.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
def command(
    paths: tuple[str, ...],
    filenames: tuple[str, ...],
    recursive: bool,
    namespace: str,
    output: str | None,
    strict: bool,
) -> None:
    """Check jobs and runtimes without a cluster.

    FILE is a manifest, a folder, or - for standard input. Give a TrainJob's runtime too, to have the two checked
    together. Exits with 1 if there is an error.
    """
    import json
    from dataclasses import asdict

    from shunter.cli.checks.review import Finding, review
    from shunter.cli.manifests import Manifest, ManifestError
    from shunter.cli.manifests.reading import files_at, read_file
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

    for path in files_given(filenames, paths):
        with noting_errors():
            for file in files_at(path, recursive):
                with noting_errors():
                    manifests += read_file(file)
    if not manifests and not findings:
        raise click.ClickException("the files hold no objects")
    reviews = review(manifests, namespace=namespace)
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
