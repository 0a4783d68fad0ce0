"""One node of the built-in cluster, and what a test can do to it."""

import os
from contextlib import contextmanager

import psutil

from shunter.informers.resources import NODES, PODS
from tests.support.jobs import condition
from tests.support.node import network
from tests.support.node.device_plugin import GPU, GPUS_PER_NODE
from tests.support.node.host import run
from tests.support.node.state import KUBELET_DISK_SIZE
from tests.support.waiting import wait_for


class Node:
    def __init__(self, cluster, state):
        self.name = state.name
        self._cluster = cluster
        self._state = state

    def get(self):
        """Return the Node object, or None."""
        return self._cluster.api.find(NODES, None, self.name)

    def pods(self):
        return self._cluster.api.list(PODS, fieldSelector=f"spec.nodeName={self.name}")

    def drain(self):
        """Cordon the node and evict its pods, with `kubectl drain`."""
        self._cluster.kubectl("drain", self.name, "--force", "--delete-emptydir-data", "--timeout=100s")

    def shut_down(self):
        """Shut down gracefully. The power stays on until the kubelet has stopped its pods and reported their end."""
        self.begin_shutdown()
        self.kill()

    def begin_shutdown(self):
        """The kubelet stops its pods, and rejects new ones until `kill` cuts the power."""
        self._state.shutdown_request.touch()
        wait_for(lambda: not self._state.inhibitor_lock.exists(), f"the kubelet of {self.name} to allow the shutdown")
        wait_for(
            lambda: all(pod["status"]["phase"] != "Running" for pod in self.pods()),
            f"the kubelet of {self.name} to report its pods' end",
        )

    def kill(self):
        """Cut the power. Every process ends at once, and no peer is told."""
        self._state.power_switch.unlink()
        wait_for(lambda: not self._state.powered.exists(), f"{self.name} to lose power")

    def cut_off(self):
        """Part the node from the network. Its processes go on, and still reach the shared volumes."""
        network.disconnect(self._state)

    def reconnect(self):
        """Undo `cut_off`, and wait for nothing."""
        network.connect(self._state)

    @contextmanager
    def kubelet_paused(self):
        """Meanwhile the node's containers run on, and only they themselves can end."""
        flag = f"--config={self._state.kubelet_config}"
        (kubelet,) = (
            each
            for each in psutil.process_iter(["name", "cmdline"])
            if each.info["name"] == "kubelet" and flag in each.info["cmdline"]
        )
        kubelet.suspend()
        try:
            yield
        finally:
            kubelet.resume()

    def runs(self, pod):
        """Whether containerd still runs the pod's first container, whatever the API server believes."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        return any(container in line and "RUNNING" in line for line in self.ctr("tasks", "list").splitlines())

    def fill_disk(self):
        """Cause disk pressure. The kubelet notices within ten seconds, and evicts the node's pods one by one."""
        self._resize_disk("256M")
        with self._ballast.open("wb") as ballast:
            disk = os.fstatvfs(ballast.fileno())
            # The kubelet's threshold is a tenth of the disk, and it needs some room for its own files.
            os.posix_fallocate(ballast.fileno(), 0, (disk.f_bavail - disk.f_blocks // 20) * disk.f_frsize)

    def break_gpus(self):
        """Make the kubelet reject each new pod that asks for a GPU, while the scheduler still counts on them."""
        self._state.gpu_fault.touch()

    def bring_back(self):
        """Undo each of the faults above, and wait until the node takes pods."""
        self._state.gpu_fault.unlink(missing_ok=True)
        self._ballast.unlink(missing_ok=True)
        self._resize_disk(KUBELET_DISK_SIZE)
        if self._state.shutdown_request.exists():
            self.kill()
        if self._state.power_switch.exists():
            self._wait_until_booted()
            self.reconnect()
        else:
            self._state.power_switch.touch()
            self._wait_until_booted()
        wait_for(self.get, f"{self.name} to register")
        self._cluster.api.patch(NODES, None, self.name, {"spec": {"unschedulable": None}})
        wait_for(self._takes_pods, f"{self.name} to take pods")

    def import_image(self, image):
        marker = self._state.folder / "imported" / image.name.replace("/", "_")
        if not marker.exists() or marker.read_text() != str(image.archive):
            self.ctr("images", "import", image.archive)
            marker.parent.mkdir(exist_ok=True)
            marker.write_text(str(image.archive))

    def ctr(self, *arguments):
        """Run containerd's own client, which works while the node is cut off."""
        return run("ctr", "--address", self._state.containerd_socket, "--namespace", "k8s.io", *arguments)

    @property
    def _ballast(self):
        return self._state.cluster.from_host(self._state.kubelet_disk / "ballast")

    def _resize_disk(self, size):
        remount = ("mount", "-o", f"remount,size={size}", self._state.kubelet_disk)
        run("nsenter", f"--mount={self._state.cluster.mount_namespace}", *remount)

    def _wait_until_booted(self):
        cluster = self._state.cluster
        wait_for(lambda: self._state.inhibitor_lock.exists() or not cluster.running, f"{self.name} to boot")
        cluster.check_running()

    def _takes_pods(self):
        node = self.get()
        # After a short loss of power, the Node object may still describe the last boot.
        assert node["status"]["nodeInfo"]["bootID"] == self._state.boot_id.read_text().strip()
        assert condition(node, "Ready")["status"] == "True", node["status"]["conditions"]
        assert condition(node, "DiskPressure")["status"] == "False", node["status"]["conditions"]
        assert not node["spec"].get("taints")
        assert node["status"]["allocatable"].get(GPU) == str(GPUS_PER_NODE)
        # The API server's first request after a reboot fails, because it goes over a connection to the old kubelet.
        return self._cluster.api.answers(f"{NODES.path(None, self.name, 'proxy')}/healthz")
