"""Blocking requests to the API server, for set-up code and tests that have no event loop."""

import builtins
import json
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from shunter.informers.resources import Resource
from shunter.sandbox.errors import SandboxError

Object = dict[str, Any]

NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)


class RefusedError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class AdminClient:
    """One connection per request, so it is safe in any thread and across a restart of the server."""

    def __init__(self, server: str, authority: Path, token: str) -> None:
        self._address = urlsplit(server).netloc
        self._tls = ssl.create_default_context(cafile=authority)
        self._token = token

    def request(
        self, method: str, path: str, body: object = None, *, content_type: str = "application/json", **query: str
    ) -> Any:
        """Return the answer, decoded if it is JSON. Raise RefusedError for a status of 400 or above."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        with closing(HTTPSConnection(self._address, context=self._tls, timeout=60)) as connection:
            target = f"{path}?{urlencode(query)}" if query else path
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        answer = json.loads(text) if response.getheader("Content-Type") == "application/json" else text
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise RefusedError(response.status, answer.get("message", text) if isinstance(answer, dict) else text)
        return answer

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (OSError, HTTPException, RefusedError):
            return False
        return True

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object:
        found: Object = self.request("GET", resource.path(namespace, name))
        return found

    def find(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        try:
            return self.get(resource, namespace, name)
        except RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def list(self, resource: Resource, namespace: str | None = None, **query: str) -> builtins.list[Object]:
        items: builtins.list[Object] = self.request("GET", resource.path(namespace), **query)["items"]
        return items

    def create(self, resource: Resource, namespace: str | None, body: Object, **query: str) -> Object:
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        created: Object = self.request("POST", resource.path(namespace), typed, **query)
        return created

    def patch(
        self, resource: Resource, namespace: str | None, name: str, body: Object, subresource: str | None = None
    ) -> Object:
        """Apply a JSON merge patch."""
        path = resource.path(namespace, name, subresource)
        patched: Object = self.request("PATCH", path, body, content_type="application/merge-patch+json")
        return patched

    def delete(self, resource: Resource, namespace: str | None, name: str | None = None, **query: str) -> None:
        """Delete one object, or without a name all that match."""
        self.request("DELETE", resource.path(namespace, name), **query)
