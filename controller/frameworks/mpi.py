"""MPIJob v1: a launcher that starts ranks in idle workers with `kubectl exec`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from shlex import quote
from typing import ClassVar

from shunter.controller.api.description import CleanPodPolicy, DependentObject, Lifetime
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.fields import Fields
from shunter.controller.api.pod_spec import (
    append,
    container_named,
    env_vars,
    guaranteed_resources,
    restricted_security_context,
)
from shunter.controller.api.settings import NO_AGENT_UNDER_MPI, Restriction
from shunter.controller.api.values import JsonObject, deep_copy, shorten, suggestion
from shunter.controller.frameworks.base import TRAINING_OPERATOR, Framework, Role, Workload
from shunter.controller.frameworks.ssh import CONFIG_FOLDER, HOSTFILE, Implementation, hostfile
from shunter.informers.resources import CONFIG_MAPS, Resource

_RBAC = "rbac.authorization.k8s.io"
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
ROLES = Resource(f"{_RBAC}/v1", "Role", "roles")
ROLE_BINDINGS = Resource(f"{_RBAC}/v1", "RoleBinding", "rolebindings")
RESOURCES = (SERVICE_ACCOUNTS, CONFIG_MAPS, ROLES, ROLE_BINDINGS)

MANAGERS = (TRAINING_OPERATOR, "kubeflow.org/mpi-operator")
"""Both versions of MPIJob share one schema, so each accepts the other's."""

HIDE_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
"""CUDA images ask the runtime for all of the node's GPUs unless told otherwise."""

KUBECTL_FOLDER = "/opt/kube"
KUBEXEC, DISCOVER_HOSTS = "kubexec.sh", "discover_hosts.sh"
FILES = (KUBEXEC, HOSTFILE, DISCOVER_HOSTS)
_CONFIG_MOUNT = {"name": "mpi-job-config", "mountPath": CONFIG_FOLDER}
_KUBECTL_MOUNT = {"name": "mpi-job-kubectl", "mountPath": KUBECTL_FOLDER}
_DELIVERY = "kubectl-delivery"
_DELIVERY_RESOURCES = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}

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


