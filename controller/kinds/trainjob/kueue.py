"""What Kueue reserves for a TrainJob, so that the job never starts with more.

Kueue works that out with Kubeflow Trainer's code. It reads the live runtime where we read the job's snapshot, and it
replaces the resources of the training container where we merge them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.quantity import format_amounts, pod_requests
from shunter.controller.api.values import JsonObject, Problem, counted
from shunter.controller.api.well_known import queue_of
from shunter.controller.frameworks.policies.mpi import MpiSettings
from shunter.controller.frameworks.policies.policy import NODE, Trainer
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole, replace_node_resources
from shunter.controller.kinds.trainjob.patches import KUEUE_MANAGER
from shunter.controller.kinds.trainjob.runtime import Runtime
from shunter.controller.kinds.trainjob.snapshot import live_runtime, snapshot_key
from shunter.controller.kinds.trainjob.spec import JobSpec

EXCEEDS_RESERVATION = "ExceedsReservation"


class _PodSet(NamedTuple):
    pods: int
    pod_spec: JsonObject


class _Excess(NamedTuple):
    field: str
    """The field of `spec.trainer` that bears on it, if any."""
    fact: str


def is_queued(body: JsonObject, spec: JobSpec, context: Context) -> bool:
    """A queue label alone proves little: Kueue's integration may be off, and Kueue can manage jobs that have none.

    With the integration on, every job gets a patch from Kueue, and a job that it admits has each role in that patch.
    """
    patches = [patch for patch in spec.runtime_patches if patch.manager == KUEUE_MANAGER]
    if queue_of(body):
        # A file has not been through Kueue's webhook yet, and `lint` should say what would happen to it in the queue.
        is_a_file = not (body.get("metadata") or {}).get("resourceVersion")
        return bool(patches) or is_a_file or (spec.suspend and not context.has_started)
    return any(each.training_runtime_spec.template.spec.replicated_jobs for each in patches)


def without_empty_lists(spec: JobSpec) -> JobSpec:
    """Kueue's first write drops an empty `command` or `args`, perhaps before we have seen it. So it never counts."""
    trainer = spec.trainer
    return replace(spec, trainer=replace(trainer, command=trainer.command or None, args=trainer.args or None))


def check_reservation(layout: Layout, stored: Trainer, context: Context) -> tuple[list[Problem], Waiting | None]:
    """Return what fails a queued job, or what holds it. `stored` is `spec.trainer` as Kueue reads it.

    A job that never ran fails, which gives its quota back. One that ran and was evicted has work to lose, and waits.
    """
    ledger, spec, resource = context.state.ledger, layout.spec, layout.spec.runtime_ref.resource
    held = ledger.waiting is not None and ledger.waiting.reason == EXCEEDS_RESERVATION
    resuming = not spec.suspend and (context.state.suspended or held)
    if resource is None or (context.has_started and not resuming):
        return [], None
    named = f"{resource.kind} {spec.runtime_ref.name}"
    live = (
        live_runtime(layout.ref, resource, spec.runtime_ref.name, context)
        if context.can_see(resource)
        else layout.runtime
    )
    if spec.suspend and (live is None or live.spec != layout.runtime.spec):
        # The runtime may change again before the job is admitted.
        return [], None
    if live is None:
        message = f"{named} is gone, so what Kueue has reserved is unknown; create it again, or delete the job"
        return [], Waiting(reason=EXCEEDS_RESERVATION, message=message)

    own = list(_excesses(layout, _pod_sets(layout.runtime, stored)))
    problems = []
    for excess in _excesses(layout, _pod_sets(live, stored)):
        if excess in own:
            problems.append(_problem_of_the_job(layout, excess))
            continue
        remedy = "create the job again"
        if context.has_started:
            remedy = f"undo that edit, or delete ConfigMap {snapshot_key(layout.ref).name} to use the new runtime"
        problems.append(
            Problem("spec.runtimeRef", f"{named} was edited after the job copied it: {excess.fact}; {remedy}")
        )
    if problems and context.has_started:
        return [], Waiting(reason=EXCEEDS_RESERVATION, message=str(problems[0]))
    return problems, None


def _problem_of_the_job(layout: Layout, excess: _Excess) -> Problem:
    if excess.field == "numNodes":
        nodes = layout.spec.trainer.num_nodes or layout.runtime.num_nodes or 1
        remedy = "make the role's parallelism in the runtime match"
        if not layout.spec.trainer.num_nodes:
            remedy = f"set it to {nodes}"
        return Problem("spec.trainer.numNodes", f"{remedy}: {excess.fact}")
    remedy = "list every resource of the container here, since Kueue takes these in place of the runtime's"
    return Problem("spec.trainer.resourcesPerNode", f"{excess.fact}; {remedy}")


def _pod_sets(runtime: Runtime, trainer: Trainer) -> dict[str, _PodSet]:
    mpi = runtime.policy_settings if isinstance(runtime.policy_settings, MpiSettings) else None
    launcher_trains = mpi is not None and mpi.run_launcher_as_node
    asked = trainer.resources_per_node
    pod_sets = {}
    for role, template in runtime.roles:
        is_trainer, parallelism = role.name == runtime.trainer_role, role.template.spec.parallelism
        size = (runtime.num_nodes if is_trainer else None) or (1 if parallelism is None else parallelism)
        if trainer.num_nodes and (role.name == NODE if mpi else is_trainer):
            size = max(trainer.num_nodes - launcher_trains, 1)
        pod_spec = template["spec"]
        if asked and (asked.requests or asked.limits) and (is_trainer or (launcher_trains and role.name == NODE)):
            pod_spec = replace_node_resources(pod_spec, {"requests": asked.requests, "limits": asked.limits})
        pod_sets[role.name] = _PodSet(role.replicas * size, pod_spec)
    return pod_sets


def _excesses(layout: Layout, pod_sets: Mapping[str, _PodSet]) -> Iterator[_Excess]:
    for role in layout.roles.values():
        if role.pod_count:
            yield from _role_excesses(role, layout.with_resources(role), pod_sets.get(role.name, _PodSet(0, {})))


def _role_excesses(role: RuntimeRole, pod_spec: JsonObject, reserved: _PodSet) -> Iterator[_Excess]:
    if role.pod_count > reserved.pods:
        pods = counted(role.pod_count, "pod")
        yield _Excess("numNodes", f"role {role.name!r} has {pods}, but Kueue reserves quota for {reserved.pods}")
    if not reserved.pods:
        return
    asks, gets = pod_requests(pod_spec), pod_requests(reserved.pod_spec)
    if over := {name: amount for name, amount in asks.items() if amount > gets.get(name, 0)}:
        counted_amounts = format_amounts(gets)
        amounts = (
            f"{text} {name} where Kueue reserves {counted_amounts.get(name, 0)}"
            for name, text in format_amounts(over).items()
        )
        yield _Excess("resourcesPerNode", f"a pod of role {role.name!r} requests {', and '.join(amounts)}")
    if any(claim not in reserved.pod_spec.get("resourceClaims", ()) for claim in pod_spec.get("resourceClaims", ())):
        yield _Excess("", f"role {role.name!r} has a resource claim that Kueue does not count")
