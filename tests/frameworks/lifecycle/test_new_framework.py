"""A framework needs one class and nothing else."""

from shunter.controller.api.description import Lifetime, Support
from shunter.controller.api.kind import Context
from shunter.controller.api.notices import Notice
from shunter.controller.api.options import Options
from shunter.controller.api.pod_spec import env_vars
from shunter.controller.frameworks.base import Framework, Port, add_to_every_container
from shunter.controller.frameworks.registry import FRAMEWORKS
from shunter.controller.kinds.v1.kind import V1Kind
from shunter.informers.resources import CONFIG_MAPS
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import IMAGE, env, outcome, pytorch_job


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


def test_hooks_that_a_framework_defines_under_their_former_names_still_take_effect():

    class Older(FRAMEWORKS[0]):
        support_resources = (CONFIG_MAPS,)

        def supports(self):
            return [
                *super().supports(),
                Support(resource=CONFIG_MAPS, name="a", render=dict, lifetime=Lifetime.WITH_JOB),
            ]

        def advice(self):
            return [Notice("Careful", "be careful")]

    kind = V1Kind(Older)
    job = kind.describe(pytorch_job(), Context())
    assert ([each.name for each in job.dependent_objects], [each.reason for each in job.warnings]) == (
        ["a"],
        ["Careful"],
    )
    assert kind.dependent_resources(Options(status_server=False)) == [CONFIG_MAPS]
