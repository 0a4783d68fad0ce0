"""The cluster's network. No namespace has a default route, so nothing in the cluster reaches anything outside.

The control plane's namespace holds a bridge, the switch. Each node has a veth pair to it, the cable, whose end at the
switch bears the node's name. A node's pods hang on its own bridge, and the others reach them by a route.
"""

import subprocess
from pathlib import Path

from shunter.sandbox.control_plane import SERVICE_RANGE
from tests.support.node.host import run

CONTROL_PLANE_ADDRESS = "10.240.0.100"
POD_RANGE = "10.244.0.0/16"
SWITCH = "switch"


def node_address(node):
    return f"10.240.0.{node.number}"


def pod_range(node):
    return f"10.244.{node.number}.0/24"


def set_up_switch(nodes):
    run("ip", "link", "set", "lo", "up")
    # Without an address of its own, a bridge takes its lowest port's, which changes as nodes come and go.
    run("ip", "link", "add", SWITCH, "address", _hardware_address(0), "type", "bridge")
    _bring_up(SWITCH, CONTROL_PLANE_ADDRESS, nodes)


def set_up_node_network(node, control_plane_namespace):
    """Call this in the node's own namespace. `control_plane_namespace` is a file that names the switch's."""
    run("ip", "link", "set", "lo", "up")
    # The hardware address is the same after a restart, so the neighbours' ARP caches stay true.
    at_the_node = ("eth0", "address", _hardware_address(node.number))
    run("ip", "link", "add", *at_the_node, "type", "veth", "peer", "name", node.name, "netns", control_plane_namespace)
    run("nsenter", f"--net={control_plane_namespace}", "ip", "link", "set", node.name, "master", SWITCH, "up")
    _bring_up("eth0", node_address(node), [other for other in node.cluster.nodes if other is not node])
    run("ip", "route", "add", SERVICE_RANGE, "dev", "eth0")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def disconnect(node):
    """The node's link stays up, and its packets are lost without an answer."""
    run("ip", "link", "set", node.name, "nomaster")


def connect(node):
    run("ip", "link", "set", node.name, "master", SWITCH)


def remove_cable(node):
    # A node that failed early in its start has no cable yet.
    subprocess.run(["ip", "link", "delete", node.name], capture_output=True, check=False)


def _bring_up(device, address, nodes):
    run("ip", "address", "add", f"{address}/24", "dev", device)
    run("ip", "link", "set", device, "up")
    for node in nodes:
        run("ip", "route", "add", pod_range(node), "via", node_address(node))


def _hardware_address(number):
    return f"02:00:00:00:00:{number:02x}"
