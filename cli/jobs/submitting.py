"""Submitting files: checking them, applying them, and saying what will not take effect."""

from collections.abc import Callable, Sequence

from shunter.cli.checks.review import Review, review
from shunter.cli.jobs.applying import Applied, Applier, kind_of
from shunter.cli.jobs.deleting import delete_jobs, until_gone
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.shipped_folders import is_part_of, is_part_of_any
from shunter.cli.jobs.target import program_name
from shunter.cli.jobs.terminal import CommandError, remark, say, warn
from shunter.cli.jobs.uploading import apply_with_folder
from shunter.cli.manifests import Manifest, read_manifests
from shunter.controller.api.options import Options
from shunter.controller.planning.edits import pod_digest
from shunter.controller.view.job import FoundJob, read_state
from shunter.controller.view.reader import ViewReader

# These warn of what only `lint` cannot know, or of what only `kubectl apply` cannot do.
_NO_CONCERN_HERE = ("spec.runtimeRef", "metadata.generateName")


def read_files(
    paths: Sequence[str], *, recursive: bool, need_job: bool, read: Callable[..., list[Manifest]] = read_manifests
) -> list[Manifest]:
    manifests = read(paths, recursive=recursive)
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
    session: Session,
    manifests: Sequence[Manifest],
    *,
    dry_run: bool = False,
    replace: bool = False,
    aside: bool = False,
) -> list[FoundJob]:
    """Apply all, or if the server objects to any, none.

    `replace` first deletes the jobs that exist. `aside` leaves standard output to the logs.
    """
    applier, tell = Applier(session), remark if aside else say
    checked = await applier.dry_run(manifests, replace=replace)
    if dry_run:
        for result in checked:
            tell(f"{result} (server dry run)")
        return []
    if replace:
        before = ((kind_of(manifest), result.before) for manifest, result in zip(manifests, checked, strict=True))
        existing = [FoundJob(kind, body) for kind, body in before if kind and body]
        await delete_jobs(session, existing, tell)
        await until_gone(session, existing)
    jobs, applied = {}, list[Applied]()
    for manifest in (each for each in manifests if not is_part_of_any(each, manifests)):
        kind = kind_of(manifest)
        if folder := [each for each in manifests if kind and is_part_of(each, manifest)]:
            result = await apply_with_folder(session, applier, manifest, folder, applied)
        else:
            result = await applier.apply(manifest, applied)
        applied.append(result)
        tell(str(result))
        if kind:
            found = FoundJob(kind, result.body)
            jobs[found.uid] = found
            await _warn_if_without_effect(session, found, edited=result.verb == "configured")
    return list(jobs.values())


async def _warn_if_without_effect(session: Session, found: FoundJob, *, edited: bool) -> None:
    state, _ = read_state(found)
    if state.terminal:
        warn(f"{found.reference} has already ended and will not run again; give --replace, or rename it")
    elif await _leaves_pods_behind(session, found) if edited else state.ledger.outdated_pods:
        target = session.target_for(found.namespace) or session.target
        restart = target.command_line(program_name(), "restart", found.reference)
        warn(
            f"the running pods of {found.reference} keep their old spec. The edit would take effect when a pod is "
            f"next replaced, as after a crash. Apply it now with: {restart}"
        )


async def _leaves_pods_behind(session: Session, found: FoundJob) -> bool:
    (view,) = await ViewReader(session.client, found.namespace).views([found])
    live = ((pod, group) for pod, group, _ in view.placed_pods() if not (pod.ended or pod.terminating))
    running = not (view.job.suspend or view.job.blocked_reason)
    return running and any(pod.digest not in ("", pod_digest(view.job, group)) for pod, group in live)
