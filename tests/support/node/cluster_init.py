"""Process 1 of the cluster's namespaces. It runs the control plane, powers the nodes, and ends when a daemon does.

The nodes' namespaces lie within these, so no node outlives this process.
"""

import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.node import network
from tests.support.node.cgroups import mount_sys
from tests.support.node.control_plane import running_control_plane
from tests.support.node.host import ClusterError, run
from tests.support.node.namespaces import check_is_process_1, in_new_namespaces, module_command
from tests.support.node.node_daemons import write_kubelet_config
from tests.support.node.state import KUBELET_DISK_SIZE, ClusterState

POLL_SECONDS = 0.1
# A node has its own /proc, so it finds the switch's network namespace by this file.
NETWORK_NAMESPACE = Path("/run/control-plane-network")


class Machine:
    """A node's hardware, which follows its power switch."""

    def __init__(self, node):
        self._node = node
        self._power = ExitStack()
        self._process = None

    def follow_switch(self):
        switched_on = self._node.power_switch.exists()
        if switched_on and not self._process:
            self._power_on()
        elif self._process and not switched_on:
            self._power_off()
        elif self._process and self._process.poll() is not None:
            raise ClusterError(f"{self._node.name} ended by itself. Its logs are in {self._node.folder}.")

    def _power_on(self):
        node = self._node
        command = module_command("node_init", node.cluster.name, node.number, NETWORK_NAMESPACE)
        self._process = self._power.enter_context(in_new_namespaces(command, node.name))
        node.powered.touch()

    def _power_off(self):
        node = self._node
        # The cable goes first, because a machine that loses power does not close its connections.
        network.remove_cable(node)
        self._power.close()
        self._process = None
        for leftover in (node.containerd_socket, node.shutdown_request, node.inhibitor_lock, node.powered):
            leftover.unlink(missing_ok=True)


def set_up_mounts(state):
    run("mount", "--make-rprivate", "/")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    mount_sys()
    NETWORK_NAMESPACE.touch()
    run("mount", "--bind", f"/proc/{os.getpid()}/ns/net", NETWORK_NAMESPACE)
    for node in state.nodes:
        node.kubelet_disk.mkdir(parents=True)
        run("mount", "-t", "tmpfs", "-o", f"size={KUBELET_DISK_SIZE},mode=755", "tmpfs", node.kubelet_disk)


def main(name):
    check_is_process_1()
    state = ClusterState(name)
    socket.sethostname("control-plane")
    set_up_mounts(state)
    network.set_up_switch(state.nodes)
    with running_control_plane(state) as plane:
        for node in state.nodes:
            write_kubelet_config(node, plane.authority)
            node.power_switch.touch()
        machines = [Machine(node) for node in state.nodes]
        state.ready.touch()
        while True:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            for machine in machines:
                machine.follow_switch()
            plane.check_running()
            # What the checks have not collected is an orphan, such as process 1 of a node that lost power.
            if ended:
                with suppress(ChildProcessError):
                    os.waitpid(ended.si_pid, 0)
            time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
