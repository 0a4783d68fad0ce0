"""Where a type of object lives in the API."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote


class GroupKind(NamedTuple):
    """A type of object, in any of its versions. A kind's name alone is not enough: two groups may both use it."""

    group: str
    kind: str


@lru_cache(maxsize=256)
def group_kind(api_version: str, kind: str) -> GroupKind:
    return GroupKind(api_version.rpartition("/")[0], kind)


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group_kind(self) -> GroupKind:
        return group_kind(self.api_version, self.kind)

    @property
    def group_path(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """Return the URL path. Without a namespace, a namespaced resource is addressed across the cluster."""
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"{self.group_path}{scope}/{self.plural}{item}" + (f"/{subresource}" if subresource else "")


PODS = Resource("v1", "Pod", "pods")
SERVICES = Resource("v1", "Service", "services")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SECRETS = Resource("v1", "Secret", "secrets")
EVENTS = Resource("v1", "Event", "events")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODES = Resource("v1", "Node", "nodes", namespaced=False)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
