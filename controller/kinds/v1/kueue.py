"""What Kueue sees of a v1 job, so that no pod runs outside the quota that it has reserved."""

from shunter.controller.api.values import Problem
from shunter.controller.api.well_known import queue_of
from shunter.controller.frameworks.base import Framework, Workload

_POD_SET_LABEL = "kueue.x-k8s.io/podset"


def is_queued(workload: Workload) -> bool:
    """Kueue can be told to manage jobs that name no queue. It labels the templates of every job that it admits."""
    labels = ((role.template.get("metadata") or {}).get("labels") or {} for role in workload.roles.values())
    return bool(queue_of({"metadata": workload.metadata})) or any(_POD_SET_LABEL in each for each in labels)


def uncounted_roles(framework: Framework) -> list[Problem]:
    """Kueue knows each kind's roles in one spelling, and passes over any other without a word."""
    spec = framework.workload.spec
    proper = {name.lower(): name for name in framework.role_names}
    written = spec.raw.get(framework.replica_map)
    problems = []
    for key, entry in written.items() if isinstance(written, dict) else ():
        name = proper.get(key.lower())
        if key == name or not (name or framework.any_role) or (isinstance(entry, dict) and entry.get("replicas") == 0):
            continue
        remedy = f"write it as {name}" if name else f"use one of {', '.join(framework.role_names)}"
        path = f"{spec.path_of(framework.replica_map)}[{key}]"
        problems.append(Problem(path, f"Kueue would reserve no quota for this role's pods; {remedy}"))
    return problems
