"""From files to jobs in a cluster."""

from collections.abc import Sequence

from shunter.cli.checks.review import Review, review
from shunter.cli.jobs.applying import Applier
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, remark, say, warn
from shunter.cli.manifests import Manifest, read_manifests
from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.job import FoundJob, read_state

# These warn of what only `lint` cannot know, or of what only `kubectl apply` cannot do.
_NO_CONCERN_HERE = ("spec.runtimeRef", "metadata.generateName")


def kind_of(manifest: Manifest) -> Kind | None:
    kind = KINDS.get(manifest.kind)
    return kind if kind and kind.resource.api_version == manifest.api_version else None


def read_files(paths: Sequence[str], *, recursive: bool, need_job: bool) -> list[Manifest]:
    manifests = read_manifests(paths, recursive=recursive)
    if not manifests:
        raise CommandError("the files hold no objects")
    if need_job and not any(map(kind_of, manifests)):
        lint(manifests)  # A misspelt kind is the likely cause.
        raise CommandError("the files hold no job")
    return manifests


def lint(manifests: Sequence[Manifest], options: Options | None = None, namespace: str = "default") -> list[Review]:
    """Print what `shunter lint` finds, and stop if any of it is an error."""
    reviews = review(manifests, options, namespace)
    for finding in (finding for each in reviews for finding in each.findings):
        if finding.severity == "error" or finding.path not in _NO_CONCERN_HERE:
            remark(str(finding), "red" if finding.severity == "error" else "yellow")
    if any(each.failed for each in reviews):
        raise CommandError("nothing was applied")
    return reviews


async def submit(
    session: Session, manifests: Sequence[Manifest], *, dry_run: bool = False, aside: bool = False
) -> list[FoundJob]:
    """Apply all, or if the server objects to any, none. `aside` leaves standard output to the logs."""
    applier, tell = Applier(session), remark if aside else say
    checked = await applier.dry_run(manifests)
    if dry_run:
        for result in checked:
            tell(f"{result} (server dry run)")
        return []
    jobs = {}
    for manifest in manifests:
        result = await applier.apply(manifest)
        tell(str(result))
        if kind := kind_of(manifest):
            found = FoundJob(kind, result.body)
            jobs[found.uid] = found
            if read_state(found)[0].terminal:
                warn(f"{found.reference} has already ended and will not run again; delete it first, or rename it")
    return list(jobs.values())
