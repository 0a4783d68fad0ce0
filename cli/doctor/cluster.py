"""The checks' only way to the cluster. It can only read, and it keeps what several checks need."""

import builtins
from dataclasses import dataclass, field

import msgspec

from shunter.cli.doctor.deployments import Deployment, Operator, operator_in
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.registry import KINDS
from shunter.informers.client import ApiClient
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.resources import Resource
from shunter.informers.transport import Request, TransportError

CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")


class NotCheckedError(Exception):
    """The cluster answered, and the answer does not settle the question."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


@dataclass
class Cluster:
    _client: ApiClient
    namespace: str
    """Where to look for Deployments if they may not be listed everywhere."""
    chosen_kinds: frozenset[str] = frozenset()
    chosen_gang_scheduler: str = ""

    _documents: dict[str, JsonObject] = field(default_factory=dict, init=False)
    _deployments: builtins.list[Deployment] | None = field(default=None, init=False)
    _deployments_refusal: ForbiddenError | None = field(default=None, init=False)

    async def document(self, path: str) -> JsonObject:
        if path not in self._documents:
            try:
                self._documents[path] = msgspec.json.decode(await self._client.send(Request("GET", path)), type=dict)
            except ValueError as error:
                raise TransportError(f"{path} is not a JSON object: {error}") from error
        return self._documents[path]

    async def has_group(self, group: str) -> bool:
        return any(each["name"] == group for each in (await self.document("/apis")).get("groups", ()))

    async def serves(self, resource: Resource) -> bool:
        """Asks discovery, which takes no right on CRDs."""
        try:
            served = await self.document(resource.group_path)
        except NotFoundError:
            return False
        return any(each["name"] == resource.plural for each in served["resources"])

    async def find(self, resource: Resource, namespace: str | None, name: str) -> JsonObject | None:
        try:
            return await self._client.get(resource, namespace, name)
        except NotFoundError:
            return None

    async def list(self, resource: Resource, label_selector: str | None = None) -> builtins.list[JsonObject]:
        return await self._client.list(resource, label_selector=label_selector)

    async def visible_deployments(self) -> builtins.list[Deployment]:
        """Return those that the user may see. Call `require_all_deployments` before concluding that one is absent."""
        if self._deployments is None:
            try:
                found = await self._client.list(DEPLOYMENTS)
            except ForbiddenError as error:
                self._deployments_refusal = error
                try:
                    found = await self._client.list(DEPLOYMENTS, self.namespace)
                except ForbiddenError:
                    found = []
            self._deployments = [Deployment(body) for body in found]
        return self._deployments

    async def require_all_deployments(self) -> None:
        await self.visible_deployments()
        if self._deployments_refusal:
            raise self._deployments_refusal

    async def operators(self) -> builtins.list[Operator]:
        return [operator for each in await self.visible_deployments() if (operator := operator_in(each))]

    async def installs(self) -> builtins.list[Operator]:
        """Return the installs of Shunter."""
        return [operator for operator in await self.operators() if operator.is_shunter]

    async def kinds(self) -> frozenset[str]:
        """Return the kinds that Shunter runs here, or is meant to. The chart's default is all of them."""
        installed = frozenset(kind for install in await self.installs() for kind in install.kinds)
        return self.chosen_kinds or installed or frozenset(KINDS)
