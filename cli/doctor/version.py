"""Whether Kubernetes is new enough."""

import re
from collections.abc import AsyncIterator

from shunter.cli.doctor.cluster import Cluster, NotCheckedError
from shunter.cli.doctor.findings import Finding, Status
from shunter.controller.api.values import JsonObject

OLDEST = (1, 30)


async def check_version(cluster: Cluster) -> AsyncIterator[Finding]:
    yield version_finding(await cluster.document("/version"))


def version_finding(info: JsonObject) -> Finding:
    # A server that emulates an older release has only that release's features.
    emulated = f"{info['emulationMajor']}.{info['emulationMinor']}" if info.get("emulationMinor") else ""
    needed = ".".join(map(str, OLDEST))
    if not (number := re.match(r"v?(\d+)\.(\d+)", emulated or str(info.get("gitVersion")))):
        raise NotCheckedError(f"The server calls its version {info.get('gitVersion')!r}", f"See that it is {needed}+.")
    running = f"Kubernetes {number[1]}.{number[2]}"
    if (int(number[1]), int(number[2])) >= OLDEST:
        return Finding(Status.OK, "Passed", f"{running} is new enough")
    message = f"{running} is too old for the validation rules in Shunter's CRDs"
    return Finding(Status.PROBLEM, "KubernetesTooOld", message, f"Upgrade the cluster to {needed} or later.")
