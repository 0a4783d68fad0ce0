"""The fake server's objects, and what each write means. A stored object is never changed in place."""

import ctypes
import itertools
import uuid
from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

from shunter.controller.api.values import format_time, parse_time
from shunter.informers.resources import PODS, Resource
from tests.support.fake import errors
from tests.support.fake.catalog import has_generation, has_status, is_custom
from tests.support.fake.validation import validate, validate_pod_update

_SERVER_OWNED = ("uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds")
_STALE = "the object has been modified; please apply your changes to the latest version and try again"


class Change(NamedTuple):
    version: int
    type: str
    resource: Resource
    body: dict
    previous: dict | None


def with_metadata(body, **fields):
    """A copy of `body` with these metadata fields set, or removed if None."""
    metadata = {key: value for key, value in (body["metadata"] | fields).items() if value not in (None, [], {})}
    return body | {"metadata": metadata}


def _without(body, *keys):
    return {key: value for key, value in body.items() if key not in keys}


class Store:
    def __init__(self, now):
        self.now = now
        # Starts just short of a power of ten, so that comparing versions as text goes wrong at once.
        self.version = 95
        self.compacted = 0
        self.history = []
        self.listeners = []
        """Each is called with every Change, and must not write before it returns."""
        self._objects = defaultdict(dict)
        self._serials = itertools.count(1)

    def find(self, resource, namespace, name):
        return self._objects[resource].get((namespace if resource.namespaced else None, name))

    def get(self, resource, namespace, name):
        if (body := self.find(resource, namespace, name)) is None:
            raise errors.not_found(resource, name)
        return body

    def list(self, resource):
        return [body for _, body in sorted(self._objects[resource].items())]

    def compact(self):
        self.compacted = self.version
        self.history.clear()

    def create(self, resource, namespace, body, dry_run=False):
        serial = next(self._serials)
        metadata = body.get("metadata") or {}
        if metadata.get("resourceVersion"):
            raise errors.StatusError(500, "", "resourceVersion should not be set on objects to be created")
        if resource.namespaced and metadata.get("namespace", namespace) != namespace:
            raise errors.bad_request("the namespace of the provided object does not match the request")
        name = metadata.get("name") or (metadata.get("generateName") and f"{metadata['generateName']}{serial:05x}")
        body = with_metadata(
            body | {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata},
            name=name or "",
            namespace=namespace if resource.namespaced else None,
            uid=str(uuid.uuid5(uuid.NAMESPACE_OID, str(serial))),
            creationTimestamp=format_time(self.now()),
            generation=1 if has_generation(resource) else None,
            deletionTimestamp=None,
        )
        validate(resource, body)
        if has_status(resource):
            body.pop("status", None)
        if resource == PODS:
            body["spec"] = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30} | body["spec"]
            body["status"] = {"phase": "Pending"}
        if self.find(resource, namespace, name):
            raise errors.already_exists(resource, name)
        return body if dry_run else self.put(resource, body)

    def replace(self, resource, namespace, name, body, subresource=None, dry_run=False):
        """A PUT: the body's UID is a precondition."""
        old = self.get(resource, namespace, name)
        metadata = body.get("metadata") or {}
        if metadata.get("name") != name:
            raise errors.bad_request("the name of the object does not match the name on the URL")
        self._check_uid(resource, old, metadata.get("uid"))
        if is_custom(resource) and not metadata.get("resourceVersion"):
            raise errors.invalid(resource, name, "metadata.resourceVersion: must be specified for an update")
        return self.update(resource, old, body, subresource, dry_run)

    def update(self, resource, old, body, subresource=None, dry_run=False):
        name, metadata = old["metadata"]["name"], body["metadata"]
        self._check_version(resource, old, metadata.get("resourceVersion"))
        # A custom resource's status endpoint discards the metadata before anything looks at it.
        if metadata.get("uid", old["metadata"]["uid"]) != old["metadata"]["uid"] and not (
            subresource and is_custom(resource)
        ):
            raise errors.invalid(resource, name, "metadata.uid: field is immutable")
        if subresource == "status":
            new = _without(old, "status") | ({"status": body["status"]} if body.get("status") is not None else {})
        else:
            new = self._edited(resource, old, body)
        if new == old or dry_run:
            return new
        metadata = new["metadata"]
        if metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers"):
            return self._remove(resource, old)
        return self.put(resource, new)

    def _edited(self, resource, old, body):
        kept = {key: old["metadata"].get(key) for key in (*_SERVER_OWNED, "name", "namespace", "resourceVersion")}
        new = with_metadata(body | {"apiVersion": old["apiVersion"], "kind": old["kind"]}, **kept)
        if has_status(resource):
            new = _without(new, "status") | ({"status": old["status"]} if "status" in old else {})
        validate(resource, new)
        if resource == PODS:
            validate_pod_update(old, new)
        if has_generation(resource) and _without(new, "metadata") != _without(old, "metadata"):
            new = with_metadata(new, generation=kept["generation"] + 1)
        return new

    def delete(self, resource, namespace, name, options=None, dry_run=False):
        options = options or {}
        body = self.get(resource, namespace, name)
        preconditions = options.get("preconditions") or {}
        self._check_uid(resource, body, preconditions.get("uid"))
        self._check_version(resource, body, preconditions.get("resourceVersion"))
        if dry_run:
            return body
        metadata = body["metadata"]
        finalizers = list(metadata.get("finalizers", ()))
        added = {"Orphan": "orphan", "Foreground": "foregroundDeletion"}.get(options.get("propagationPolicy"))
        if added and added not in finalizers:
            finalizers.append(added)
        if resource != PODS and not finalizers:
            return self._remove(resource, body)

        requested = options.get("gracePeriodSeconds")
        if "deletionTimestamp" in metadata:
            # A second delete can only shorten the wait.
            earlier = metadata["deletionGracePeriodSeconds"]
            since = parse_time(metadata["deletionTimestamp"]) - _go_duration(earlier)
            grace = earlier if requested is None else min(requested, earlier)
        else:
            since, grace = self.now(), _pod_grace(body, requested) if resource == PODS else 0
        marked = with_metadata(
            body,
            deletionTimestamp=format_time(since + _go_duration(grace)),
            deletionGracePeriodSeconds=grace,
            finalizers=finalizers,
            generation=metadata.get("generation") and metadata["generation"] + ("deletionTimestamp" not in metadata),
        )
        if marked != body:
            body = self.put(resource, marked)
        return body if grace or finalizers else self._remove(resource, body)

    def put(self, resource, body):
        """Store `body` unchecked, as the scheduler, a kubelet or an earlier release might have."""
        key = body["metadata"].get("namespace"), body["metadata"]["name"]
        previous = self._objects[resource].get(key)
        body = self._objects[resource][key] = with_metadata(body, resourceVersion=str(self.version + 1))
        return self._publish("MODIFIED" if previous else "ADDED", resource, body, previous)

    def _remove(self, resource, body):
        del self._objects[resource][body["metadata"].get("namespace"), body["metadata"]["name"]]
        return self._publish("DELETED", resource, with_metadata(body, resourceVersion=str(self.version + 1)), body)

    def _publish(self, type_, resource, body, previous):
        self.version += 1
        change = Change(self.version, type_, resource, body, previous)
        self.history.append(change)
        for listener in tuple(self.listeners):
            listener(change)
        return body

    @staticmethod
    def _check_uid(resource, body, uid):
        actual = body["metadata"]["uid"]
        if uid and uid != actual:
            why = f"Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"
            raise errors.conflict(resource, body["metadata"]["name"], why)

    @staticmethod
    def _check_version(resource, body, version):
        if version and version != body["metadata"]["resourceVersion"]:
            raise errors.conflict(resource, body["metadata"]["name"], _STALE)


def _go_duration(seconds):
    """A real server counts in 64-bit nanoseconds, which wrap around."""
    return timedelta(seconds=ctypes.c_int64(seconds * 10**9).value // 10**9)


def _pod_grace(pod, requested):
    if not pod["spec"].get("nodeName") or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return 0
    return pod["spec"]["terminationGracePeriodSeconds"] if requested is None else requested
