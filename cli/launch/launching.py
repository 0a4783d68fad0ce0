"""The steps of a launch: find the runtime, pack the folder, check and create the job, and follow it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace as evolve

import click
from rich.filesize import decimal

from shunter.cli.jobs.following import await_outcome
from shunter.cli.jobs.in_sandbox import run_in_sandbox
from shunter.cli.jobs.logs.sources import LogOptions
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.session import Session, run
from shunter.cli.jobs.submitting import lint, submit
from shunter.cli.jobs.target import Target, program_name
from shunter.cli.jobs.terminal import CommandError, print_data, remark, warn
from shunter.cli.launch.archive import pack, secrets_for
from shunter.cli.launch.entrypoint import default_name, entrypoint
from shunter.cli.launch.folder import Folder, read_folder
from shunter.cli.launch.request import LaunchRequest
from shunter.cli.launch.trainjob import train_job
from shunter.cli.manifests.manifest import Manifest, Place
from shunter.cli.manifests.writing import dump_yaml
from shunter.cli.sandbox_runtimes import default_runtimes
from shunter.controller.api.values import JsonObject, counted, is_dns_1035_label, shorten, suggestion
from shunter.controller.kinds.trainjob.runtime import read_runtime
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES, TRAIN_JOBS, TRAINING_RUNTIMES
from shunter.controller.view.job import FoundJob
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.resources import NAMESPACES, Resource

_NAMED_IN_A_REMARK = 10
_POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_UNPRIVILEGED_USER = 1000


def launch_in_cluster(
    target: Target, request: LaunchRequest, *, replace: bool, detach: bool, timeout: float | None
) -> ExitCode:
    async def work(session: Session) -> ExitCode:
        manifests = await _prepare(session, request)
        await _check_name_is_free(session, request, replace=replace)
        (job,) = await submit(session, manifests, replace=replace, aside=not detach)
        if detach:
            _say_how_to_return(session, job)
            return ExitCode.OK
        try:
            return await await_outcome(session, [job], timeout=timeout, logs=LogOptions())
        except asyncio.CancelledError:
            _say_how_to_return(session, job)
            raise

    return run(target, work)


def preview(target: Target, request: LaunchRequest, output: str | None, *, replace: bool) -> None:
    async def work(session: Session) -> list[JsonObject]:
        manifests = await _prepare(session, request)
        # A manifest to keep may be for later, when the job that has its name now is gone.
        await _check_name_is_free(session, request, replace=replace or bool(output))
        await submit(session, manifests, dry_run=True, replace=True, aside=bool(output))
        return [manifest.body for manifest in manifests]

    objects = run(target, work)
    if output == "yaml":
        click.echo(dump_yaml(objects), nl=False)
    elif output:
        print_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)


def launch_locally(request: LaunchRequest, timeout: float | None) -> ExitCode:
    runtimes = default_runtimes()
    if request.runtime not in runtimes:
        raise _unknown_runtime(request.runtime, list(runtimes))
    if request.secrets:
        raise CommandError("the sandbox has none of your cluster's Secrets; pass those variables with --env")
    # The sandbox has no queue that could admit the job, and runs every command as the user.
    manifests = _manifests(evolve(request, queue=None, run_as_user=None), runtimes[request.runtime])
    return run_in_sandbox(manifests, ignore_devices=True, timeout=timeout)


async def _prepare(session: Session, request: LaunchRequest) -> list[Manifest]:
    runtime = await _find_runtime(session, request.runtime)
    if not request.run_as_user and await _is_restricted(session) and not _runs_as_non_root(runtime):
        remark(f"Namespace {session.namespace} is restricted, so the pods run with --run-as-user {_UNPRIVILEGED_USER}")
        request = evolve(request, run_as_user=_UNPRIVILEGED_USER)
    manifests = _manifests(request, runtime)
    lint([_manifest(runtime), *manifests], namespace=session.namespace)
    return manifests


def _manifests(request: LaunchRequest, runtime_body: JsonObject) -> list[Manifest]:
    """The Secrets come first, so that `kubectl create` has made them by the time that the job starts."""
    name, runtime = request.name or default_name(request.command), read_runtime(runtime_body)
    if not is_dns_1035_label(name):
        raise CommandError(f"{shorten(name, 70)!r} is not a job's name; use lower-case letters, digits and '-'")
    try:
        folder = read_folder(request.folder, exclude=request.exclude, include=request.include)
        start = entrypoint(request.command, folder, torchrun=runtime.policy == "torch")
        archive = pack(folder)
    except OSError as error:
        raise CommandError(f"cannot read {error.filename}: {error.strerror}; leave it out with --exclude") from None
    secrets = list(secrets_for(name, archive))
    job = train_job(name, request, runtime, start, [secret["metadata"]["name"] for secret in secrets])
    try:
        dump_yaml([job])
    except UnicodeEncodeError:
        raise CommandError("an argument or a variable is not UTF-8, which Kubernetes cannot pass on") from None
    _describe(folder, len(archive))
    return [_manifest(body) for body in (*secrets, job)]


def _manifest(body: JsonObject) -> Manifest:
    return Manifest(body, "launch", Place(0))


def _describe(folder: Folder, size: int) -> None:
    remark(f"Packed {counted(len(folder.files), 'file')} of {folder.root} into {decimal(size)}")
    if folder.environments:
        remark(f"Left out as Python environments, since packages come from the image: {_listed(folder.environments)}")
    if folder.credentials:
        warn(f"left out as credentials: {_listed(folder.credentials)}; use --secret, or --include with the exact path")
    if folder.outward_links:
        warn(f"these links lead out of the folder, and their targets are not shipped: {_listed(folder.outward_links)}")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_IN_A_REMARK
    return ", ".join(names[:_NAMED_IN_A_REMARK]) + (f" and {more} more" if more > 0 else "")


async def _find(session: Session, resource: Resource, name: str) -> JsonObject | None:
    with suppress(NotFoundError, ValueError):
        return await session.client.get(resource, session.namespace, name)
    return None


async def _find_runtime(session: Session, name: str) -> JsonObject:
    known: list[str] = []
    for resource in (TRAINING_RUNTIMES, CLUSTER_TRAINING_RUNTIMES):
        if runtime := await _find(session, resource, name):
            return runtime
        with suppress(NotFoundError, ForbiddenError):
            known += [each["metadata"]["name"] for each in await session.client.list(resource, session.namespace)]
    if not known:
        raise CommandError("this cluster has no runtime for TrainJobs; install the charts shunter and shunter-runtimes")
    raise _unknown_runtime(name, known)


def _unknown_runtime(name: str, known: Sequence[str]) -> CommandError:
    hint = suggestion(name, known) or f"; give --runtime with one of {_listed(known)}"
    return CommandError(f"there is no runtime {shorten(name, 70)!r}{hint}")


async def _is_restricted(session: Session) -> bool:
    with suppress(ForbiddenError):
        namespace = await _find(session, NAMESPACES, session.namespace) or {"metadata": {}}
        metadata: Mapping[str, JsonObject] = namespace["metadata"]
        # OpenShift chooses each namespace's users itself, and refuses any other.
        chooses_users = "openshift.io/sa.scc.uid-range" in metadata.get("annotations", {})
        return metadata.get("labels", {}).get(_POD_SECURITY_LABEL) == "restricted" and not chooses_users
    return False


def _runs_as_non_root(runtime: JsonObject) -> bool:
    pods = [template["spec"] for _, template in read_runtime(runtime).roles]
    parts = (part for pod in pods for part in (pod, *pod.get("containers", ())))
    return any((part.get("securityContext") or {}).get("runAsNonRoot") for part in parts)


async def _check_name_is_free(session: Session, request: LaunchRequest, *, replace: bool) -> None:
    if request.name and not replace and await _find(session, TRAIN_JOBS, request.name):
        raise CommandError(f"trainjob/{request.name} exists; give --replace to delete it first, or another --name")


def _say_how_to_return(session: Session, job: FoundJob) -> None:
    follow = session.target.command_line(program_name(), "logs", job.reference, "-f")
    remark(f"{job.reference} goes on. Follow it: {follow}")
    remark(f"Stop it: {session.target.command_line(program_name(), 'delete', job.reference)}")
