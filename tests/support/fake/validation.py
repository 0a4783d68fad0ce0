"""The API server's checks on metadata, pods and Services, as far as a controller is likely to trip over them."""

import re
from typing import Any

import msgspec

from shunter.informers.resources import PODS, SERVICES
from tests.support.fake.errors import bad_request, invalid

_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_MUTABLE_POD_FIELDS = ("activeDeadlineSeconds", "tolerations", "schedulingGates")


class _Metadata(msgspec.Struct):
    name: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: list[str] | None = None


class _Variable(msgspec.Struct):
    name: str = ""
    value: str | None = None


class _Container(msgspec.Struct):
    name: str = ""
    image: str = ""
    env: list[_Variable] | None = None


class _Port(msgspec.Struct):
    name: str = ""
    port: int = 0
    protocol: str = "TCP"


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    restart_policy: str = "Always"
    node_name: str | None = None
    hostname: str | None = None
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    affinity: dict[str, Any] | None = None
    ports: list[_Port] | None = None


def validate(resource, body):
    try:
        metadata = msgspec.convert(body["metadata"], _Metadata)
        spec = msgspec.convert(body.get("spec", {}), _Spec) if resource in (PODS, SERVICES) else None
    except msgspec.ValidationError as error:
        raise bad_request(f"{resource.kind} cannot be handled as a {resource.kind}: {error}") from error
    problems = list(_metadata_problems(resource, metadata))
    if spec:
        problems += _pod_problems(spec) if resource == PODS else _service_problems(spec)
    if problems:
        raise invalid(resource, metadata.name, ", ".join(problems))


def _metadata_problems(resource, metadata):
    if not (_LABEL if resource == SERVICES else _SUBDOMAIN).fullmatch(metadata.name):
        yield f"metadata.name: Invalid value: {metadata.name!r}"
    for value in (metadata.labels or {}).values():
        if not _LABEL_VALUE.fullmatch(value):
            yield f"metadata.labels: Invalid value: {value!r}"


def _pod_problems(spec):
    if not spec.containers:
        yield "spec.containers: Required value"
    containers = [*(spec.init_containers or ()), *(spec.containers or ())]
    if not all(_LABEL.fullmatch(container.name) and container.image for container in containers):
        yield "spec.containers: Required value: a name and an image"
    if len({container.name for container in containers}) < len(containers):
        yield "spec.containers: Duplicate value"
    if spec.restart_policy not in ("Always", "OnFailure", "Never"):
        yield f"spec.restartPolicy: Unsupported value: {spec.restart_policy!r}"
    if spec.hostname and not _LABEL.fullmatch(spec.hostname):
        yield f"spec.hostname: Invalid value: {spec.hostname!r}"
    if spec.active_deadline_seconds is not None and spec.active_deadline_seconds < 1:
        yield "spec.activeDeadlineSeconds: Invalid value: must be between 1 and 2147483647, inclusive"


def _service_problems(spec):
    ports = spec.ports or []
    if len(ports) > 1 and not all(port.name for port in ports):
        yield "spec.ports: Required value: a name"
    if min(len({port.name for port in ports}), len({(port.port, port.protocol) for port in ports})) < len(ports):
        yield "spec.ports: Duplicate value"


def validate_pod_update(old, new):
    name = old["metadata"]["name"]
    before, after = (
        {key: value for key, value in pod["spec"].items() if key not in _MUTABLE_POD_FIELDS} for pod in (old, new)
    )
    if before != after:
        raise invalid(PODS, name, "spec: Forbidden: pod updates may not change most fields")
    deadline = old["spec"].get("activeDeadlineSeconds")
    if deadline and new["spec"].get("activeDeadlineSeconds", deadline + 1) > deadline:
        raise invalid(PODS, name, "spec.activeDeadlineSeconds: must be less than or equal to previous value")
