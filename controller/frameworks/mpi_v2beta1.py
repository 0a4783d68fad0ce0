"""MPIJob v2beta1: a launcher that starts ranks in idle workers over SSH."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from shlex import quote
from typing import ClassVar

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.events import EventReason
from shunter.controller.api.fields import Fields
from shunter.controller.api.pod_spec import append, env_vars
from shunter.controller.api.settings import NO_AGENT_UNDER_MPI, RestartScope, Restriction
from shunter.controller.api.values import JsonObject, deep_copy
from shunter.controller.frameworks import ssh
from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.controller.frameworks.mpi import DISCOVER_HOSTS, HIDE_GPUS, MANAGERS, config_volume, running_pods, script
from shunter.informers.resources import CONFIG_MAPS, SECRETS, SERVICES, Resource

LAUNCHER, WORKER = "Launcher", "Worker"
OPERATOR_NAME = "mpi-operator"
CREATION_POLICIES = AT_STARTUP, WAIT_FOR_WORKERS = ("AtStartup", "WaitForWorkersReady")
ROOT_SSH_FOLDER = "/root/.ssh"
_KEY_VOLUME = "ssh-auth"


class MpiV2beta1(Framework):
    kind = "MPIJob"
    api_version = "kubeflow.org/v2beta1"
    metric_label = "mpi"
    replica_map = "mpiReplicaSpecs"
    role_names = (WORKER, LAUNCHER)  # Pods are created in this order, and the launcher needs its workers.
    single_roles = required_roles = unindexed_roles = (LAUNCHER,)
    default_replicas: ClassVar = {WORKER: 0}
    main_container = "mpi"
    main_container_required = False
    copied_metadata = ("annotations",)
    port = None
    restart_policies = ("Never", "OnFailure")
    default_restart_policy_of: ClassVar = {LAUNCHER: "OnFailure"}
    managers = MANAGERS
    seconds_to_finish = 0
    gang_inherits_settings = True
    dependent_resources = (SERVICES, CONFIG_MAPS, SECRETS)
    event_reasons: ClassVar = {EventReason.RUNNING: "MPIJobRunning", EventReason.INVALID: "ValidationError"}
    failure_is_warning = True

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        spec, name = workload.spec, workload.ref.name
        implementation = spec.choice("mpiImplementation", list(ssh.Implementation))
        self.implementation = ssh.Implementation(implementation or ssh.Implementation.OPEN_MPI)
        self.slots = spec.integer("slotsPerWorker", minimum=1) or 1
        self.launcher_trains = spec.get("runLauncherAsWorker", bool) or False
        self.key_folder = spec.get("sshAuthMountPath", str) or ROOT_SSH_FOLDER
        asked_to_wait = spec.choice("launcherCreationPolicy", CREATION_POLICIES) == WAIT_FOR_WORKERS
        # Where the job restarts as a whole, a launcher that came too early would cost a restart each time.
        self.launcher_waits = asked_to_wait or workload.settings.restart_scope is not RestartScope.POD
        # Intel MPI and MPICH have the workers call the launcher back by name. A launcher that fails for lack of that
        # name is never ready long enough to get it, unless names are published early.
        called_back = self.implementation is not ssh.Implementation.OPEN_MPI
        self.awaits_own_name = self.launcher_trains or (called_back and self.launcher_waits)
        self.launcher, self.config_map, self.secret = f"{name}-launcher", f"{name}-config", f"{name}-ssh"

    @classmethod
    def restrictions(cls, spec: Fields) -> Sequence[Restriction]:
        return [NO_AGENT_UNDER_MPI]

    @property
    def leading_role(self) -> str:
        return LAUNCHER

    def has_service(self, role: Role) -> bool:
        return False

    def scales_live(self, role: Role) -> bool:
        return True  # The hosts are in a ConfigMap, which is kept up to date.

    def added_init_containers(self, role: Role) -> Collection[str]:
        return [ssh.NAME_WAITER] if role.name == LAUNCHER else []

    def gang_roles(self) -> Sequence[Role]:
        # A gang that counted a launcher which waits for the workers could never be placed.
        roles = (self.workload.roles[name] for name in (LAUNCHER, WORKER) if name in self.workload.roles)
        waits = self.launcher_waits and self.workload.replicas(WORKER)
        return [role for role in roles if not (waits and role.name == LAUNCHER)]

    def dependent_objects(self) -> Sequence[DependentObject]:
        def dependent(resource: Resource, name: str, content: Callable[[], JsonObject]) -> DependentObject:
            return DependentObject(
                resource=resource,
                name=name,
                render=lambda: {"metadata": {"labels": {"app": self.workload.ref.name}}} | content(),
                lifetime=Lifetime.WITH_JOB,
                updated=resource != SECRETS,
                independent=True,
            )

        files = dependent(CONFIG_MAPS, self.config_map, lambda: self._files(running_pods(self.workload)))
        return [
            dependent(SERVICES, self.workload.ref.name, self._service),
            replace(files, render_largest=lambda: self._files(set(self.workload.addresses(WORKER)))),
            dependent(SECRETS, self.secret, ssh.new_key),
        ]

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        main = spec["containers"][0]
        spec |= {"hostname": self.pod_name(role, index), "subdomain": self.workload.ref.name}
        if spec.get("hostNetwork"):
            spec["dnsPolicy"] = "ClusterFirstWithHostNet"
        append(main, "env", env_vars({"K_MPI_JOB_ROLE": role.name.lower()}))
        keys = ssh.key_files(0o600 if self.key_folder.rstrip("/") == ROOT_SSH_FOLDER else 0o644)
        append(spec, "volumes", [{"name": _KEY_VOLUME, "secret": {"secretName": self.secret, "items": keys}}])
        append(main, "volumeMounts", [{"name": _KEY_VOLUME, "mountPath": self.key_folder}])
        if role.name == LAUNCHER:
            self._configure_launcher(spec, main)
        else:
            self._configure_worker(spec, main)

    def _configure_worker(self, spec: JsonObject, main: JsonObject) -> None:
        if not (main.get("command") or main.get("args")):
            main["command"] = ["/usr/sbin/sshd", "-De"]
        # Intel MPI and MPICH have the workers call the launcher back by its short host name.
        dns, domain = spec.get("dnsConfig") or {}, self.workload.context.options.cluster_domain or "cluster.local"
        spec["dnsConfig"] = dns | {"searches": [*(dns.get("searches") or ()), self._domain(domain)]}

    def _configure_launcher(self, spec: JsonObject, main: JsonObject) -> None:
        variables = ssh.launcher_variables(self.implementation, self.slots)
        if self.implementation is ssh.Implementation.OPEN_MPI:
            variables |= ssh.open_mpi_5_variables(main, trains=self.launcher_trains)
        append(main, "env", env_vars(variables if self.launcher_trains else variables | HIDE_GPUS))
        volume = config_volume(self.config_map, [ssh.HOSTFILE, DISCOVER_HOSTS])
        append(spec, "volumes", [volume])
        append(main, "volumeMounts", [{"name": volume["name"], "mountPath": ssh.CONFIG_FOLDER}])
        if self.awaits_own_name:
            append(spec, "initContainers", [deep_copy(ssh.name_waiter(main, self._address(self.launcher)))])

    def _domain(self, cluster_domain: str) -> str:
        ref = self.workload.ref
        return f"{ref.name}.{ref.namespace}.svc.{cluster_domain}".removesuffix(".")

    def _address(self, host: str) -> str:
        return f"{host}.{self._domain(self.workload.context.options.cluster_domain)}"

    def _service(self) -> JsonObject:
        selector = {
            "training.kubeflow.org/operator-name": OPERATOR_NAME,
            "training.kubeflow.org/job-name": self.workload.ref.name,
        }
        # A launcher that starts with its workers may wait for their names as the sign that they are ready.
        # So names are published early only where the launcher has to find itself before it can be ready.
        return {"spec": {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": self.awaits_own_name}}

    def _files(self, running: set[str]) -> JsonObject:
        launcher, workers = [self.launcher] if self.launcher_trains else [], self.workload.addresses(WORKER)
        discovered = [*launcher, *sorted(running.intersection(workers))]
        files = {
            ssh.HOSTFILE: ssh.hostfile(self.implementation, map(self._address, (*launcher, *workers)), self.slots),
            DISCOVER_HOSTS: script([f"echo {quote(self._address(host))}" for host in discovered]),
        }
        return {"data": files}
