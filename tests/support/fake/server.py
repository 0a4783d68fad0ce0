"""The fake API server's HTTP face. `tests/fake_parity` holds it to the behaviour of the real one."""

import asyncio
import re
from contextlib import asynccontextmanager
from urllib.parse import unquote

import msgspec

from shunter.controller.progress.auth import TOKEN_REVIEWS
from shunter.informers.transport import Response, Stream, TransportError
from tests.support.fake import errors
from tests.support.fake.catalog import INSTALLED, discovery_document, group_list, has_status, is_custom
from tests.support.fake.faults import Call, Fault, is_named
from tests.support.fake.garbage import GarbageCollector
from tests.support.fake.patches import json_patch, merge_patch
from tests.support.fake.selectors import matcher
from tests.support.fake.store import Store
from tests.support.fake.tokens import review
from tests.support.fake.watch import Watch, metadata_only

LATENCY = 0.001
"""Each way. It lets a watch event overtake its write's reply, and makes a busy loop spend virtual time."""
_PATH = re.compile(r"/(?:api/(v1)|apis/([^/]+/[^/]+))(?:/namespaces/([^/]+))?(?:/([^/]+))?(?:/([^/]+))?(?:/([^/]+))?")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PATCHES = {"application/merge-patch+json": merge_patch, "application/json-patch+json": json_patch}
_REASONS = {403: "Forbidden", 409: "Conflict", 500: "InternalError", 503: "ServiceUnavailable", 504: "Timeout"}
_NO_SUCH_PATH = Response(404, b"404 page not found\n")
_NO_FAULT = Fault()


class FakeServer:
    def __init__(self, now, resources=INSTALLED):
        self.store = Store(now)
        self.resources = list(resources)
        self.pruning = set()
        """Resources whose CRD does not know `status.shunter`."""
        self.logs = {}
        """Text, by pod UID and container name."""
        self.calls = []
        self.fault_sources = []
        """Each is given every Call, and returns a Fault or None."""
        self.admission = []
        """Each is given the resource and body of every create, and may change the body or raise StatusError."""
        self.watches = []
        self.held = []
        self._continuations = []
        GarbageCollector(self.store)

    def transport(self, client="operator"):
        return FakeTransport(self, client)

    def is_held(self, resource):
        return any(is_named(resource, name) for name in self.held)

    def receive(self, client, request):
        """Record the request, and decide what goes wrong with it."""
        call = Call(client, _VERBS[request.method], None, at=asyncio.get_running_loop().time())
        if match := _PATH.fullmatch(request.path):
            core, group, call.namespace, plural, name, call.subresource = match.groups()
            wanted = core or group, plural
            call.resource = next(
                (known for known in (*self.resources, TOKEN_REVIEWS) if (known.api_version, known.plural) == wanted),
                None,
            )
            call.name = name and unquote(name)
        call.body = msgspec.json.decode(request.body) if request.body else None
        call.dry_run = "dryRun" in request.query
        if call.verb == "create":
            call.name = (call.body.get("metadata") or {}).get("name")
        elif call.verb == "get" and call.resource and not call.name:
            call.verb = "watch" if request.query.get("watch") in ("true", "1") else "list"
        self.calls.append(call)
        return call, next(filter(None, (source(call) for source in self.fault_sources)), _NO_FAULT)

    def answer(self, call, request):
        try:
            response = self._route(call, request) if call.resource else self._discover(request.path)
        except errors.StatusError as error:
            response = _json(error.status, error.code)
        call.status = response.status
        return response

    def _discover(self, path):
        if path == "/apis":
            return _json(group_list(self.resources))
        served = [resource for resource in self.resources if resource.group_path == path]
        return _json(discovery_document(served[0].api_version, served)) if served else _NO_SUCH_PATH

    def _route(self, call, request):
        where = call.resource, call.namespace, call.name
        if call.subresource == "log":
            return self._log(self.store.get(*where), request.query)
        if call.subresource and not (call.subresource == "status" and has_status(call.resource)):
            return _NO_SUCH_PATH
        if call.resource == TOKEN_REVIEWS:
            return _json(call.body | {"status": review(self.store, call.body["spec"])}, 201)
        match call.verb:
            case "list":
                return _json(self._list(call, request))
            case "get":
                body = self.store.get(*where)
            case "create":
                body = msgspec.json.decode(request.body)
                for admit in self.admission:
                    admit(call.resource, body)
                body = self.store.create(call.resource, call.namespace, body, call.dry_run)
            case "update":
                body = self._pruned(call.resource, call.body, request)
                body = self.store.replace(*where, body, call.subresource, call.dry_run)
            case "patch":
                if request.content_type not in _PATCHES:
                    raise errors.StatusError(415, "UnsupportedMediaType", f"cannot apply {request.content_type}")
                old = self.store.get(*where)
                body = self._pruned(call.resource, _PATCHES[request.content_type](old, call.body), request)
                body = self.store.update(call.resource, old, body, call.subresource, call.dry_run)
            case _:
                body = self.store.delete(*where, call.body, call.dry_run)
        view = metadata_only(body) if "as=PartialObjectMetadata;" in request.accept + ";" else body
        return _json(view, 201 if call.verb == "create" else 200)

    def _pruned(self, resource, body, request):
        if resource not in self.pruning or "shunter" not in (body.get("status") or {}):
            return body
        if request.query.get("fieldValidation") == "Strict":
            raise errors.bad_request('strict decoding error: unknown field "status.shunter"')
        return merge_patch(body, {"status": {"shunter": None}})

    def _list(self, call, request):
        resource, query = call.resource, request.query
        if query.get("continue"):
            version, items = self._continuations[int(query["continue"])]
            if version < self.store.compacted:
                raise errors.expired("The provided continue parameter is too old to display a consistent list result.")
        else:
            version, items = self.store.version, list(filter(selection(call, request), self.store.list(resource)))
        metadata = {"resourceVersion": str(version)}
        if 0 < (limit := int(query.get("limit", 0))) < len(items):
            metadata["continue"] = str(len(self._continuations))
            self._continuations.append((version, items[limit:]))
            items = items[:limit]
        kind, api_version = resource.kind, resource.api_version
        if "PartialObjectMetadata" in request.accept:
            kind, api_version, items = "PartialObjectMetadata", "meta.k8s.io/v1", list(map(metadata_only, items))
        elif not is_custom(resource):
            items = [{key: item[key] for key in item if key not in ("kind", "apiVersion")} for item in items]
        return {"kind": f"{kind}List", "apiVersion": api_version, "metadata": metadata, "items": items}

    def _log(self, pod, query):
        container = query.get("container") or pod["spec"]["containers"][0]["name"]
        if (text := self.logs.get((pod["metadata"]["uid"], container))) is None:
            raise errors.bad_request(f'container "{container}" in pod "{pod["metadata"]["name"]}" is not available')
        if "tailLines" in query:
            lines = re.findall(r"[^\n]*\n|[^\n]+", text)
            text = "".join(lines[max(0, len(lines) - int(query["tailLines"])) :])
        return Response(200, text.encode()[: int(query["limitBytes"]) if "limitBytes" in query else None])


