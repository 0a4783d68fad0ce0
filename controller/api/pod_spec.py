"""Edits that many kinds and frameworks make to a pod that they are rendering."""

from collections.abc import Iterable, Mapping

from shunter.controller.api.values import JsonObject


def env_vars(values: Mapping[str, object]) -> list[JsonObject]:
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def field_env(name: str, field_path: str) -> JsonObject:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field_path}}}


def append(parent: JsonObject, key: str, items: Iterable[JsonObject]) -> None:
    """Add to a list such as `env`, which may be absent or null."""
    if combined := [*(parent.get(key) or ()), *items]:
        parent[key] = combined


def upsert(parent: JsonObject, key: str, items: Iterable[JsonObject], by: str = "name") -> None:
    """Add to a list, replacing in place each entry that has the same `by`."""
    new = {item[by]: item for item in items}
    old = parent.get(key) or []
    present = {item.get(by) for item in old}
    parent.pop(key, None)
    append(parent, key, [new.get(item.get(by), item) for item in old])
    append(parent, key, [item for identity, item in new.items() if identity not in present])


def all_containers(spec: JsonObject) -> list[JsonObject]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def container_named(spec: JsonObject, name: str) -> JsonObject | None:
    return next((container for container in spec.get("containers") or () if container.get("name") == name), None)


def guaranteed_resources(amounts: Mapping[str, str]) -> JsonObject:
    """One container whose requests are below its limits would cost the whole pod its Guaranteed QoS class."""
    return {"requests": dict(amounts), "limits": dict(amounts)}


def restricted_security_context(pod_spec: JsonObject, *, openshift: bool = False) -> JsonObject:
    """Return what a container of ours needs to meet the `restricted` Pod Security level."""
    context: JsonObject = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    identity = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if openshift:
        # OpenShift fills these in and chooses the user, from whichever of its policies admits the user's containers.
        # Asking for more than they do could rule that policy out, or leave our container with no user but root.
        own = (pod_spec.get("containers") or [{}])[0].get("securityContext") or {}
        return context | {key: own[key] for key in (*identity, "runAsUser") if key in own}
    # The pod's own user may be the only one that the cluster's policy allows.
    has_user = (pod_spec.get("securityContext") or {}).get("runAsUser")
    return context | identity | ({} if has_user else {"runAsUser": 65532})
