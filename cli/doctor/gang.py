"""Whether each gang scheduler that the operator or a runtime asks for is there."""

from collections.abc import AsyncIterator

from shunter.cli.doctor.cluster import Cluster
from shunter.cli.doctor.findings import Finding, Status, listed
from shunter.controller.api.gang import GANG_PROVIDERS, KAI, GangProvider, provider_for_scheduler
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES
from shunter.informers.errors import ForbiddenError

# The name and the image of each scheduler, by the API group of its PodGroup.
SCHEDULERS = {
    "scheduling.volcano.sh": ("Volcano", "vc-scheduler"),
    "scheduling.x-k8s.io": ("scheduler-plugins", "scheduler-plugins/kube-scheduler"),
    "scheduling.run.ai": ("KAI Scheduler", "kai-scheduler/scheduler"),
}


async def check_gang_schedulers(cluster: Cluster) -> AsyncIterator[Finding]:
    installs = await cluster.installs()
    flags = {str(install): install.deployment.last_flag("gang-scheduler-name") for install in installs}
    flags["--gang-scheduler-name"] = cluster.chosen_gang_scheduler
    askers: dict[GangProvider, list[str]] = {}
    for asker, name in flags.items():
        if provider := provider_for_scheduler(name):
            askers.setdefault(provider, []).append(asker)
    refusal = None
    for resource in (CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES) if "TrainJob" in await cluster.kinds() else ():
        try:
            runtimes = await cluster.list(resource) if await cluster.serves(resource) else []
        except ForbiddenError as error:
            runtimes, refusal = [], error
        for runtime in runtimes:
            name = "/".join(filter(None, map(runtime["metadata"].get, ("namespace", "name"))))
            if provider := _provider_of(runtime.get("spec", {})):
                askers.setdefault(provider, []).append(f"{resource.kind} {name}")

    # A missing CRD is known without any right, so it is told before a refusal can end the check.
    present = []
    for provider, names in askers.items():
        product, _ = SCHEDULERS[provider.resource.group_kind.group]
        if await cluster.serves(provider.resource):
            present.append(provider)
        else:
            yield Finding(
                Status.PROBLEM,
                "PodGroupCRDMissing",
                f"The cluster has no PodGroup of {provider.resource.api_version}, so the jobs of {listed(names)} "
                "never start",
                f"Install {product}, or stop asking for it in operator.gangScheduler or in the runtime.",
            )
    for provider in present:
        scheduler_names = {name for name in flags.values() if provider_for_scheduler(name) is provider}
        yield await _scheduler(cluster, provider, scheduler_names, listed(askers[provider]))
    if refusal:
        raise refusal
    if not installs:
        # An install that the user cannot see may ask for a scheduler.
        await cluster.require_all_deployments()


def _provider_of(runtime: JsonObject) -> GangProvider | None:
    policy = runtime.get("podGroupPolicy") or {}
    if name := next((name for name in GANG_PROVIDERS if name in policy), None):
        return GANG_PROVIDERS[name]
    # `podGroupPolicy` has no field for KAI. A runtime asks for it by naming it as the scheduler.
    roles = runtime.get("template", {}).get("spec", {}).get("replicatedJobs", ())
    pods = (role.get("template", {}).get("spec", {}).get("template", {}).get("spec", {}) for role in roles)
    return KAI if any(pod.get("schedulerName") == KAI.SCHEDULER for pod in pods) else None


async def _scheduler(cluster: Cluster, provider: GangProvider, names: set[str], askers: str) -> Finding:
    product, image = SCHEDULERS[provider.resource.group_kind.group]
    found = [each for each in await cluster.visible_deployments() if each.has_image(image) or each.name in names]
    if ready := next((each for each in found if each.ready_replicas), None):
        return Finding(Status.OK, "Passed", f"{product} runs as {ready}")
    await cluster.require_all_deployments()
    if found:
        message = f"{product} has no ready pod in {found[0]}, so the pods of {askers} stay Pending"
        remedy = f"Read `kubectl --namespace {found[0].namespace} describe deployment {found[0].name}`."
        return Finding(Status.PROBLEM, "SchedulerNotReady", message, remedy)
    # The plugin may be built into the cluster's own scheduler, which is no Deployment.
    message = f"The PodGroup CRD of {product} is there, but no Deployment runs its scheduler, which {askers} needs"
    remedy = f"Install {product}'s scheduler, unless it runs in another way, such as in the control plane."
    return Finding(Status.WARNING, "SchedulerNotFound", message, remedy)
