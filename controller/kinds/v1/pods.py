"""A v1 replica's pod and Service."""

from dataclasses import replace

from shunter.controller.api.description import PodRevision
from shunter.controller.api.owned_objects import AGENT_ANNOTATION
from shunter.controller.api.pod_spec import append, container_named
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.values import JsonObject, deep_copy
from shunter.controller.frameworks.base import API_VERSION, Framework, Role
from shunter.controller.kinds.agent_injection import inject_agent
from shunter.controller.kinds.progress_injection import inject_status_server
from shunter.controller.kinds.v1 import labels
from shunter.controller.kinds.v1.pod_group import add_to_pod_group


def render_pod(framework: Framework, role: Role, index: int, revision: PodRevision) -> JsonObject:
    workload, settings = framework.workload, framework.workload.settings
    template = deep_copy(role.template)
    given = template.get("metadata") or {}
    metadata = {key: given[key] for key in framework.copied_metadata if given.get(key)}
    metadata["labels"] = (given.get("labels") or {}) | _replica_labels(framework, role, index)
    # A template that was copied from a live pod may claim an agent that this pod does not get.
    metadata.get("annotations", {}).pop(AGENT_ANNOTATION, None)
    if framework.is_master(role, index):
        metadata["labels"][labels.JOB_ROLE] = "master"

    spec = template["spec"]
    spec["restartPolicy"] = "Never" if role.restart_policy == "ExitCode" else role.restart_policy
    if main := container_named(spec, role.main_container):
        append(main, "ports", _missing_port(framework, main))
    framework.configure_pod(role, index, spec)
    if settings.restart_scope is not RestartScope.POD and (revision.attempt or revision.waits_at_barrier):
        framework.configure_restarted_pod(role, spec)
    add_to_pod_group(framework, role, metadata, spec)
    pod = {"metadata": metadata, "spec": spec}
    if endpoint := workload.context.status_endpoint:
        # The status server knows each kind by the version that it is stored in.
        ref = replace(workload.ref, api_version=API_VERSION)
        if settings.report_progress:
            inject_status_server(spec, ref, endpoint)
        if settings.needs_agent:
            inject_agent(pod, role.main_container, ref, settings, endpoint, revision)
    return pod


def render_service(framework: Framework, role: Role, index: int) -> JsonObject:
    main = container_named(role.template["spec"], role.main_container) or {}
    selector = _replica_labels(framework, role, index)
    return {
        "metadata": {"name": framework.workload.address(role.name, index), "labels": selector},
        "spec": {
            "clusterIP": "None",
            # Peers must find each other before they are ready, since readiness may depend on it.
            "publishNotReadyAddresses": True,
            "selector": selector,
            "ports": _service_ports([*(main.get("ports") or ()), *_missing_port(framework, main)]),
        },
    }


def _replica_labels(framework: Framework, role: Role, index: int) -> dict[str, str]:
    of_role = labels.role_labels(framework.kind, framework.workload.ref.name, role.name)
    return of_role if role.name in framework.unindexed_roles else of_role | {labels.INDEX: str(index)}


def _missing_port(framework: Framework, container: JsonObject) -> list[JsonObject]:
    port = framework.port
    if port is None or any(given.get("name") == port.name for given in container.get("ports") or ()):
        return []
    return [{"name": port.name, "containerPort": port.number}]


def _service_ports(container_ports: list[JsonObject]) -> list[JsonObject]:
    """A Service refuses a repeated number or name, and a nameless port among several."""
    ports: dict[tuple[int, str], JsonObject] = {}
    names: set[str] = set()
    for port in sorted(container_ports, key=lambda port: not port.get("name")):
        number, protocol = port["containerPort"], port.get("protocol") or "TCP"
        if (number, protocol) not in ports:
            name = port.get("name") or f"{protocol.lower()}-{number}"
            name = f"{name}-{len(ports)}" if name in names else name
            names.add(name)
            ports[number, protocol] = {"name": name, "port": number, "protocol": protocol}
    return list(ports.values())
