"""A TrainJob's dependent objects: its headless Service and its volume claims."""

from collections.abc import Iterator
from functools import partial

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.pod_spec import all_containers
from shunter.controller.api.quantity import read_amounts
from shunter.controller.api.values import JsonObject, deep_copy
from shunter.controller.kinds.trainjob.layout import Layout
from shunter.controller.kinds.trainjob.names import NAME_LABEL
from shunter.controller.kinds.trainjob.runtime_spec import ClaimTemplate
from shunter.informers.resources import SERVICES, Resource

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


def services(layout: Layout) -> Iterator[DependentObject]:
    network = layout.template.network
    if not network.enable_dns_hostnames:
        return

    def render() -> JsonObject:
        selector, publish = {NAME_LABEL: layout.ref.name}, network.publish_not_ready_addresses
        return {"spec": {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": publish}}

    reuse = partial(_why_service_cannot_serve, layout)
    yield DependentObject(
        resource=SERVICES,
        name=layout.subdomain,
        render=render,
        lifetime=Lifetime.UNTIL_TTL,
        independent=True,
        reuse=reuse,
    )


def _why_service_cannot_serve(layout: Layout, service: JsonObject) -> str | None:
    spec = service.get("spec") or {}
    if reason := _why_it_may_vanish(service):
        return reason
    if spec.get("clusterIP") != "None":
        return "it is not headless, so the pods would get no DNS names"
    selector = (spec.get("selector") or {}).items()
    labels = (role.template["metadata"].get("labels", {}) for role in layout.roles.values())
    if not selector or not all(selector <= (own | {NAME_LABEL: layout.ref.name}).items() for own in labels):
        return "it does not select this job's pods, so they would get no DNS names"
    return None


def _why_it_may_vanish(existing: JsonObject) -> str | None:
    metadata = existing.get("metadata") or {}
    if metadata.get("deletionTimestamp"):
        return "it is being deleted"
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("kind") in ("TrainJob", "JobSet"):
            return f"it belongs to another {owner['kind']}, {owner.get('name')}"
    return None


def claims(layout: Layout) -> Iterator[DependentObject]:
    for policy in layout.template.volume_claim_policies:
        retained = policy.retention_policy.when_deleted == "Retain"
        for claim in policy.templates:
            yield DependentObject(
                resource=CLAIMS,
                name=_claim_name(layout, claim.metadata.name),
                render=partial(_render_claim, layout, claim),
                lifetime=Lifetime.WITH_JOB if retained else Lifetime.UNTIL_TTL,
                owned=not retained,
                reuse=partial(_why_claim_cannot_serve, claim) if retained else None,
            )


def _claim_name(layout: Layout, template: str) -> str:
    return f"{template}-{layout.ref.name}"


def _render_claim(layout: Layout, claim: ClaimTemplate) -> JsonObject:
    metadata = {"labels": claim.metadata.labels | {NAME_LABEL: layout.ref.name}}
    if claim.metadata.annotations:
        metadata["annotations"] = dict(claim.metadata.annotations)
    return {"metadata": metadata, "spec": deep_copy(claim.spec)}


def _why_claim_cannot_serve(claim: ClaimTemplate, existing: JsonObject) -> str | None:
    """Compare only what the template sets: binding and defaulting add fields, and a volume may have been grown."""
    spec = existing.get("spec") or {}
    for key, wanted in claim.spec.items():
        if key == "resources":
            has, needs = _storage(spec.get(key)), _storage(wanted)
            if has < needs:
                return "it is smaller than the runtime's template asks"
        elif wanted not in (None, {}, []) and spec.get(key) != wanted:
            return f"its spec.{key} differs from the runtime's template"
    return _why_it_may_vanish(existing)


def _storage(resources: object) -> int:
    return int(read_amounts(resources.get("requests")).get("storage", 0)) if isinstance(resources, dict) else 0


def mounted_names(pod_spec: JsonObject) -> set[str]:
    return {mount["name"] for container in all_containers(pod_spec) for mount in container.get("volumeMounts", ())}


def claim_volumes(layout: Layout, pod_spec: JsonObject) -> list[JsonObject]:
    """Return a volume for each claim that the pod mounts."""
    missing = mounted_names(pod_spec) - {volume["name"] for volume in pod_spec.get("volumes", ())}
    return [
        {"name": name, "persistentVolumeClaim": {"claimName": _claim_name(layout, name)}}
        for name in dict.fromkeys(layout.template.claim_names())
        if name in missing
    ]
