"""Whether another operator, or a webhook that one has left behind, acts on Shunter's kinds."""

from collections.abc import AsyncIterator

from shunter.cli.doctor.cluster import Cluster
from shunter.cli.doctor.deployments import Operator
from shunter.cli.doctor.findings import Finding, Status, listed, values_without
from shunter.cli.doctor.leader import lease_of
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.registry import KINDS
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES
from shunter.informers.resources import SERVICES, Resource

WEBHOOK_CONFIGURATIONS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
]


async def check_operators(cluster: Cluster) -> AsyncIterator[Finding]:
    running = [operator for operator in await cluster.operators() if not operator.deployment.is_stopped]
    installs = [operator for operator in running if operator.is_shunter]
    for other in running:
        if other.is_shunter or not (shared := await _shared_kinds(cluster, other)):
            continue
        deployment = other.deployment
        stop = f"kubectl --namespace {deployment.namespace} scale deployment {deployment.name} --replicas 0"
        yield Finding(
            Status.PROBLEM,
            "OtherOperator",
            f"{other} runs {listed(shared)}. Beside Shunter, both would act on each job",
            f"Stop it with `{stop}`, as docs/migrating.md describes, or set {values_without(shared)}.",
        )
    for index, second in enumerate(installs):
        for first in installs[:index]:
            # Installs that hold the same Lease take turns.
            take_turns = lease_of(first) is not None and lease_of(first) == lease_of(second)
            if (shared := first.kinds & second.kinds) and first.shares_a_namespace_with(second) and not take_turns:
                yield Finding(
                    Status.PROBLEM,
                    "SecondInstall",
                    f"{first} and {second} both run {listed(shared)} in the same namespaces",
                    "Uninstall one, or give them separate watchNamespaces or kinds.",
                )
    await cluster.require_all_deployments()


async def _shared_kinds(cluster: Cluster, other: Operator) -> frozenset[str]:
    """Return the kinds that both it and Shunter run, or would run, in some namespace."""
    installs = await cluster.installs()
    beside = [install for install in installs if install.shares_a_namespace_with(other)]
    if installs and not beside:
        return frozenset()
    ours = cluster.chosen_kinds or frozenset(kind for install in beside for kind in install.kinds)
    return other.kinds & (ours or await cluster.kinds())


async def check_webhooks(cluster: Cluster) -> AsyncIterator[Finding]:
    kinds = await cluster.kinds()
    resources = [KINDS[kind].resource for kind in kinds]
    resources += [TRAINING_RUNTIMES, CLUSTER_TRAINING_RUNTIMES] if "TrainJob" in kinds else []
    for type_ in WEBHOOK_CONFIGURATIONS:
        for configuration in await cluster.list(type_):
            name = configuration["metadata"]["name"]
            faulty: dict[str, list[JsonObject]] = {}
            for webhook in configuration.get("webhooks", ()):
                if any(_matches(webhook, each) for each in resources) and (fault := await _fault(cluster, webhook)):
                    faulty.setdefault(fault, []).append(webhook)
            for fault, webhooks in faulty.items():
                hit = listed([each.kind for each in resources if any(_matches(hook, each) for hook in webhooks)])
                refuses = any(webhook["failurePolicy"] == "Fail" for webhook in webhooks)
                yield Finding(
                    Status.PROBLEM if refuses else Status.WARNING,
                    "LeftOverWebhook",
                    f"{type_.kind} {name} {fault}. With nothing behind it, it "
                    f"{'refuses' if refuses else 'delays'} writes to {hit}",
                    f"Once its owner is stopped for good, run `kubectl delete {type_.kind.lower()} {name}`.",
                )


def _matches(webhook: JsonObject, resource: Resource) -> bool:
    """The version does not count, since by default a webhook is also called for the other versions of a kind."""
    return any(
        {"*", resource.group_kind.group} & set(rule.get("apiGroups", ()))
        and {"*", resource.plural} & {name.partition("/")[0] for name in rule.get("resources", ())}
        for rule in webhook.get("rules", ())
    )


async def _fault(cluster: Cluster, webhook: JsonObject) -> str | None:
    """Kueue and policy engines have webhooks on these kinds too. Those are at fault only if their Service is gone."""
    service = webhook["clientConfig"].get("service")
    if webhook["name"].endswith(".kubeflow.org") and not await _is_served_by_a_neighbour(cluster, webhook):
        return "belongs to a Kubeflow operator that Shunter replaces"
    if service and not await cluster.find(SERVICES, service["namespace"], service["name"]):
        return f"calls the Service {service['namespace']}/{service['name']}, which does not exist"
    return None


async def _is_served_by_a_neighbour(cluster: Cluster, webhook: JsonObject) -> bool:
    """An operator that keeps to other kinds or namespaces may stay, and its webhooks with it."""
    namespace = webhook["clientConfig"].get("service", {}).get("namespace")
    is_trainers = webhook["name"].endswith(".trainer.kubeflow.org")
    for other in await cluster.operators():
        owns_it = other.product == ("Kubeflow Trainer" if is_trainers else "Training Operator")
        if owns_it and other.deployment.namespace == namespace and not other.deployment.is_stopped:
            return not await _shared_kinds(cluster, other)
    return False
