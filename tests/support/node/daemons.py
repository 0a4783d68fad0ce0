"""The control plane and the daemons of a real node: containerd, the kubelet, kube-proxy and CoreDNS."""

import json
from contextlib import contextmanager

from shunter.informers.resources import NODES
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.processes import Process
from shunter.sandbox.programs import ensure_programs
from tests.support.jobs import condition
from tests.support.node.images import PAUSE_IMAGE
from tests.support.node.state import ADDRESS, NODE_NAME, POD_RANGE

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "coredns")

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
COREFILE = """\
cluster.local in-addr.arpa {{
  bind {address}
  kubernetes {{
    kubeconfig {kubeconfig}
    pods insecure
  }}
}}
. {{
  bind {address}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""


@contextmanager
def running_kubernetes(state):
    with ControlPlane(state.folder, address=ADDRESS, api_server_flags=_audit_flags(state)) as plane:
        programs = ensure_programs(*PROGRAMS)

        def start(name, *arguments):
            command = [programs.get(name, name), *arguments]
            plane.processes[name] = Process(name, command, state.folder / f"{name}.log", cwd=state.folder)
            return plane.processes[name]

        containerd = start("containerd", f"--config={_containerd_config(state)}")
        plane.start_scheduler()
        controllers = plane.start_controller_manager({"controllers": "*"})
        containerd.wait_until(state.containerd_socket.exists, "containerd's socket")
        kubeconfig = f"--kubeconfig={plane.kubeconfig}"
        kubelet = start("kubelet", kubeconfig, f"--config={_kubelet_config(state, plane)}", f"--node-ip={ADDRESS}")
        start("kube-proxy", kubeconfig, *_PROXY_FLAGS)
        corefile = COREFILE.format(address=ADDRESS, kubeconfig=json.dumps(str(plane.kubeconfig)))
        start("coredns", "-conf", _write(state.folder / "Corefile", corefile))
        kubelet.wait_until(lambda: _is_ready(plane.api.find(NODES, None, NODE_NAME)), "the node to be Ready")
        controllers.wait_until(lambda: plane.api.find(SERVICE_ACCOUNTS, "default", "default"), "a service account")
        yield plane


_PROXY_FLAGS = (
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


def _is_ready(node):
    return node and (condition(node, "Ready") or {}).get("status") == "True"


def _write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _audit_flags(state):
    rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    return {
        "audit-policy-file": _write(state.folder / "audit-policy.json", policy),
        "audit-log-path": state.audit_log,
        # Stricter than the default, as OpenShift is: it checks the chart's rights on `finalizers`.
        "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
    }


def _containerd_config(state):
    addresses = {"type": "host-local", "subnet": POD_RANGE}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    network = _write(
        state.folder / "cni" / "pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    )
    paths = {"socket": json.dumps(str(state.containerd_socket)), "networks": json.dumps(str(network.parent))}
    return _write(state.folder / "containerd.toml", CONTAINERD_CONFIG.format(pause=PAUSE_IMAGE, **paths))


def _kubelet_config(state, plane):
    serving = plane.authority.issue("kubelet", ADDRESS)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "tlsCertFile": str(serving.certificate),
        "tlsPrivateKeyFile": str(serving.key),
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": str(plane.authority.certificate)},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": f"unix://{state.containerd_socket}",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # There is no registry to fetch a collected image from again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        # The default is a minute, which is how long a changed ConfigMap would take to reach its pods.
        "syncFrequency": "5s",
    }
    return _write(state.folder / "kubelet.json", config)