class Mpi(Framework):
    kind = "MPIJob"
    metric_label = "mpi"
    replica_map = "mpiReplicaSpecs"
    role_names = ("Launcher", "Worker")
    single_roles = required_roles = unindexed_roles = ("Launcher",)
    default_replicas: ClassVar = {"Worker": 0}
    main_container = "mpi"
    main_container_required = False
    copied_metadata = ("annotations",)
    port = None
    managers = MANAGERS
    seconds_to_finish = 0
    dependent_resources = RESOURCES
    event_reasons: ClassVar = {EventReason.RUNNING: "MPIJobRunning", EventReason.DISRUPTED: "MPIJobEvicted"}
    template_event_prefix = "SettedPodTemplate"
    failure_is_warning = True

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        spec = workload.spec
        worker = workload.roles.get("Worker")
        self.worker_containers = worker.template["spec"]["containers"] if worker and worker.template else []
        self.entered_container = self._read_entered_container()
        self.launch = LauncherObjects(workload, spec.integer("slotsPerWorker", minimum=1) or 1, self.entered_container)
        if policy := spec.choice("cleanPodPolicy", list(CleanPodPolicy)):
            self.default_clean_pod_policy = CleanPodPolicy(policy)

    @classmethod
    def reported_counts(cls, counts: JsonObject, *, ended: bool) -> JsonObject:
        launcher = counts.get("Launcher", {})
        # Workers only idle, so once the launcher has finished they have neither succeeded nor failed.
        finished = ended and (launcher.get("succeeded") or launcher.get("failed"))
        return {"Launcher": launcher, "Worker": {} if finished else counts.get("Worker", {})}

    @classmethod
    def restrictions(cls, spec: Fields) -> Sequence[Restriction]:
        return [NO_AGENT_UNDER_MPI]

    @property
    def leading_role(self) -> str:
        return "Launcher"

    def scales_live(self, role: Role) -> bool:
        return True  # The hosts are in a ConfigMap, which is kept up to date.

    def added_init_containers(self, role: Role) -> Collection[str]:
        return [_DELIVERY] if role.name == "Launcher" else []

    def has_service(self, role: Role) -> bool:
        return False

    def dependent_objects(self) -> Sequence[DependentObject]:
        return self.launch.dependent_objects()

    def warnings(self) -> Sequence[Event]:
        first = self.worker_containers[0] if self.worker_containers else {}
        if first.get("command") or not first.get("args"):
            return []
        message = "The workers have args but no command, so they run `sleep 365d`; add a command to keep the args"
        return [Event("WorkerArgsIgnored", message, warning=True)]

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        if role.name == "Launcher":
            self._configure_launcher(spec)
        else:
            self._configure_worker(spec)

    def _read_entered_container(self) -> str:
        spec = self.workload.spec
        name = spec.get("mainContainer", str) or ""
        names = [container["name"] for container in self.worker_containers]
        if name and names and name not in names:
            spec.refuse(
                "mainContainer", f"the workers have no container {shorten(name, 70)!r}{suggestion(name, names)}"
            )
            return ""
        return name

    def _configure_worker(self, spec: JsonObject) -> None:
        first = spec["containers"][0]
        if not first.get("command"):
            first |= {"command": ["sleep"], "args": ["365d"]}
        append(first, "volumeMounts", [dict(_CONFIG_MOUNT)])
        if (entered := container_named(spec, self.entered_container)) and entered is not first:
            append(entered, "volumeMounts", [dict(_CONFIG_MOUNT)])
        append(spec, "volumes", [config_volume(self.launch.config_map, [KUBEXEC])])

    def _configure_launcher(self, spec: JsonObject) -> None:
        first = spec["containers"][0]
        agent = f"{CONFIG_FOLDER}/{KUBEXEC}"
        variables = {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_MCA_orte_default_hostfile": f"{CONFIG_FOLDER}/{HOSTFILE}"}
        if not self.launch.launcher_trains:
            variables |= HIDE_GPUS
        given = [variable.get("name") for variable in first.get("env") or ()]
        intel = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": agent}
        variables |= {name: value for name, value in intel.items() if name not in given}

        append(first, "env", env_vars(variables))
        append(first, "volumeMounts", deep_copy([_KUBECTL_MOUNT, _CONFIG_MOUNT]))
        append(spec, "initContainers", [self._kubectl_delivery(spec)])
        volumes = [{"name": _KUBECTL_MOUNT["name"], "emptyDir": {}}, config_volume(self.launch.config_map, FILES)]
        append(spec, "volumes", volumes)
        spec["serviceAccountName"] = self.launch.service_account

    def _kubectl_delivery(self, spec: JsonObject) -> JsonObject:
        """Works in any image that has a shell and kubectl, Training Operator's among them."""
        options = self.workload.context.options
        return {
            "name": _DELIVERY,
            "image": options.mpi_kubectl_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", DELIVER_AND_WAIT, _DELIVERY],
            "args": [CONFIG_FOLDER, self.launch.launcher, self.workload.selector_of("Worker")],
            "env": env_vars({"TARGET_DIR": KUBECTL_FOLDER, "NAMESPACE": self.workload.ref.namespace}),
            "volumeMounts": deep_copy([_KUBECTL_MOUNT, _CONFIG_MOUNT]),
            "resources": guaranteed_resources(_DELIVERY_RESOURCES),
            "securityContext": restricted_security_context(spec, openshift=options.openshift),
        }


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
        files = self._kept_current(CONFIG_MAPS, self.config_map, lambda: self._files(running_pods(self._workload)))
        return [
            account,
            replace(files, render_largest=lambda: self._files(set(self._workload.addresses("Worker")))),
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

    def _files(self, running: set[str]) -> JsonObject:
        launcher = [self.launcher] if self.launcher_trains else []
        workers = self._workload.addresses("Worker")
        discovered = [*launcher, *sorted(running.intersection(workers))]
        container = f" --container {quote(self._entered_container)}" if self._entered_container else ""
        kubexec = ["set -x", 'pod="$1"', "shift", f'{KUBECTL_FOLDER}/kubectl exec "$pod"{container} -- /bin/sh -c "$*"']
        files = {
            KUBEXEC: script(kubexec),
            HOSTFILE: hostfile(Implementation.OPEN_MPI, (*launcher, *workers), self._slots),
            DISCOVER_HOSTS: script([f"echo {quote(f'{host}:{self._slots}')}" for host in discovered]),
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


def running_pods(workload: Workload) -> set[str]:
    return {pod.name for pod in workload.context.pods if pod.phase == "Running" and not pod.terminating}


def script(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in ("#!/bin/sh", *lines))


def config_volume(config_map: str, files: Sequence[str]) -> JsonObject:
    items = [{"key": name, "path": name, "mode": 0o555 if name.endswith(".sh") else 0o444} for name in files]
    return {"name": _CONFIG_MOUNT["name"], "configMap": {"name": config_map, "items": items}}