def selection(call, request):
    return matcher(call.namespace, request.query.get("labelSelector", ""), request.query.get("fieldSelector", ""))


def _json(body, status=200):
    return Response(status, msgspec.json.encode(body))


def _spoiled(fault, call):
    """The reply that a fault puts in place of the real one, if any."""
    if fault.breaks_connection:
        raise TransportError("the connection was reset")
    if fault.status is None:
        return None
    call.status = call.status or fault.status
    if fault.status == 429:
        return Response(429, b"Too many requests, please try again later.\n", fault.retry_after)
    error = errors.StatusError(fault.status, _REASONS.get(fault.status, ""), "an injected fault")
    return Response(fault.status, msgspec.json.encode(error.status), fault.retry_after)


async def _one_chunk(data):
    yield data


class FakeTransport:
    """One client's connection to the server."""

    def __init__(self, server, client):
        self._server, self._client = server, client
        self.reachable = True

    async def _connect(self, request):
        if not self.reachable:
            await asyncio.sleep(LATENCY)
            raise TransportError("the connection was refused")
        return self._server.receive(self._client, request)

    async def send(self, request):
        call, fault = await self._connect(request)
        reply = asyncio.get_running_loop().create_future()
        if fault.lands:
            # On a timer of its own: cancelling the client does not recall a request that it has sent.
            reply.get_loop().call_later(fault.delay + LATENCY, self._land, call, request, reply)
        duration = fault.delay + 2 * LATENCY
        if request.timeout is not None and request.timeout < duration:
            await asyncio.sleep(request.timeout)
            raise TransportError("the request timed out")
        await asyncio.sleep(duration)
        return _spoiled(fault, call) or reply.result()

    def _land(self, call, request, reply):
        try:
            reply.set_result(self._server.answer(call, request))
        except Exception as bug:
            reply.set_exception(bug)

    @asynccontextmanager
    async def stream(self, request):
        server = self._server
        call, fault = await self._connect(request)
        await asyncio.sleep(fault.delay + LATENCY)
        response = _spoiled(fault, call) or (server.answer(call, request) if call.verb != "watch" else None)
        if response:
            yield Stream(response.status, _one_chunk(response.body), response.retry_after)
            return
        call.status = 200
        watch = Watch(server.store, call, selection(call, request), request, server.is_held)
        server.watches.append(watch)
        chunks = watch.chunks()
        try:
            yield Stream(200, chunks)
        finally:
            server.watches.remove(watch)
            watch.close()
