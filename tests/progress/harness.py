"""A status server in this process, against the real API server, and pods that report to it."""

import asyncio
import json
import socket
import ssl
from base64 import b64encode
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import anyio
from anyio.from_thread import start_blocking_portal

from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.progress.certificates import renew
from shunter.controller.progress.service import ProgressConfig, ProgressService
from shunter.informers.client import ApiClient
from shunter.informers.connection import connect
from shunter.informers.objects import Document
from shunter.informers.resources import SECRETS
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.support.jobs import IMAGE, train_job

OTHER_PROTOCOL = "other/1"
SENT_AT = "2030-01-02T03:04:05Z"


def report(percent=None, **fields):
    progress = {} if percent is None else {"progressPercentage": percent}
    return {"trainerStatus": {"lastUpdatedTime": SENT_AT, **progress, **fields}}


def strict_context(ca):
    """Verifies as Python 3.13 and later do by default."""
    context = ssl.create_default_context(cadata=ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def post(url, context, token, body, *, method="POST", headers=None):
    """Return the code and the decoded reply. A dict is sent as JSON, and an iterator in chunks."""
    parts = urlsplit(url)
    sent = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    with closing(HTTPSConnection(parts.netloc, context=context, timeout=60)) as connection:
        connection.request(method, parts.path, json.dumps(body) if isinstance(body, dict) else body, sent)
        reply = connection.getresponse()
        assert reply.headers["Content-Type"] == "application/json"
        return reply.status, json.loads(reply.read())


def encoded(data):
    return {"data": {key: b64encode(value).decode() for key, value in data.items()}}


def create_secret(namespace, data, metadata=None, **fields):
    body = {"metadata": {"generateName": "tls-", **(metadata or {})}, **encoded(data), **fields}
    return namespace.create(body, SECRETS)["metadata"]["name"]


def new_certificate(namespace, ago=timedelta()):
    return renew({}, [f"shunter.{namespace}.svc", LOOPBACK], datetime.now(UTC) - ago)


def request_token(namespace, audience, pod=None):
    """Ask for a token as a kubelet does."""
    spec = {"audiences": [audience], "expirationSeconds": 3600}
    if pod:
        identity = {key: pod["metadata"][key] for key in ("name", "uid")}
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", **identity}
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/default/token"
    return namespace.cluster.api.request("POST", path, {"spec": spec})["status"]["token"]


def create_pod(namespace, job, **metadata):
    """A pod of `job`, or of nobody, that no node ever touches."""
    if job:
        owner = {key: job[key] for key in ("apiVersion", "kind")} | {"controller": True}
        metadata["ownerReferences"] = [owner | {key: job["metadata"][key] for key in ("name", "uid")}]
    spec = {"containers": [{"name": "node", "image": IMAGE}], "schedulingGates": [{"name": "example.com/never"}]}
    return namespace.create({"kind": "Pod", "metadata": {"generateName": "pod-", **metadata}, "spec": spec})


@dataclass
class Reporter:
    """A job, one pod of it, and that pod's token."""

    namespace: str
    job: dict
    pod: dict
    audience: str
    token: str

    @classmethod
    def create(cls, namespace, manifest=None, **pod_metadata):
        manifest = manifest or train_job(namespace=namespace) | {"metadata": {"generateName": "job-"}}
        job = namespace.create(manifest)
        pod = create_pod(namespace, job, **pod_metadata)
        path = namespace.cluster.resources[job["kind"]].path(namespace, job["metadata"]["name"], "status")
        audience = path.removeprefix("/apis/")
        return cls(namespace, job, pod, audience, request_token(namespace, audience, pod))

    @property
    def name(self):
        return self.job["metadata"]["name"]

    def stored(self):
        return self.namespace.get(self.job["kind"], self.name).get("status", {}).get("trainerStatus")

    def wait_until_stored(self, body):
        def holds(status):
            return status["trainerStatus"] == body["trainerStatus"]

        return self.namespace.wait_for_status(self.job["kind"], self.name, holds, "the report")


class Server:
    """Its caches hold only what a test puts in them, and its clock runs `clock_shift` ahead."""

    def __init__(self, config):
        self.config = config
        self.service = None
        self.clock_shift = timedelta()
        self.codes = Counter()
        self.endpoint_changes = 0
        self.requests = []
        self._jobs = {}
        self._pods = {}

    def cache(self, *objects):
        for body in objects:
            key = body["metadata"]["namespace"], body["metadata"]["name"]
            if body["kind"] == "Pod":
                self._pods[key] = decode_pod(json.dumps(body).encode())
            else:
                self._jobs[body["kind"], *key] = Document.of(body)

    def count_requests(self, method, path_part):
        return sum(request.method == method and path_part in request.path for request in list(self.requests))

    def trust(self):
        return strict_context(self.service.endpoint.ca)

    def dial(self, *, tls=True, protocol=None):
        connection, context = socket.create_connection(self.config.address, timeout=60), tls and self.trust()
        if protocol:
            context.set_alpn_protocols([protocol])
        return context.wrap_socket(connection, server_hostname=LOOPBACK) if tls else connection

    def url_for(self, reporter):
        return f"{self.config.base_url}/apis/{reporter.audience}"

    def post(self, reporter, body, *, token=None, context=None, **options):
        token = reporter.token if token is None else token
        return post(self.url_for(reporter), context or self.trust(), token, body, **options)

    async def send(self, request):
        self.requests.append(request)
        return await self._connection.send(request)

    def _count_change(self):
        self.endpoint_changes += 1

    async def run(self, kubeconfig, resources, *, task_status):
        async with connect(kubeconfig=str(kubeconfig)) as self._connection, anyio.create_task_group() as tasks:
            self.service = ProgressService(
                self.config,
                ApiClient(self),
                resources=resources,
                find_job=lambda resource, *key: self._jobs.get((resource.kind, *key)),
                find_pod=lambda *key: self._pods.get(key),
                on_endpoint_change=self._count_change,
                on_report=lambda code: self.codes.update([code]),
                now=lambda: datetime.now(UTC) + self.clock_shift,
                other_protocols={OTHER_PROTOCOL: asyncio.Protocol},
            )
            tasks.start_soon(self.service.run)
            await self.service.wait_ready()
            task_status.started()


@contextmanager
def running_server(namespace, secret="status-tls", *, kubeconfig=None, **settings):
    cluster = namespace.cluster
    address = f"{LOOPBACK}:{free_port()}"
    settings = {"url": f"https://{address}", "write_interval": 0.05, "secret_poll_interval": 0.1} | settings
    server = Server(ProgressConfig(address, "shunter", str(namespace), secret, **settings))
    resources = [cluster.resources[kind] for kind in ("TrainJob", "PyTorchJob")]
    with start_blocking_portal(backend_options={"use_uvloop": True}) as portal:
        running, _ = portal.start_task(server.run, kubeconfig or cluster.operator_kubeconfig, resources)
        try:
            yield server
            assert not running.done(), running.exception()
        finally:
            running.cancel()
