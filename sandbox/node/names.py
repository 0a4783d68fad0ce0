"""Stand in for cluster DNS by putting the loopback address in place of the names that it would resolve."""

import re
from collections.abc import Iterable

from shunter.informers.objects import Document
from shunter.informers.store import Store
from shunter.sandbox.admin import Object
from shunter.sandbox.processes import LOOPBACK

BY_NAMESPACE = "namespace"

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# Not inside a word, and not a part of a path, though it may follow a URL's two slashes.
_HOST = re.compile(rf"(?:(?<![-\w./])|(?<=//)){_LABEL}(?:\.{_LABEL})*+(?![-\w])")
_QUALIFIED = re.compile(r"\.svc(\.cluster\.local)?$")
_PORT = re.compile(r":\d")


class Names:
    def __init__(self, services: Store[Document], pods: Store[Document]) -> None:
        self._services = services
        self._pods = pods

    def replace(self, text: str, pod: Object) -> str:
        def address(match: re.Match[str]) -> str:
            # A job often shares its name with its pods' subdomain. That bare word is a host only before a port.
            ambiguous = match[0] == pod["spec"].get("subdomain") and not _PORT.match(text, match.end())
            return LOOPBACK if not ambiguous and self.resolves(match[0], pod["metadata"]["namespace"]) else match[0]

        return _HOST.sub(address, text)

    def missing(self, texts: Iterable[str], pod: Object) -> list[str]:
        """Return the names that look like the pod's peers but do not resolve, perhaps only not yet."""
        hosts = {host for text in texts for host in _HOST.findall(text) if _looks_like_peer(host, pod)}
        return sorted(host for host in hosts if not self.resolves(host, pod["metadata"]["namespace"]))

    def resolves(self, host: str, namespace: str) -> bool:
        """Follow a pod's search path: first its own namespace, then any."""
        labels = _QUALIFIED.sub("", host).split(".")
        return (not _QUALIFIED.search(host) and self._has_record(labels, namespace)) or self._has_record(
            labels[:-1], labels[-1]
        )

    def _has_record(self, labels: list[str], namespace: str) -> bool:
        service = self._services.get(namespace, labels[-1]) if 1 <= len(labels) <= 2 else None
        if service is None:
            return False
        spec = service.body["spec"]
        if spec.get("clusterIP") != "None":
            return len(labels) == 1 and "selector" in spec
        # A headless Service has records only for the pods that it selects.
        return "selector" in spec and any(
            spec["selector"].items() <= pod.body["metadata"].get("labels", {}).items()
            and (len(labels) == 1 or labels == [pod.body["spec"].get("hostname"), pod.body["spec"].get("subdomain")])
            for pod in self._pods.by_index(BY_NAMESPACE, namespace)
        )


def _looks_like_peer(host: str, pod: Object) -> bool:
    owners = pod["metadata"].get("ownerReferences", [])
    return bool(
        _QUALIFIED.search(host)
        or host.split(".")[1:2] == [pod["spec"].get("subdomain")]
        or any(re.fullmatch(rf"{re.escape(owner['name'])}-[a-z]+-\d+", host) for owner in owners)
    )
