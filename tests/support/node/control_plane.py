"""The control plane of the built-in cluster, with the node life-cycle controller and CoreDNS."""

import json
from contextlib import contextmanager

from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.processes import Process
from shunter.sandbox.programs import ensure_programs
from tests.support.node.host import write_config
from tests.support.node.network import CONTROL_PLANE_ADDRESS

CONTROL_PLANE_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "coredns")

# By default a silent node is marked unreachable after 50 s, and its pods are evicted 300 s later.
NODE_MONITOR_GRACE_SECONDS = 12
UNREACHABLE_TOLERATION_SECONDS = 2

CONTROLLER_FLAGS = {
    "controllers": "*",
    "node-monitor-period": "1s",
    "node-monitor-grace-period": f"{NODE_MONITOR_GRACE_SECONDS}s",
    # By default only one node in ten seconds is tainted.
    "node-eviction-rate": 10,
}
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
def running_control_plane(state):
    with ControlPlane(state.folder, address=CONTROL_PLANE_ADDRESS, api_server_flags=_api_server_flags(state)) as plane:
        plane.start_scheduler()
        plane.start_controller_manager(CONTROLLER_FLAGS)
        corefile = COREFILE.format(address=CONTROL_PLANE_ADDRESS, kubeconfig=json.dumps(str(plane.kubeconfig)))
        command = [ensure_programs("coredns")["coredns"], "-conf", write_config(state.folder / "Corefile", corefile)]
        plane.processes["coredns"] = Process("coredns", command, state.folder / "coredns.log", cwd=state.folder)
        yield plane


def _api_server_flags(state):
    rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    return {
        "audit-policy-file": write_config(state.folder / "audit-policy.json", policy),
        "audit-log-path": state.audit_log,
        # Stricter than the default, as OpenShift is: it checks the chart's rights on `finalizers`.
        "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
        # The sandbox turns off the plugin that taints new nodes, since it has no controller to lift the taint.
        "disable-admission-plugins": None,
        "default-unreachable-toleration-seconds": UNREACHABLE_TOLERATION_SECONDS,
    }
