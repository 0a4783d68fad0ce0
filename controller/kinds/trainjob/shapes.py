"""The parts of a pod template that we edit or read. The rest passes through to the API server, which checks it."""

# ruff: noqa: RUF012 (msgspec gives each instance its own copy of an empty default)

from typing import Annotated

from msgspec import Meta, Struct

from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.trainer import Resources, StrictStruct

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Seconds = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class _Partial(Struct, frozen=True, kw_only=True, rename="camel"):
    """A part of a manifest that may have further fields."""


class Metadata(_Partial, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Named(_Partial, frozen=True):
    name: str


class _Mount(_Named, frozen=True):
    mount_path: str


class _Port(_Partial, frozen=True):
    container_port: int
    protocol: str = "TCP"


class _Container(_Named, frozen=True):
    image: str = ""
    command: list[str] = []
    env: list[_Named] = []
    env_from: list[JsonObject] = []
    ports: list[_Port] = []
    volume_mounts: list[_Mount] = []
    resources: Resources = Resources()
    security_context: JsonObject = {}


class _PodSpec(_Partial, frozen=True):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    volumes: list[_Named] = []
    image_pull_secrets: list[JsonObject] = []
    scheduling_gates: list[_Named] = []
    tolerations: list[JsonObject] = []
    node_selector: dict[str, str] = {}
    affinity: JsonObject = {}
    security_context: JsonObject = {}
    resources: Resources = Resources()
    restart_policy: str = ""
    priority_class_name: str = ""


class PodTemplate(_Partial, frozen=True):
    metadata: Metadata = Metadata()
    spec: _PodSpec = _PodSpec()


class _ContainerPatch(StrictStruct, frozen=True):
    name: str
    env: list[_Named] = []
    volume_mounts: list[_Mount] = []
    security_context: JsonObject = {}


class _PodSpecPatch(StrictStruct, frozen=True):
    service_account_name: str = ""
    termination_grace_period_seconds: Count = 0
    volumes: list[_Named] = []
    image_pull_secrets: list[_Named] = []
    containers: list[_ContainerPatch] = []
    init_containers: list[_ContainerPatch] = []
    security_context: JsonObject = {}
    node_selector: dict[str, str] = {}
    affinity: JsonObject = {}
    tolerations: list[JsonObject] = []
    scheduling_gates: list[_Named] = []


class PodTemplatePatch(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _PodSpecPatch = _PodSpecPatch()
