"""PyTorchJob: the variables that `torchrun` and `torch.distributed` read."""

from collections.abc import Collection, Sequence

from shunter.controller.api.description import DependentObject, EarlySuccess
from shunter.controller.api.events import Event
from shunter.controller.api.fields import Fields
from shunter.controller.api.pod_spec import append, env_vars, guaranteed_resources, restricted_security_context
from shunter.controller.api.settings import Restriction
from shunter.controller.api.values import JsonObject, parse_count
from shunter.controller.frameworks.base import Framework, Port, Role, Workload, add_to_every_container
from shunter.controller.frameworks.elastic import AUTOSCALERS, Rendezvous, read_elastic_policy

# BusyBox's nslookup exits 1 when any search domain misses, so we read its output instead.
WAIT_FOR_MASTER = """\
tries="$2"
while [ "$tries" -gt 0 ]; do
  nslookup "$1" 2>/dev/null | grep -q '^Name:' && exit 0
  echo "waiting for $1"
  sleep 2
  tries=$((tries - 1))
done
exit 1
"""


class PyTorch(Framework):
    kind = "PyTorchJob"
    metric_label = "pytorch"
    replica_map = "pytorchReplicaSpecs"
    role_names = ("Master", "Worker")
    single_roles = ("Master",)
    main_container = "pytorch"
    port = Port("pytorchjob-port", 23456)
    default_restart_policy = "OnFailure"
    scalable = True
    dependent_resources = (AUTOSCALERS,)

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.master = workload.roles.get("Master")
        self.elastic = read_elastic_policy(workload, self.replica_map)
        self.rendezvous = Rendezvous(workload, self.elastic) if self.elastic else None
        self.processes_per_node = workload.spec.get("nprocPerNode", str)
        if self.rendezvous and self.processes_per_node:
            self.rendezvous.refuse_processes_per_node()

    @classmethod
    def restrictions(cls, spec: Fields) -> Sequence[Restriction]:
        reason = "does not suit a job with an elasticPolicy, in which torchrun restarts the ranks"
        return [Restriction(["restart-scope"], reason)] if isinstance(spec.raw.get("elasticPolicy"), dict) else []

    @property
    def leading_role(self) -> str:
        return "Master" if self.master else "Worker"

    def first_rank(self, role: Role) -> int:
        return 1 if self.master and role.name == "Worker" else 0

    def added_init_containers(self, role: Role) -> Collection[str]:
        return [each["name"] for each in self._wait_for_master({})] if self.master and role.name == "Worker" else []

    def has_service(self, role: Role) -> bool:
        # With a fixed Master, nobody dials a worker by name. In an elastic job any replica may become rank 0.
        return role.name == self.leading_role or bool(self.elastic) or self.workload.settings.worker_services

    def most_replicas(self, role: Role) -> int:
        return max(role.replicas, self.elastic.most) if self.elastic and role.name == "Worker" else role.replicas

    def scales_live(self, role: Role) -> bool:
        return bool(self.elastic)

    def early_success(self, role: Role) -> Sequence[EarlySuccess]:
        # Workers leave an elastic job together, and one that never joined would hold it open.
        return [EarlySuccess(1)] if self.elastic and role.name == self.leading_role else []

    def dependent_objects(self) -> Sequence[DependentObject]:
        return self.elastic.autoscaler(self.workload.ref) if self.elastic else []

    def warnings(self) -> Sequence[Event]:
        return self.rendezvous.warnings() if self.rendezvous else []

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        variables = {"PYTHONUNBUFFERED": 1, **self._static_rendezvous(self.first_rank(role) + index)}
        if not (self.rendezvous and self.rendezvous.processes_per_node):
            variables["PET_NPROC_PER_NODE"] = self.processes_per_node or "auto"
        variables |= self.rendezvous.variables() if self.rendezvous else {"PET_NNODES": self.workload.total_replicas}
        add_to_every_container(spec, env_vars(variables))
        if self.master and role.name == "Worker":
            append(spec, "initContainers", self._wait_for_master(spec))

    def configure_restarted_pod(self, role: Role, spec: JsonObject) -> None:
        # The Master's name has resolved before, and PyTorch retries until it does again. But an administrator's own
        # init containers may do more than wait.
        if self.added_init_containers(role) and not self.workload.context.options.pytorch_init_template:
            append(spec, "initContainers", spec.pop("initContainers")[:-1])

    def _static_rendezvous(self, rank: int) -> dict[str, object]:
        if not self.master:
            return {}
        address = self.workload.address("Master", 0)
        processes = parse_count(self.processes_per_node)
        per_node = 1 if processes is None else processes
        return {
            "MASTER_PORT": self.master.port,
            "PET_MASTER_PORT": self.master.port,
            "MASTER_ADDR": address,
            "PET_MASTER_ADDR": address,
            "WORLD_SIZE": self.workload.total_replicas * per_node,
            "RANK": rank,
            "PET_NODE_RANK": rank,
        }

    def _wait_for_master(self, spec: JsonObject) -> list[JsonObject]:
        options, address = self.workload.context.options, self.workload.address("Master", 0)
        if options.pytorch_init_template:
            return options.pytorch_init_template(address)
        if not options.pytorch_init_image:
            return []
        container = {
            "name": "init-pytorch",
            "image": options.pytorch_init_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", WAIT_FOR_MASTER, "init-pytorch", address, str(options.pytorch_init_max_tries)],
            "resources": guaranteed_resources({"cpu": "100m", "memory": "20Mi"}),
            "securityContext": restricted_security_context(spec, openshift=options.openshift),
        }
        return [container]
