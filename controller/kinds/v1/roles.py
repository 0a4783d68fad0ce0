"""Reading and checking a v1 job's replica map."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import Struct

from shunter.controller.api.fields import Fields
from shunter.controller.api.kind import Context
from shunter.controller.api.values import JsonObject, Problem, parse_count, suggestion
from shunter.controller.frameworks.base import Framework, Role
from shunter.controller.kinds.v1 import labels

_ROLE_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?")


class _Shape(Struct, rename="camel"):
    """The parts of a pod template that we read or add to. The API server checks the rest."""


class _Port(_Shape):
    container_port: int
    name: str | None = None
    protocol: str | None = None


class _Resources(_Shape):
    limits: dict[str, Any] | None = None


class _Container(_Shape):
    name: str | None = None
    image: str | None = None
    command: list[str] | None = None
    ports: list[_Port] | None = None
    env: list[JsonObject] | None = None
    volume_mounts: list[JsonObject] | None = None
    resources: _Resources | None = None
    security_context: JsonObject | None = None


class _DnsConfig(_Shape):
    searches: list[str] | None = None


class _PodSpec(_Shape):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[JsonObject] | None = None
    security_context: JsonObject | None = None
    dns_config: _DnsConfig | None = None
    resources: _Resources | None = None
    priority_class_name: str | None = None
    scheduler_name: str | None = None
    service_account_name: str | None = None


class _Metadata(_Shape):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Shape):
    metadata: _Metadata | None = None
    spec: _PodSpec | None = None


class ReplicaMap(NamedTuple):
    roles: dict[str, Role]
    usable: bool
    """False if we cannot tell which pods the user wants."""


def read_replica_map(framework: type[Framework], spec: Fields, context: Context) -> ReplicaMap:
    entries = spec.section(framework.replica_map)
    canonical = {name.lower(): name for name in framework.role_names}
    roles: dict[str, Role] = {}
    if not entries.raw:
        spec.refuse(framework.replica_map, f"needs at least one of {', '.join(framework.role_names)}")
    for key, entry in entries.raw.items():
        if framework.any_role and _ROLE_NAME.fullmatch(key):
            canonical.setdefault(key.lower(), key)
        path, name = f"{entries.path}[{key}]", canonical.get(key.lower())
        if name is None:
            known = framework.role_names
            spec.problems.append(Problem(path, f"is not one of {', '.join(known)}{suggestion(key, known)}"))
        elif name in roles:
            spec.problems.append(Problem(path, f"repeats {name} in another letter case; remove one of the two"))
        else:
            fields = Fields(entry if isinstance(entry, dict) else {}, path, spec.problems)
            roles[name] = _read_role(framework, name, fields, context)

    usable = bool(roles) and len(roles) == len(entries.raw) and all(role.template for role in roles.values())
    for name in framework.required_roles:
        if entries.raw and name not in roles:
            spec.problems.append(Problem(f"{entries.path}[{name}]", "is required"))
            usable = False
    if (total := sum(role.replicas for role in roles.values())) > (limit := context.options.max_replicas):
        spec.refuse(framework.replica_map, f"asks for {total} replicas, and a job may have at most {limit}")
        roles, usable = {}, False
    if not usable:
        # A typo in an edit can make a role vanish from the spec.
        # Its pods still run, so the role is kept at its old size.
        for name in context.state.ledger.groups:
            canonical.setdefault(name.lower(), name)
        for name in canonical.values():
            if name not in roles and (size := _size_so_far(name, context)):
                roles[name] = _hidden_role(framework, name, size)
    return ReplicaMap({name: roles[name] for name in canonical.values() if name in roles}, usable)


def at_size_so_far(roles: dict[str, Role], context: Context) -> dict[str, Role]:
    """Let no role grow."""
    return {
        name: replace(role, replicas=min(role.replicas, _size_so_far(name, context))) for name, role in roles.items()
    }


def _hidden_role(framework: type[Framework], name: str, size: int) -> Role:
    return Role(
        name=name,
        replicas=size,
        restart_policy=framework.default_restart_policy,
        template={},
        main_container=framework.main_container,
        port=0,
    )


def _read_role(framework: type[Framework], name: str, fields: Fields, context: Context) -> Role:
    default = framework.default_replicas.get(name, 1)
    replicas = default if fields.raw.get("replicas") is None else fields.integer("replicas")
    if name in framework.single_roles and replicas not in (1, None):
        fields.refuse("replicas", f"must be 1, since a job has one {name}")
        replicas = None
    main = _check_template(framework, fields)
    ports = {port.name: port.container_port for port in (main.ports or () if main else ())}
    written = fields.raw.get("restartPolicy") != "" and fields.choice("restartPolicy", framework.restart_policies)
    return Role(
        name=name,
        replicas=_size_so_far(name, context) if replicas is None else replicas,
        restart_policy=written or framework.default_restart_policy_of.get(name, framework.default_restart_policy),
        template=fields.raw["template"] if main else {},
        main_container=(main and main.name) or framework.main_container,
        port=ports.get(framework.port.name, framework.port.number) if framework.port else 0,
    )


def _check_template(framework: type[Framework], fields: Fields) -> _Container | None:
    """Return the main container, or None if no pod can be made from the template."""
    found = len(fields.problems)
    template = fields.get("template", _Template)
    if len(fields.problems) > found:
        return None
    path = "template.spec.containers"
    containers = template.spec.containers if template and template.spec else None
    if not containers:
        fields.refuse(path, "needs at least one container")
        return None
    for position, container in enumerate(containers):
        for required in ("name", "image"):
            if not getattr(container, required):
                fields.refuse(f"{path}[{position}].{required}", "is required")
    named = (container for container in containers if container.name == framework.main_container)
    main = next(named, None) if framework.main_container_required else containers[0]
    if main is None:
        fields.refuse(path, f"needs a container named {framework.main_container}")
    return main if len(fields.problems) == found else None


def _size_so_far(role: str, context: Context) -> int:
    """The size that a role had before a bad edit."""
    if record := context.state.ledger.groups.get(role):
        return record.size
    indexes = (
        parse_count(pod.labels.get(labels.INDEX, "0"))
        for pod in context.pods
        if pod.labels.get(labels.ROLE) == role.lower()
    )
    return min(max((index + 1 for index in indexes if index is not None), default=0), context.options.max_replicas)
