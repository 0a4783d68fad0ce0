"""What Kueue sees of a v1 job, so that no pod runs outside the quota that it has reserved."""

from collections.abc import Mapping
from dataclasses import replace

from shunter.controller.api.fields import Fields
from shunter.controller.api.state import JobState
from shunter.controller.api.values import Problem
from shunter.controller.api.well_known import queue_of
from shunter.controller.frameworks.base import Framework, Role, Workload

_POD_SET_LABEL = "kueue.x-k8s.io/podset"


def is_queued(workload: Workload) -> bool:
    """Kueue can be told to manage jobs that name no queue. It labels the templates of every job that it admits."""
    return bool(queue_of({"metadata": workload.metadata})) or _is_admitted(workload.roles)


def _is_admitted(roles: Mapping[str, Role]) -> bool:
    labels = ((role.template.get("metadata") or {}).get("labels") or {} for role in roles.values())
    return any(_POD_SET_LABEL in each for each in labels)


def at_admitted_size(roles: dict[str, Role], state: JobState, spec: Fields, replica_map: str) -> dict[str, Role]:
    """Kueue answers a change of size by suspending the job and queueing it anew. Until then, no role may grow."""
    if not (state.active and state.ledger.groups and _is_admitted(roles)):
        return roles
    held = {}
    for name, role in roles.items():
        if role.replicas > (size := state.ledger.group(name).size):
            message = f"stays at {size} until Kueue has suspended the job and admitted it at the new size"
            spec.refuse(f"{replica_map}[{name}].replicas", message)
            held[name] = replace(role, replicas=size)
    return roles | held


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
