"""Tokens that are bound to a pod, and their review."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode

from shunter.informers.resources import PODS

SIGNATURE = "signed"


def issue(pod, audience, expires_at, signature=SIGNATURE):
    metadata = pod["metadata"]
    binding = {"namespace": metadata["namespace"], "pod": {"name": metadata["name"], "uid": metadata["uid"]}}
    claims = {"aud": [audience], "exp": expires_at.timestamp(), "kubernetes.io": binding}
    return f"header.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{signature}"


def review(store, spec):
    """As on a real server, a token is void once its pod is gone."""
    _, payload, signature = spec["token"].split(".")
    claims = json.loads(urlsafe_b64decode(payload + "=="))
    namespace, bound = claims["kubernetes.io"]["namespace"], claims["kubernetes.io"]["pod"]
    pod = store.find(PODS, namespace, bound["name"])
    if signature != SIGNATURE or not pod or pod["metadata"]["uid"] != bound["uid"]:
        return {"error": "invalid bearer token"}
    extra = {f"authentication.kubernetes.io/pod-{key}": [value] for key, value in bound.items()}
    user = {"username": f"system:serviceaccount:{namespace}:default", "extra": extra}
    return {"authenticated": True, "audiences": claims["aud"], "user": user}
