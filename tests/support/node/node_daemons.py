"""The daemons of a node: containerd, the kubelet, kube-proxy, D-Bus with logind's stand-in, and a device plugin."""

import json
import os
from pathlib import Path

from shunter.sandbox.processes import Process
from shunter.sandbox.programs import ensure_programs
from tests.support.node.host import write_config
from tests.support.node.images import PAUSE_IMAGE
from tests.support.node.namespaces import module_command
from tests.support.node.network import CONTROL_PLANE_ADDRESS, POD_RANGE, node_address, pod_range

NODE_PROGRAMS = ("kubelet", "kube-proxy")
SHUTDOWN_GRACE_SECONDS = 30

BUS_SOCKET = Path("/run/system_bus_socket")
LOGIND_READY = Path("/run/logind-ready")
BUS_CONFIG = f"""\
<busconfig>
  <listen>unix:path={BUS_SOCKET}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
"""
CONTAINERD_CONFIG = """\
version = 2
[grpc]
  address = {socket}
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = {networks}
"""
PROXY_FLAGS = (
    "--proxy-mode=nftables",
    f"--cluster-cidr={POD_RANGE}",
    # Replies between two pods on the bridge must pass through NAT too, whether or not br_netfilter is loaded.
    "--masquerade-all",
    # Zero leaves the host's setting alone.
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
    "--oom-score-adj=0",
)
DAEMON_ENV = {
    "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={BUS_SOCKET}",
    # By default, client-go takes 45 s to give up a connection that a partition has broken.
    "HTTP2_READ_IDLE_TIMEOUT_SECONDS": "3",
    "HTTP2_PING_TIMEOUT_SECONDS": "7",
}


def start_daemons(node):
    programs, daemons = ensure_programs(*NODE_PROGRAMS), []

    def start(name, *command):
        log = node.folder / f"{name}.log"
        daemons.append(Process(name, command, log, env=os.environ | DAEMON_ENV, cwd=node.folder))
        return daemons[-1]

    containerd = start("containerd", "containerd", f"--config={_containerd_config(node)}")
    bus_config = write_config(node.folder / "dbus.conf", BUS_CONFIG)
    start("dbus", "dbus-daemon", "--nofork", f"--config-file={bus_config}").wait_until(BUS_SOCKET.exists, "D-Bus")
    # A kubelet that finds no logind when it starts never looks again.
    logind = module_command("logind", SHUTDOWN_GRACE_SECONDS, LOGIND_READY, node.shutdown_request, node.inhibitor_lock)
    start("logind", *logind).wait_until(LOGIND_READY.exists, "logind")
    containerd.wait_until(node.containerd_socket.exists, "containerd's socket")

    kubeconfig = f"--kubeconfig={node.cluster.kubeconfig}"
    kubelet_flags = (kubeconfig, f"--config={node.kubelet_config}", f"--node-ip={node_address(node)}")
    start("kubelet", programs["kubelet"], *kubelet_flags)
    start("kube-proxy", programs["kube-proxy"], kubeconfig, *PROXY_FLAGS)
    start("device-plugin", *module_command("device_plugin", node.gpu_fault))
    return daemons


def write_kubelet_config(node, authority):
    serving = authority.issue(node.name, node_address(node))
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "tlsCertFile": str(serving.certificate),
        "tlsPrivateKeyFile": str(serving.key),
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": str(authority.certificate)},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": f"unix://{node.containerd_socket}",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "clusterDNS": [CONTROL_PLANE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # There is no registry to fetch a collected image from again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%"},
        "shutdownGracePeriod": f"{SHUTDOWN_GRACE_SECONDS}s",
        # The default is a minute, which is how long a changed ConfigMap would take to reach its pods.
        "syncFrequency": "5s",
        # The kubelet renews its Lease four times in this period, which must fit the controller's short patience.
        "nodeLeaseDurationSeconds": 8,
        # With the defaults, a test would wait minutes for a full disk to be noticed, and for its taint to be lifted.
        "nodeStatusUpdateFrequency": "2s",
        "nodeStatusReportFrequency": "5m",
        "volumeStatsAggPeriod": "5s",
        "evictionPressureTransitionPeriod": "1s",
    }
    write_config(node.kubelet_config, config)


def _containerd_config(node):
    addresses = {"type": "host-local", "subnet": pod_range(node)}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    network = write_config(
        node.folder / "cni" / "pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    )
    paths = {"socket": json.dumps(str(node.containerd_socket)), "networks": json.dumps(str(network.parent))}
    return write_config(node.folder / "containerd.toml", CONTAINERD_CONFIG.format(pause=PAUSE_IMAGE, **paths))
