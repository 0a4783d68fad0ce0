"""Trying jobs in a sandbox that lives only as long as they do."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from shunter.cli.checks.review import Review
from shunter.cli.jobs.following import await_outcome
from shunter.cli.jobs.logs.sources import LogOptions
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.reporting import print_job_report
from shunter.cli.jobs.sandbox_prerequisites import create_prerequisites, missing_runtimes, pod_specs
from shunter.cli.jobs.session import Session, in_session
from shunter.cli.jobs.submitting import lint, submit
from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import CommandError, console, remark, warn
from shunter.cli.local_cluster import local_cluster
from shunter.cli.manifests import Manifest, ManifestError
from shunter.controller.api.description import Job
from shunter.controller.api.options import Options
from shunter.controller.api.quantity import pod_requests
from shunter.controller.planning.waiting import EXPECTED_REASONS
from shunter.controller.view.job import JobView
from shunter.controller.view.job_report import JobReport
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.node.capabilities import CAPACITY, ignored_settings
from shunter.sandbox.node.mounts import can_mount
from shunter.sandbox.node.volumes import provided_mounts

T = TypeVar("T")

OPTIONS = Options(pytorch_init_image="")
"""As the sandbox starts its operator."""
STUCK_SECONDS = 15
_PASSING_REASONS = (EXPECTED_REASONS - {"SchedulingGated"}) | {"CrashLoopBackOff", "StuckTerminating"}
_HEALTH_CHECK_SECONDS = 0.5


def run_in_sandbox(
    manifests: Sequence[Manifest], *, ignore_devices: bool = False, timeout: float | None = None
) -> ExitCode:
    """Check the manifests, apply them in a new sandbox, and follow their jobs to the end."""
    runtimes = missing_runtimes(manifests)
    reviews = lint([*runtimes, *manifests], OPTIONS)
    _check_limits(reviews, ignore_devices)

    async def work(session: Session) -> ExitCode:
        session = replace(session, lasting=False)
        await submit(session, runtimes, aside=True)
        jobs = await submit(session, manifests, aside=True)
        impatience, latest = _Impatience(ignore_devices), dict[str, JobView]()

        def observe(view: JobView) -> None:
            latest[view.found.uid] = view
            impatience(view)

        outcome = await await_outcome(session, jobs, timeout=timeout, logs=LogOptions(), observe=observe)
        # Afterwards there is no cluster for `shunter report` to ask.
        for view in (view for view in latest.values() if view.state.ledger.incidents):
            remark("")
            print_job_report(JobReport(view), console(stderr=True))
        return outcome

    with local_cluster(ignore_devices=ignore_devices) as cluster:
        create_prerequisites(cluster.control_plane, manifests, [each.job for each in reviews if each.job])
        return run_beside(cluster.control_plane, work)


def _check_limits(reviews: Sequence[Review], ignore_devices: bool) -> None:
    """Refuse what would wait for ever, and name what the node will ignore, before anything is started."""
    for each in reviews:
        manifest = each.manifest
        if each.job and (obstacle := _obstacle(each.job, ignore_devices)):
            raise ManifestError(manifest.file, manifest.line, f"{manifest.kind}/{manifest.name}: {obstacle}")
    for job in (each.job for each in reviews if each.job):
        _warn_of_limits(job)


def _obstacle(job: Job, ignore_devices: bool) -> str | None:
    if job.blocked_reason:
        return "its runtime is not among the files; give that manifest too"
    if job.suspend:
        return "it is suspended, and nothing here would resume it"
    for group, spec in pod_specs(job).items():
        devices = [name for name, amount in pod_requests(spec).items() if amount and name not in CAPACITY]
        devices += [f"the resource claim {claim.get('name')}" for claim in spec.get("resourceClaims") or ()]
        if devices and not ignore_devices:
            return f"{group} asks for {devices[0]}, which the sandbox lacks; --ignore-devices runs it without"
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            if not container.get("command"):
                return f"container {container['name']} of {group} needs a command: the sandbox ignores images"
    return None


def _warn_of_limits(job: Job) -> None:
    specs = pod_specs(job).values()
    if ignored := dict.fromkeys(setting for spec in specs for setting in ignored_settings(spec)):
        warn(f"{job.ref.name} runs without these, which the sandbox lacks: {', '.join(ignored)}")
    mounts = (each for spec in specs for container in spec["containers"] for each in provided_mounts(spec, container))
    if (paths := dict.fromkeys(mount["mountPath"] for mount, _ in mounts)) and not can_mount():
        warn(
            f"this machine allows no mount namespace, so {job.ref.name} finds {', '.join(paths)} only through "
            "its command, its variables and workingDir, and not by a path that is written in its code"
        )


def run_beside(plane: ControlPlane, work: Callable[[Session], Awaitable[T]]) -> T:
    """The event loop gets a thread, so that this one can take signals and notice a program that has died."""
    with start_blocking_portal() as portal:
        outcome = portal.start_task_soon(in_session, Target(str(plane.kubeconfig)), work)
        while not outcome.done():
            plane.check_running()
            with suppress(TimeoutError):
                outcome.exception(_HEALTH_CHECK_SECONDS)
        return outcome.result()


class _Impatience:
    """Nobody else is in this cluster to mend what a job waits for."""

    def __init__(self, ignore_devices: bool) -> None:
        self._ignore_devices = ignore_devices
        self._stuck_since: dict[str, float] = {}

    def __call__(self, view: JobView) -> None:
        waiting, now = view.state.ledger.waiting, anyio.current_time()
        if not waiting or waiting.reason in _PASSING_REASONS:
            self._stuck_since.pop(view.found.uid, None)
        elif now - self._stuck_since.setdefault(view.found.uid, now) >= STUCK_SECONDS:
            unplaced = waiting.reason == "Unschedulable" and not self._ignore_devices
            advice = "\nWith --ignore-devices, the sandbox's node takes every pod." if unplaced else ""
            raise CommandError(f"{view.found.reference} cannot run in the sandbox: {waiting.message}{advice}")
