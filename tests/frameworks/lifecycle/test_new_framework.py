"""A framework needs one class and nothing else."""

from shunter.controller.api.pod_spec import env_vars
from shunter.controller.frameworks.base import Framework, Port, add_to_every_container
from shunter.controller.kinds.v1.kind import V1Kind
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import IMAGE, env, outcome


class Toy(Framework):
    kind = "ToyJob"
    metric_label = "toy"
    replica_map = "toyReplicaSpecs"
    role_names = ("Head", "Hand")
    main_container = "toy"
    port = Port("toy", 7000)
    leading_role = "Head"

    def configure_pod(self, role, index, spec):
        add_to_every_container(spec, env_vars({"HEAD": self.workload.address("Head", 0)}))


async def test_the_engine_runs_a_framework_that_it_has_never_heard_of():
    cluster = FakeCluster()
    cluster.install(Toy.resource())
    role = {"template": {"spec": {"containers": [{"name": "toy", "image": IMAGE}]}}}
    spec = {"toyReplicaSpecs": {"Head": role, "Hand": role}}
    async with running_controller(cluster, kinds=[V1Kind(Toy)]) as controller:
        cluster.create({"apiVersion": "kubeflow.org/v1", "kind": "ToyJob", "metadata": {"name": "j"}, "spec": spec})
        await controller.settle()
        assert env(cluster.pod("j-hand-0")) == {"HEAD": "j-head-0"}

        cluster.finish_pod("j-head-0")
        await controller.settle()
        assert outcome(cluster.get("toyjobs", "j")) == "Succeeded"
