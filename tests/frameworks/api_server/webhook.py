"""A mutating admission webhook on loopback."""

import base64
import json
import ssl
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from shunter.informers.resources import PODS, Resource
from shunter.sandbox.processes import LOOPBACK
from tests.support.waiting import wait_for

WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False
)


def _encoded(data):
    return base64.b64encode(data).decode()


@contextmanager
def mutating_webhook(cluster, namespace, labels, patch):
    """While entered, apply a JSON patch to each new pod in the namespace that has these labels."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            change = {"patchType": "JSONPatch", "patch": _encoded(json.dumps(patch).encode())}
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": True, **change}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    authority = cluster.control_plane.authority
    keys = authority.issue("webhook", LOOPBACK)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys.certificate, keys.key)
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://{LOOPBACK}:{server.server_port}"
        webhook = {
            "name": "pods.example.com",
            "clientConfig": {"url": url, "caBundle": _encoded(authority.certificate.read_bytes())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "objectSelector": {"matchLabels": labels},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        cluster.api.create(WEBHOOKS, None, {"metadata": {"name": namespace}, "webhooks": [webhook]})
        try:
            probe = {"metadata": {"name": "a", "labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
            wait_for(
                lambda: len(cluster.api.create(PODS, namespace, probe, dryRun="All")["spec"]["containers"]) > 1,
                "the webhook to be called",
            )
            yield
        finally:
            cluster.api.delete(WEBHOOKS, None, namespace)
            server.shutdown()
