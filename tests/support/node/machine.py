"""Process 1 of the node's namespaces. It sets up mounts and a network, and ends when any daemon does."""

import os
import socket
import sys
from pathlib import Path

from shunter.sandbox.control_plane import SERVICE_RANGE
from tests.support.node.daemons import running_kubernetes
from tests.support.node.host import NodeError, run
from tests.support.node.state import ADDRESS, NODE_NAME, NodeState
from tests.support.node.supervisor import own_cgroups

# The kubelet writes these, and no namespace covers them.
HOST_WIDE_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def set_up_mounts(folder):
    # Private first, so that nothing reaches the host; then shared among ourselves, which the kubelet needs.
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("umount", "--recursive", "/sys/fs/cgroup")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    for hierarchy in own_cgroups():
        options = f"none,{hierarchy}" if hierarchy.startswith("name=") else hierarchy
        target = Path("/sys/fs/cgroup", hierarchy.removeprefix("name="))
        target.mkdir()
        run("mount", "-t", "cgroup", "-o", options, "cgroup", target)
    for path in ("var/lib", "var/log"):
        (folder / path).mkdir(parents=True)
        run("mount", "--bind", folder / path, f"/{path}")
    for setting in HOST_WIDE_SETTINGS:
        original, copy = Path("/proc/sys", setting), Path("/run", setting.replace("/", "."))
        copy.write_text(original.read_text())
        run("mount", "--bind", copy, original)


def set_up_network():
    """One bridge and no default route: nothing in here reaches anything outside."""
    socket.sethostname(NODE_NAME)
    run("ip", "link", "set", "lo", "up")
    # Without an address of its own, a bridge takes its lowest port's, which changes as pods come and go.
    run("ip", "link", "add", "cni0", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "cni0")
    run("ip", "link", "set", "cni0", "up")
    run("ip", "route", "add", SERVICE_RANGE, "dev", "cni0")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def main(name):
    if os.getpid() != 1:
        raise NodeError("This would change the host's mounts and network. Only the supervisor may start it.")
    state = NodeState(name)
    set_up_mounts(state.folder)
    set_up_network()
    with running_kubernetes(state) as plane:
        state.ready.touch()
        while True:
            orphan = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            plane.check_running()
            os.waitpid(orphan.si_pid, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
