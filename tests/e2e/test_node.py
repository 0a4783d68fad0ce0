"""The node itself: what the other tests take for granted."""

import subprocess

from shunter.informers.resources import PODS, SERVICES
from tests.support.node.images import BUSYBOX_IMAGE


def test_a_pod_reaches_another_by_its_services_name(node, namespace):
    server = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["httpd", "-f", "-h", "/etc"]}
    fetch = "from urllib.request import urlopen; print(urlopen('http://web/passwd', timeout=2).read())"
    client = {"name": "main", "command": ["bash", "-c", 'until python -c "$0"; do sleep 1; done', fetch]}
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    namespace.create({"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": {"containers": [server]}}, PODS)
    namespace.create({"metadata": {"name": "web"}, "spec": service}, SERVICES)
    pod = {"metadata": {"name": "client"}, "spec": {"restartPolicy": "Never", "containers": [client]}}
    namespace.create(node.with_python(pod), PODS)

    namespace.wait_for_phase("client", "Succeeded")
    assert "nobody:x" in namespace.logs("client")


def test_the_node_has_no_route_out_and_the_host_none_in(node):
    def routes():
        listing = subprocess.run(["ip", "route"], capture_output=True, text=True, check=True).stdout
        return set(listing.splitlines())

    inside = routes()
    with node.outside():
        outside = routes()

    assert {route.split()[0] for route in inside} == {"10.244.0.0/24", "10.96.0.0/16"}
    assert not inside & outside
