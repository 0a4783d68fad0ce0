"""The list of checks, and the rule that one which could not be finished has not passed."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from shunter.cli.doctor.cluster import Cluster, NotCheckedError
from shunter.cli.doctor.crds import check_crds
from shunter.cli.doctor.findings import Finding, Status, worst
from shunter.cli.doctor.gang import check_gang_schedulers
from shunter.cli.doctor.kueue import check_kueue, check_mpijob_v2beta1
from shunter.cli.doctor.leader import check_leader
from shunter.cli.doctor.other_operators import check_operators, check_webhooks
from shunter.cli.doctor.version import check_version
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.transport import TransportError

Check = Callable[[Cluster], AsyncIterator[Finding]]

CHECKS: dict[str, tuple[Check, str]] = {
    "kubernetes": (check_version, "Kubernetes is new enough"),
    "crds": (check_crds, "No CRD is missing, stale or another project's"),
    "operators": (check_operators, "No other operator runs the same kinds"),
    "webhooks": (check_webhooks, "No webhook of another operator, or without its Service, is on these kinds"),
    "kueue": (check_kueue, "Nothing that Shunter installs makes Kueue exit"),
    "mpijob-v2beta1": (check_mpijob_v2beta1, "There is no MPIJob CRD that serves v1 alone"),
    "gang-scheduler": (check_gang_schedulers, "No gang scheduler that is asked for is missing"),
    "leader": (check_leader, "Every install has a leader"),
}
"""By name: the check, and what it means if the check ends with nothing to say."""


@dataclass(frozen=True, slots=True)
class Result:
    name: str
    findings: list[Finding]

    @property
    def status(self) -> Status:
        return worst(finding.status for finding in self.findings)


async def run_checks(cluster: Cluster) -> list[Result]:
    # Anyone who is signed in may read this. If it fails there is no cluster to check, which is told in one line.
    await cluster.document("/apis")
    return [Result(name, await _findings(check, passed, cluster)) for name, (check, passed) in CHECKS.items()]


async def _findings(check: Check, passed: str, cluster: Cluster) -> list[Finding]:
    findings = []
    try:
        async for finding in check(cluster):
            findings.append(finding)
    except ForbiddenError as error:
        findings.append(Finding(Status.UNCHECKED, "Forbidden", error.message, "Ask someone who has that right."))
    except (ApiError, TransportError) as error:
        findings.append(Finding(Status.UNCHECKED, "RequestFailed", str(error), "Try again."))
    except NotCheckedError as error:
        findings.append(Finding(Status.UNCHECKED, "Unknown", str(error), error.remedy))
    return findings or [Finding(Status.OK, "Passed", passed)]
