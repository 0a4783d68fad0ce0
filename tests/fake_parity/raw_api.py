"""Requests with nothing in between, so that a test sees exactly what the server answers."""

import json
import uuid
from contextlib import asynccontextmanager

from shunter.informers.resources import PODS
from shunter.informers.transport import Request
from tests.support.fake.catalog import PYTORCH_JOBS
from tests.support.jobs import pytorch_job

ABSENT_NODE = "absent"
MERGE, JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"


def refusal(reply):
    return reply["code"], reply["reason"]


def name_of(body):
    return body["metadata"]["name"]


class RawApi:
    """Calls return the decoded reply. All that one test creates carries a label of its own, `selector`."""

    def __init__(self, transport, namespace):
        self.transport, self.namespace = transport, namespace
        self._tag = f"t{uuid.uuid4().hex[:8]}"
        self.selector = f"test={self._tag}"

    async def call(self, method, resource, name=None, body=None, *, sub=None, query=None, **headers):
        encoded = None if body is None else json.dumps(body).encode()
        request = Request(method, resource.path(self.namespace, name, sub), query or {}, encoded, **headers)
        return json.loads((await self.transport.send(request)).body)

    def metadata(self, name, labels=None, **fields):
        return {"name": f"{self._tag}-{name}", "labels": {"test": self._tag, **(labels or {})}, **fields}

    async def create(self, resource, name, *, labels=None, metadata=None, **content):
        body = content | {"metadata": self.metadata(name, labels, **(metadata or {}))}
        return await self.call("POST", resource, body=body)

    async def create_pod(self, name="pod", *, labels=None, metadata=None, **spec):
        spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "image"}], **spec}
        return await self.create(PODS, name, labels=labels, metadata=metadata, spec=spec)

    async def create_job(self, name="job", **content):
        job = pytorch_job(managed_by="kueue.x-k8s.io/multikueue") | content
        return await self.call("POST", PYTORCH_JOBS, body=job | {"metadata": self.metadata(name)})

    async def get(self, resource, body):
        return await self.call("GET", resource, name_of(body))

    async def list(self, resource, labels=None, **query):
        selector = ",".join(filter(None, (self.selector, labels)))
        return await self.call("GET", resource, query={"labelSelector": selector, **query})

    async def put(self, resource, body, sub=None, **query):
        return await self.call("PUT", resource, name_of(body), body, sub=sub, query=query)

    async def patch(self, resource, body, patch, sub=None):
        content_type = JSON_PATCH if isinstance(patch, list) else MERGE
        return await self.call("PATCH", resource, name_of(body), patch, sub=sub, content_type=content_type)

    async def delete(self, resource, body, **options):
        return await self.call("DELETE", resource, name_of(body), options)

    @asynccontextmanager
    async def watch(self, resource, since, labels=None, **query):
        selector = ",".join(filter(None, (self.selector, labels)))
        query |= {"watch": "true", "resourceVersion": since["metadata"]["resourceVersion"], "labelSelector": selector}
        async with self.transport.stream(Request("GET", resource.path(self.namespace), query)) as stream:
            yield _events(stream.chunks)


async def _events(chunks):
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for event in map(json.loads, lines):
            yield event["type"], event["object"]
