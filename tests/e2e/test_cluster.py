"""The built-in cluster itself: what the other tests take for granted."""

import subprocess

from shunter.informers.resources import PODS, SERVICES
from tests.support.node.images import BUSYBOX_IMAGE


def test_a_pod_on_each_node_reaches_another_by_its_services_name(built_in, namespace):
    server = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["httpd", "-f", "-h", "/etc"]}
    fetch = "from urllib.request import urlopen; print(urlopen('http://web/passwd', timeout=2).read())"
    client = {"name": "main", "command": ["bash", "-c", 'until python -c "$0"; do sleep 1; done', fetch]}
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    namespace.create({"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": {"containers": [server]}}, PODS)
    namespace.create({"metadata": {"name": "web"}, "spec": service}, SERVICES)
    for node in built_in.nodes:
        spec = {"nodeName": node, "restartPolicy": "Never", "containers": [dict(client)]}
        namespace.create(built_in.with_python({"metadata": {"name": f"client-{node}"}, "spec": spec}), PODS)

    for node in built_in.nodes:
        namespace.wait_for_phase(f"client-{node}", "Succeeded")
        assert "nobody:x" in namespace.logs(f"client-{node}")


def test_the_cluster_has_no_route_out_and_the_host_none_in(built_in, namespace):
    def destinations(listing):
        return {route.split()[0] for route in listing.splitlines()}

    def own_routes():
        return subprocess.run(["ip", "route"], capture_output=True, text=True, check=True).stdout

    for node in built_in.nodes:
        container = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["ip", "route"]}
        spec = {"nodeName": node, "hostNetwork": True, "restartPolicy": "Never", "containers": [container]}
        namespace.create({"metadata": {"name": node}, "spec": spec}, PODS)
    inside = own_routes()
    with built_in.outside():
        outside = own_routes()

    networks = {"10.240.0.0/24", "10.244.1.0/24", "10.244.2.0/24", "10.244.3.0/24"}
    assert destinations(inside) == networks
    assert not set(inside.splitlines()) & set(outside.splitlines())
    for node in built_in.nodes:
        namespace.wait_for_phase(node, "Succeeded")
        assert {"10.240.0.0/24"} < destinations(namespace.logs(node)) <= {*networks, "10.96.0.0/16"}
