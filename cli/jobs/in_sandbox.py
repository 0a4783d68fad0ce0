"""Trying jobs in a sandbox that lives only as long as they do."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from shunter.cli.checks.review import Review
from shunter.cli.jobs.following import await_outcome
from shunter.cli.jobs.logs.sources import LogOptions
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.session import Session, in_session
from shunter.cli.jobs.submitting import submit
from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import CommandError, warn
from shunter.cli.manifests import Manifest, ManifestError
from shunter.controller.api.description import Job, PodRevision
from shunter.controller.api.options import Options
from shunter.controller.api.quantity import is_gpu, pod_requests
from shunter.controller.planning.waiting import EXPECTED_REASONS
from shunter.controller.view.job import JobView
from shunter.sandbox.admin import NAMESPACES, SERVICE_ACCOUNTS
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.node.capabilities import ignored_settings

T = TypeVar("T")

OPTIONS = Options(pytorch_init_image="")
"""As the sandbox starts its operator."""
STUCK_SECONDS = 15
_PASSING_REASONS = (EXPECTED_REASONS - {"SchedulingGated"}) | {"CrashLoopBackOff", "StuckTerminating"}
_HEALTH_CHECK_SECONDS = 0.5


def check_limits(reviews: Sequence[Review]) -> None:
    """Refuse what would wait for ever, and name what the node will ignore, before anything is started."""
    for each in reviews:
        manifest = each.manifest
        if each.job and (obstacle := _obstacle(each.job)):
            raise ManifestError(manifest.file, manifest.line, f"{manifest.kind}/{manifest.name}: {obstacle}")


def _obstacle(job: Job) -> str | None:
    if job.blocked_reason:
        return "its runtime is not among the files; give that manifest too"
    if job.suspend:
        return "it is suspended, and nothing here would resume it"
    ignored: dict[str, None] = {}
    for group in (group for group in job.groups if group.size):
        spec = group.render_pod(0, PodRevision())["spec"]
        if gpus := [name for name, amount in pod_requests(spec).items() if amount and is_gpu(name)]:
            return f"{group.name} asks for {gpus[0]}, and the sandbox has no GPU"
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            if not container.get("command"):
                return f"container {container['name']} of {group.name} needs a command: the sandbox ignores images"
        ignored |= dict.fromkeys(ignored_settings(spec))
    if ignored:
        warn(f"{job.ref.name} runs without these, which the sandbox lacks: {', '.join(ignored)}")
    return None


def try_jobs(plane: ControlPlane, manifests: Sequence[Manifest], timeout: float | None) -> ExitCode:
    _create_namespaces(plane, manifests)

    async def work(session: Session) -> ExitCode:
        session = replace(session, lasting=False)
        jobs = await submit(session, manifests, aside=True)
        return await await_outcome(session, jobs, timeout=timeout, logs=LogOptions(), observe=_Impatience())

    return run_beside(plane, work)


def run_beside(plane: ControlPlane, work: Callable[[Session], Awaitable[T]]) -> T:
    """The event loop gets a thread, so that this one can take signals and notice a program that has died."""
    with start_blocking_portal() as portal:
        outcome = portal.start_task_soon(in_session, Target(str(plane.kubeconfig)), work)
        while not outcome.done():
            plane.check_running()
            with suppress(TimeoutError):
                outcome.exception(_HEALTH_CHECK_SECONDS)
        return outcome.result()


def _create_namespaces(plane: ControlPlane, manifests: Sequence[Manifest]) -> None:
    """A file written for a real cluster takes its namespace for granted."""
    own = {manifest.name for manifest in manifests if manifest.kind == NAMESPACES.kind}
    for name in {manifest.namespace for manifest in manifests} - own - {""}:
        if not plane.api.find(NAMESPACES, None, name):
            plane.api.create(NAMESPACES, None, {"metadata": {"name": name}})
            account = partial(plane.api.find, SERVICE_ACCOUNTS, name, "default")
            plane.processes["operator"].wait_until(account, "the namespace's service account")


class _Impatience:
    """Nobody else is in this cluster to mend what a job waits for."""

    def __init__(self) -> None:
        self._stuck_since: dict[str, float] = {}

    def __call__(self, view: JobView) -> None:
        waiting, now = view.state.ledger.waiting, anyio.current_time()
        if not waiting or waiting.reason in _PASSING_REASONS:
            self._stuck_since.pop(view.found.uid, None)
        elif now - self._stuck_since.setdefault(view.found.uid, now) >= STUCK_SECONDS:
            raise CommandError(f"{view.found.reference} cannot run in the sandbox: {waiting.message}")
