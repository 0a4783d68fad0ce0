"""What Kueue sees of a v1 job, so that no pod runs outside the quota that it has reserved.

A queue label alone proves little, since Kueue's integration for most kinds is off by default, and it can be told to
manage jobs that name no queue. But Kueue suspends each job that it manages, and labels its templates on admission.
"""

from collections.abc import Mapping
from dataclasses import replace

from shunter.controller.api.fields import Fields
from shunter.controller.api.kind import Context
from shunter.controller.api.values import Problem
from shunter.controller.api.well_known import queue_of
from shunter.controller.frameworks.base import Framework, Role, Workload

_POD_SET_LABEL = "kueue.x-k8s.io/podset"
_EDITS_TO_READMIT = 3
"""A change of size, Kueue's suspension, and its next admission each raise the job's generation."""


def is_admitted(roles: Mapping[str, Role]) -> bool:
    labels = ((role.template.get("metadata") or {}).get("labels") or {} for role in roles.values())
    return any(_POD_SET_LABEL in each for each in labels)


def names_a_queue(workload: Workload) -> bool:
    return bool(queue_of({"metadata": workload.metadata}))


def at_admitted_size(
    roles: dict[str, Role], generation: int, context: Context, spec: Fields, replica_map: str
) -> dict[str, Role]:
    """Kueue answers a change of size by suspending the job and queueing it anew. Until then, no role may grow.

    We may miss that suspension, if it is brief or we are away. The job's generation then tells that it is over.
    """
    ledger = context.state.ledger
    edits = generation - ledger.admitted_generation
    if not (ledger.admitted_generation and edits < _EDITS_TO_READMIT and context.state.active and is_admitted(roles)):
        return roles
    held = {}
    for name, role in roles.items():
        if role.replicas > (size := ledger.group(name).size):
            message = f"stays at {size} until Kueue has suspended the job and admitted it at the new size"
            spec.refuse(f"{replica_map}[{name}].replicas", message)
            held[name] = replace(role, replicas=size)
    return roles | held


def admitted_generation(workload: Workload) -> int:
    """Return the job's generation when we first saw it admitted at its present size, or 0 if it is not admitted."""
    if not is_admitted(workload.roles):
        return 0
    state = workload.context.state
    same_size = all(role.replicas == state.ledger.group(name).size for name, role in workload.roles.items())
    return (state.ledger.admitted_generation if same_size and state.active else 0) or workload.ref.generation


def uncounted_roles(framework: Framework, *, suspend: bool) -> list[Problem]:
    """Kueue knows each kind's roles in one spelling, and passes over any other without a word."""
    workload, spec = framework.workload, framework.workload.spec
    awaits_admission = names_a_queue(workload) and suspend and not workload.context.has_started
    written = spec.raw.get(framework.replica_map)
    if not (isinstance(written, dict) and (awaits_admission or is_admitted(workload.roles))):
        return []
    proper, problems = {name.lower(): name for name in framework.role_names}, []
    for key, entry in written.items():
        name = proper.get(key.lower())
        if key == name or not (name or framework.any_role) or (isinstance(entry, dict) and entry.get("replicas") == 0):
            continue
        remedy = f"write it as {name}" if name else f"use one of {', '.join(framework.role_names)}"
        path = f"{spec.path_of(framework.replica_map)}[{key}]"
        problems.append(Problem(path, f"Kueue would reserve no quota for this role's pods; {remedy}"))
    return problems
