"""MPIJob: a launcher that starts ranks in idle workers with `kubectl exec`."""

from collections.abc import Sequence
from typing import ClassVar

from shunter.controller.api.description import CleanPodPolicy, DependentObject
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.pod_spec import append, container_named, env_vars, restricted_security_context
from shunter.controller.api.values import JsonObject, deep_copy, shorten, suggestion
from shunter.controller.frameworks import mpi_launch
from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.controller.frameworks.mpi_launch import CONFIG_FOLDER, HOSTFILE, KUBECTL_FOLDER, KUBEXEC, LauncherObjects

_CONFIG_MOUNT = {"name": "mpi-job-config", "mountPath": CONFIG_FOLDER}
_KUBECTL_MOUNT = {"name": "mpi-job-kubectl", "mountPath": KUBECTL_FOLDER}
_DELIVERY_RESOURCES = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}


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
    dependent_resources = mpi_launch.RESOURCES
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

    @property
    def leading_role(self) -> str:
        return "Launcher"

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
        append(spec, "volumes", [self._config_volume([KUBEXEC])])

    def _configure_launcher(self, spec: JsonObject) -> None:
        first = spec["containers"][0]
        agent = f"{CONFIG_FOLDER}/{KUBEXEC}"
        variables = {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_MCA_orte_default_hostfile": f"{CONFIG_FOLDER}/{HOSTFILE}"}
        if not self.launch.launcher_trains:
            # CUDA images ask the runtime for all of the node's GPUs unless told otherwise.
            variables |= {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
        given = [variable.get("name") for variable in first.get("env") or ()]
        intel = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": agent}
        variables |= {name: value for name, value in intel.items() if name not in given}

        append(first, "env", env_vars(variables))
        append(first, "volumeMounts", deep_copy([_KUBECTL_MOUNT, _CONFIG_MOUNT]))
        append(spec, "initContainers", [self._kubectl_delivery(spec)])
        volumes = [{"name": _KUBECTL_MOUNT["name"], "emptyDir": {}}, self._config_volume(mpi_launch.FILES)]
        append(spec, "volumes", volumes)
        spec["serviceAccountName"] = self.launch.service_account

    def _config_volume(self, files: Sequence[str]) -> JsonObject:
        items = [{"key": name, "path": name, "mode": 0o555 if name.endswith(".sh") else 0o444} for name in files]
        return {"name": _CONFIG_MOUNT["name"], "configMap": {"name": self.launch.config_map, "items": items}}

    def _kubectl_delivery(self, spec: JsonObject) -> JsonObject:
        """Works in any image that has a shell and kubectl, Training Operator's among them."""
        return {
            "name": "kubectl-delivery",
            "image": self.workload.context.options.mpi_kubectl_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", mpi_launch.DELIVER_AND_WAIT, "kubectl-delivery"],
            "args": [CONFIG_FOLDER, self.launch.launcher, self.workload.selector_of("Worker")],
            "env": env_vars({"TARGET_DIR": KUBECTL_FOLDER, "NAMESPACE": self.workload.ref.namespace}),
            "volumeMounts": deep_copy([_KUBECTL_MOUNT, _CONFIG_MOUNT]),
            "resources": {"requests": dict(_DELIVERY_RESOURCES), "limits": dict(_DELIVERY_RESOURCES)},
            "securityContext": restricted_security_context(spec),
        }
