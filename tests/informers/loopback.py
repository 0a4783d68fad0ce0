"""The files and variables that lead a client to the `server` fixture."""

import json

from shunter.informers.transport import Request

ECHO = Request("GET", "/echo")


def kubeconfig(path, url, user=None, *, name="test", cluster=None):
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority": "ca.crt"} | (cluster or {})}],
        "users": [{"name": name, "user": user or {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"of-{name}"}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def plugin(folder, **status):
    """An exec plugin whose token is the number of times it has run."""
    version = "client.authentication.k8s.io/v1"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%d", **status}})
    script = 'echo >> "$1"; printf "$2" $(wc -l < "$1")'
    return {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script, "-", str(folder / "runs"), reply]}}


def enter_pod(monkeypatch, folder, server):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    (folder / "token").write_text("pod\n")
    (folder / "namespace").write_text("of-pod")


async def echo(connection, request=ECHO):
    return json.loads((await connection.send(request)).body)
