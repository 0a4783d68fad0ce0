"""What an MPIJob's launcher needs in order to reach its workers: lists of hosts, scripts and permissions."""

from collections.abc import Callable
from shlex import quote

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.base import Workload
from shunter.informers.resources import CONFIG_MAPS, Resource

_RBAC = "rbac.authorization.k8s.io"
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
ROLES = Resource(f"{_RBAC}/v1", "Role", "roles")
ROLE_BINDINGS = Resource(f"{_RBAC}/v1", "RoleBinding", "rolebindings")
RESOURCES = (SERVICE_ACCOUNTS, CONFIG_MAPS, ROLES, ROLE_BINDINGS)

CONFIG_FOLDER = "/etc/mpi"
KUBECTL_FOLDER = "/opt/kube"
FILES = KUBEXEC, HOSTFILE, DISCOVER_HOSTS = ("kubexec.sh", "hostfile", "discover_hosts.sh")

# Arguments: the folder with the files above, the launcher's name, and a selector for the workers.
# The script asks the API server which workers have started. Where a service mesh keeps init containers off the
# network, it falls back on the mounted list of hosts, which lags by up to a minute or two.
DELIVER_AND_WAIT = """\
set -e
cp "$(command -v kubectl)" "$TARGET_DIR/kubectl"
names='{{range .items}}{{if not .metadata.deletionTimestamp}}{{println .metadata.name}}{{end}}{{end}}'
started() {
  kubectl get pods --namespace "$NAMESPACE" --selector "$3" --output "go-template=$names" \\
    --field-selector status.phase!=Pending,status.phase!=Failed,status.phase!=Unknown ||
    sh "$1/discover_hosts.sh" | cut -d : -f 1
}
while :; do
  { echo "$2"; started "$@"; } > "$TARGET_DIR/started"
  missing=$(cut -d ' ' -f 1 "$1/hostfile" | grep -Fxv -f "$TARGET_DIR/started" | head -n 5 | tr '\\n' ' ')
  [ -n "$missing" ] || exit 0
  echo "waiting for $missing"
  sleep 2
done
"""


class LauncherObjects:
    def __init__(self, workload: Workload, slots: int, entered_container: str) -> None:
        self._workload = workload
        self._slots = slots
        self._entered_container = entered_container
        role = workload.roles.get("Launcher")
        spec = role.template["spec"] if role and role.template else {}
        self.launcher = f"{workload.ref.name}-launcher"
        self.config_map = f"{workload.ref.name}-config"
        self.service_account: str = spec.get("serviceAccountName") or self.launcher
        self.launcher_trains = any(
            "gpu" in resource
            for container in spec.get("containers", ())
            for resource in (container.get("resources") or {}).get("limits") or ()
        )

    def dependent_objects(self) -> list[DependentObject]:
        account = DependentObject(
            resource=SERVICE_ACCOUNTS,
            name=self.service_account,
            render=self._metadata,
            lifetime=Lifetime.FROM_START,
            reuse=lambda existing: None,
        )
        return [
            account,
            self._kept_current(CONFIG_MAPS, self.config_map, self._files),
            self._kept_current(ROLES, self.launcher, self._permissions),
            self._kept_current(ROLE_BINDINGS, self.launcher, self._binding),
        ]

    def _metadata(self) -> JsonObject:
        return {"metadata": {"labels": {"app": self._workload.ref.name}}}

    def _kept_current(self, resource: Resource, name: str, content: Callable[[], JsonObject]) -> DependentObject:
        return DependentObject(
            resource=resource,
            name=name,
            render=lambda: self._metadata() | content(),
            lifetime=Lifetime.FROM_START,
            updated=True,
        )

    def _files(self) -> JsonObject:
        launcher = [self.launcher] if self.launcher_trains else []
        workers = self._workload.addresses("Worker")
        running = {pod.name for pod in self._workload.context.pods if pod.phase == "Running" and not pod.terminating}
        discovered = [*launcher, *sorted(running.intersection(workers))]
        container = f" --container {quote(self._entered_container)}" if self._entered_container else ""
        kubexec = ["set -x", 'pod="$1"', "shift", f'{KUBECTL_FOLDER}/kubectl exec "$pod"{container} -- /bin/sh -c "$*"']
        files = {
            KUBEXEC: _script(kubexec),
            HOSTFILE: "".join(f"{host} slots={self._slots}\n" for host in (*launcher, *workers)),
            DISCOVER_HOSTS: _script([f"echo {quote(f'{host}:{self._slots}')}" for host in discovered]),
        }
        return {"data": files}

    def _permissions(self) -> JsonObject:
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
        # A rule with no names would open every pod in the namespace.
        if workers := self._workload.addresses("Worker"):
            rules.append({"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers})
        return {"rules": rules}

    def _binding(self) -> JsonObject:
        account = {"kind": "ServiceAccount", "name": self.service_account, "namespace": self._workload.ref.namespace}
        return {"subjects": [account], "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": self.launcher}}


def _script(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in ("#!/bin/sh", *lines))
