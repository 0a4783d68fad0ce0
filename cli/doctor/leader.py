"""Whether each install of Shunter has a process that acts on jobs."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

import anyio

from shunter.cli import run
from shunter.cli.doctor.cluster import Cluster
from shunter.cli.doctor.deployments import Deployment, Operator
from shunter.cli.doctor.findings import Finding, Status
from shunter.controller.api.values import JsonObject, parse_duration, parse_time
from shunter.informers.resources import LEASES

_POLL_SECONDS = 0.25
_MAX_WAIT_SECONDS = 30.0


def lease_of(install: Operator) -> tuple[str, str] | None:
    """Return its Lease's namespace and name, or None if it elects no leader."""
    deployment = install.deployment
    if deployment.last_flag("leader-elect").lower() not in ("true", "t", "1", "yes", "y", "on"):
        return None
    name = _setting(deployment, "leader-election-id")
    return deployment.variable("MY_POD_NAMESPACE") or deployment.namespace, name


def _setting(deployment: Deployment, flag: str) -> str:
    return deployment.last_flag(flag) or str(
        next(each for each in run.command.params if f"--{flag}" in each.opts).default
    )


async def check_leader(cluster: Cluster) -> AsyncIterator[Finding]:
    installs = await cluster.installs()
    for install in installs:
        yield await _leader_of(cluster, install)
    if not installs:
        await cluster.require_all_deployments()
        yield Finding(Status.NOTE, "NotInstalled", "No Deployment runs Shunter, so there is no leader to look for")


async def _leader_of(cluster: Cluster, install: Operator) -> Finding:
    deployment = install.deployment
    kubectl = f"kubectl --namespace {deployment.namespace}"

    def no_leader(why: str, remedy: str = "") -> Finding:
        look = f"Read `{kubectl} describe deployment {deployment.name}` and `{kubectl} logs deploy/{deployment.name}`."
        return Finding(Status.PROBLEM, "NoLeader", f"Nothing acts on the jobs of {install}: {why}", remedy or look)

    if not deployment.replicas:
        return no_leader("it is scaled to zero", f"Run `{kubectl} scale deployment {deployment.name} --replicas 1`.")
    if not (place := lease_of(install)):
        if deployment.replicas > 1:
            message = f"{install} has {deployment.replicas} replicas and elects no leader, so all act on each job"
            return Finding(Status.PROBLEM, "NoLeaderElection", message, "Give it the flag --leader-elect.")
        if not deployment.ready_replicas:
            return no_leader("its pod is not ready")
        return Finding(Status.OK, "Passed", f"{install} has one ready pod, and needs no Lease")

    what = f"the Lease {'/'.join(place)}"
    lease = await _lease_spec(cluster, place)
    if lease is None:
        return no_leader(f"{what} does not exist")
    if not _looks_current(lease) and not (lease := await _next_renewal(cluster, place, lease, deployment)):
        return no_leader(f"nobody renews {what}")
    return Finding(Status.OK, "Passed", f"{lease['holderIdentity']} holds {what}")


async def _lease_spec(cluster: Cluster, place: tuple[str, str]) -> JsonObject | None:
    lease = await cluster.find(LEASES, *place)
    return None if lease is None else lease.get("spec", {})


def _looks_current(lease: JsonObject) -> bool:
    renewed = parse_time(lease.get("renewTime"))
    if not (renewed and lease.get("holderIdentity")):
        return False
    return bool(0 <= (datetime.now(UTC) - renewed).total_seconds() < lease.get("leaseDurationSeconds", 0))


async def _next_renewal(
    cluster: Cluster, place: tuple[str, str], old: JsonObject, deployment: Deployment
) -> JsonObject | None:
    """This machine's clock may be wrong, so a Lease counts as expired only if it also stays unchanged for a while."""
    try:
        seconds = min(2 * parse_duration(_setting(deployment, "leader-election-retry-period")), _MAX_WAIT_SECONDS)
    except ValueError:
        # With such a flag the operator does not start.
        return None
    give_up_at = anyio.current_time() + seconds
    while anyio.current_time() < give_up_at:
        await anyio.sleep(_POLL_SECONDS)
        lease = await _lease_spec(cluster, place)
        if lease and lease != old and lease.get("holderIdentity"):
            return lease
    return None
