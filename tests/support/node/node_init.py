"""Process 1 of a node's namespaces. It sets up mounts and a network, and ends when any of the node's daemons does."""

import os
import socket
import sys
import uuid
from pathlib import Path

from tests.support.node.cgroups import mount_sys
from tests.support.node.host import run
from tests.support.node.namespaces import check_is_process_1
from tests.support.node.network import set_up_node_network
from tests.support.node.node_daemons import start_daemons
from tests.support.node.state import ClusterState

# The kubelet writes these, and no namespace covers them.
HOST_WIDE_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def set_up_mounts(node):
    # Private first, so that nothing reaches the other nodes; then shared among ourselves, which the kubelet needs.
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    mount_sys()
    for path in ("var/lib", "var/log"):
        (node.folder / path).mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", node.folder / path, f"/{path}")
    Path("/var/lib/kubelet").mkdir(exist_ok=True)
    run("mount", "--bind", node.kubelet_disk, "/var/lib/kubelet")
    for setting in HOST_WIDE_SETTINGS:
        original, copy = Path("/proc/sys", setting), Path("/run", setting.replace("/", "."))
        copy.write_text(original.read_text())
        run("mount", "--bind", copy, original)
    # The kubelet tells a reboot from its own restart by this.
    node.boot_id.write_text(f"{uuid.uuid4()}\n")
    run("mount", "--bind", node.boot_id, "/proc/sys/kernel/random/boot_id")


def main(cluster_name, number, control_plane_namespace):
    check_is_process_1()
    node = ClusterState(cluster_name).nodes[int(number) - 1]
    socket.sethostname(node.name)
    set_up_node_network(node, control_plane_namespace)
    set_up_mounts(node)
    daemons = start_daemons(node)
    while True:
        orphan = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        for daemon in daemons:
            daemon.check_running()
        os.waitpid(orphan.si_pid, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
