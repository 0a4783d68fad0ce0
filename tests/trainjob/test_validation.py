"""What the controller refuses, on any JSON that may be stored."""

import json
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.controller.api.description import PodRevision
from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.state import JobState
from shunter.controller.api.values import deep_copy
from shunter.controller.kinds.trainjob.kind import TRAIN_JOB
from shunter.informers.resources import CONFIG_MAPS
from tests.support.jobs import train_job
from tests.trainjob.manifests import (
    CLAIM,
    WORKSPACE,
    describe,
    initializer,
    mpi_runtime,
    never_restarted,
    patch,
    pod_of,
    role,
    runtime,
    sizes,
    trainer,
)

TEMPLATE = "runtime.spec.template.spec"
GROUP = f"{TEMPLATE}.replicatedJobs[0].template.spec"
PATCH = "spec.runtimePatches[0].trainingRuntimeSpec.template.spec.replicatedJobs[0]"
TORCH = runtime(policy={"torch": {}})
MOUNTING = trainer(container={"volumeMounts": WORKSPACE})
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def exit_rule(action="FailJob", **codes):
    return {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42], **codes}}]}


def with_rule(**fields):
    return runtime(failurePolicy={"rules": [{"action": "FailJobSet", **fields}]})


def with_claims(*claims, roles=(MOUNTING,)):
    return runtime(*roles, volumeClaimPolicies=[{"templates": list(claims)}])


BAD_JOBS = {
    "spec.trainer.numNodes: expected `int` >= 1": {"trainer": {"numNodes": 0}},
    "spec.trainer.numProcPerNode: expected `int | null`, got `str`": {"trainer": {"numProcPerNode": "auto"}},
    "spec.trainer.numNodes: the job would have 2000000000 pods": {"trainer": {"numNodes": 2_000_000_000}},
    "spec.trainer.env[0]: remove PET_NNODES": {"trainer": {"env": [{"name": "PET_NNODES", "value": "9"}]}},
    "spec.trainer.resourcesPerNode.limits[cpu]: '2 cores' is not": {
        "trainer": {"resourcesPerNode": {"limits": {"cpu": "2 cores"}}}
    },
    "spec.podTemplateOverrides: was removed from the API": {"podTemplateOverrides": [{}]},
    "spec.initializer.model: the runtime needs a role named 'model-initializer'": {"initializer": {"model": {}}},
    f"{PATCH}.name: the runtime has no role 'nodes'; did you mean node?": {"runtimePatches": [patch("nodes")]},
    f"{PATCH}.template.spec.template.spec.containers[0].name: the role has no 'x'": {
        "runtimePatches": [patch(containers=[{"name": "x"}])]
    },
    f"{PATCH}.template.spec.template.spec.containers[0].env: set this container's variables in spec.trainer.env": {
        "runtimePatches": [patch(containers=[{"name": "node", "env": [{"name": "A"}]}])]
    },
    f"{PATCH}.template.spec.template.spec.containers[0].image: is not supported": {
        "runtimePatches": [patch(containers=[{"name": "node", "image": "x"}])]
    },
}
BAD_RUNTIMES = {
    "runtime.spec.mlPolicy.flux: Flux is not supported": runtime(policy={"flux": {}}),
    "runtime.spec.mlPolicy: keep only one of torch and jax": runtime(policy={"torch": {}, "jax": {}}),
    "runtime.spec.mlPolicy.torch.elasticPolicy: was removed": runtime(policy={"torch": {"elasticPolicy": {}}}),
    "runtime.spec.mlPolicy.mpi.mpiImplementation: invalid enum value ''": mpi_runtime(mpiImplementation=""),
    "runtime.spec.mlPolicy.torch.envInjection.targets[0].containerNames: role 'node' has no container 'x'": runtime(
        policy={"torch": {"envInjection": {"targets": [{"jobName": "node", "containerNames": ["x"]}]}}}
    ),
    "spec.trainer.numNodes: must be 1: the runtime has no role 'launcher'": runtime(
        policy={"numNodes": 2, "mpi": {"runLauncherAsNode": True}}
    ),
    "runtime.spec.podGroupPolicy: keep only one": runtime(gang={"volcano": {}, "coscheduling": {}}),
    f"{TEMPLATE}.replicatedJobs: the job would have 2000000000 pods": runtime(role(replicas=2_000_000_000)),
    f"{TEMPLATE}.replicatedJobs[1].name: an earlier role": runtime(role(), role()),
    f"{TEMPLATE}.replicatedJobs[0].replicas: must be 1": runtime(trainer(replicas=2)),
    f"{TEMPLATE}.replicatedJobs[0].dependsOn[0]: 'b' is not an earlier": runtime(
        role("a", after={"b": "Ready"}), role("b")
    ),
    f"{TEMPLATE}.replicatedJobs[0].template.metadata.annotations[{EXCLUSIVE}]: JobSet's exclusive": runtime(
        role() | {"template": role()["template"] | {"metadata": {"annotations": {EXCLUSIVE: "rack"}}}}
    ),
    f"{TEMPLATE}.managedBy: handing the pods": runtime(managedBy="example.com/other"),
    f"{TEMPLATE}.network.subdomain: use at most 63": runtime(network={"subdomain": "a.b"}),
    f"{TEMPLATE}.coordinator.podIndex: a group of role 'node' has only 1 pod": runtime(
        coordinator={"replicatedJob": "node", "podIndex": 1}
    ),
    f"{TEMPLATE}.successPolicy: the job could never succeed": runtime(role(replicas=0)),
    f"{TEMPLATE}.failurePolicy.restartStrategy: InPlaceRestart": runtime(
        failurePolicy={"restartStrategy": "InPlaceRestart"}
    ),
    f"{TEMPLATE}.failurePolicy.rules[0].targetReplicatedJobs: the runtime has no role": with_rule(
        targetReplicatedJobs=["x"]
    ),
    f"{TEMPLATE}.failurePolicy.rules[0].onJobFailureMessagePatterns[0]: is not valid RE2": with_rule(
        onJobFailureMessagePatterns=["(?<=a)b"]
    ),
    f"{TEMPLATE}.volumeClaimPolicies[0].templates[0].metadata.name: no container mounts": with_claims(CLAIM, roles=()),
    f"{TEMPLATE}.volumeClaimPolicies[0].templates[1].metadata.name: an earlier template": with_claims(CLAIM, CLAIM),
    f"{GROUP}.manualSelector: is not supported": runtime(role(group={"manualSelector": True})),
    f"{GROUP}.ttlSecondsAfterFinished: is not supported": runtime(role(group={"ttlSecondsAfterFinished": 1})),
    f"{GROUP}.template.spec.containers: the trainer role needs": runtime(trainer(container={"name": "main"})),
    f"{GROUP}.template.spec.restartPolicy: use OnFailure or Never": runtime(role(pod={"restartPolicy": "Always"})),
    f"{GROUP}.template.spec.restartPolicy: must be Never": runtime(role(group={"podFailurePolicy": exit_rule()})),
    f"{GROUP}.podFailurePolicy.rules[0].action: FailIndex needs": runtime(
        never_restarted(podFailurePolicy=exit_rule("FailIndex"))
    ),
    f"{GROUP}.podFailurePolicy.rules[0].onExitCodes.containerName": runtime(
        never_restarted(podFailurePolicy=exit_rule(containerName="main"))
    ),
    f"{GROUP}.successPolicy.rules[0]: succeededIndexes has '0-999999999'": runtime(
        role(group={"successPolicy": {"rules": [{"succeededIndexes": "0-999999999"}]}})
    ),
    f"{GROUP}.completionMode: must be Indexed": runtime(
        trainer(group={"completionMode": "NonIndexed"}), policy={"jax": {}}
    ),
}


def assert_only_problem(job, beginning):
    assert [str(problem)[: len(beginning)] for problem in job.problems] == [beginning]


@pytest.mark.parametrize("beginning", BAD_JOBS)
def test_a_bad_field_of_a_job_is_named(beginning):
    assert_only_problem(describe(TORCH, **BAD_JOBS[beginning]), beginning)


@pytest.mark.parametrize("beginning", BAD_RUNTIMES)
def test_a_bad_field_of_a_runtime_is_named(beginning):
    assert_only_problem(describe(BAD_RUNTIMES[beginning]), beginning)


@pytest.mark.parametrize(
    ("first_role", "nodes", "longest"),
    [(role("a"), 10, 48), (role("a"), 11, 47), (initializer("dataset-initializer"), 1, 33)],
)
def test_a_name_must_leave_room_for_the_longest_pod_name(first_role, nodes, longest):
    def described(length):
        return describe(runtime(first_role, trainer()), train_job("j" * length, nodes=nodes))

    assert not described(longest).problems
    assert max(len(group.pod_name(group.size - 1, PodRevision())) for group in described(longest).groups) == 63
    assert_only_problem(described(longest + 1), f"metadata.name: shorten it to {longest} characters")


def test_mpi_workers_that_kueue_would_not_count_are_refused():
    body = train_job(trainer={})
    body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus"}
    assert_only_problem(describe(mpi_runtime(nodes=4), body), "spec.trainer.numNodes: set it to 4")


def test_a_bad_part_costs_only_itself():
    patches = [patch("nodes"), patch(manager="example.com/b", nodeSelector={"zone": "a"}, volumes="none")]
    job = describe(TORCH, trainer={"numNodes": 4, "numProcPerNode": "auto"}, runtime_patches=patches)
    assert (len(job.problems), sizes(job)) == (3, {"node-0": 4})
    assert job.groups[0].render_pod(0, PodRevision())["spec"]["nodeSelector"] == {"zone": "a"}


def snapshot(text):
    content = {"data": {"runtime": text}}
    return OwnedObject(
        resource=CONFIG_MAPS, namespace="default", name="mnist-runtime-snapshot", uid="u", content=content
    )


def with_snapshot(text):
    return describe(runtime(role("live")), context={"owned_objects": [snapshot(text)]})


def test_a_snapshot_in_yaml_as_kubeflow_writes_it_is_read():
    stored = deep_copy(TORCH)
    stored["spec"]["template"]["metadata"] = {"creationTimestamp": None}
    stored["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] = None
    assert pod_of(with_snapshot(yaml.safe_dump(stored))) == pod_of(describe(TORCH))


UNUSABLE = {
    "empty": "",
    "not yaml": "{[",
    "another runtime": yaml.safe_dump(runtime(name="other")),
    "aliases": yaml.safe_dump(TORCH) + "a: &a [1]\nb: *a\n",
    "deep json": "[" * 100_000,
    "deep yaml": "a: " + "[" * 100_000,
}


@pytest.mark.parametrize("text", UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_snapshot_holds_the_job_and_is_not_overwritten(text):
    job = with_snapshot(text)
    assert (job.blocked_reason.reason, job.dependent_objects, job.problems) == ("RuntimeSnapshotInvalid", (), [])


def places(value):
    """Every container in some JSON, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


RESOURCES = {"requests": {"cpu": "1"}, "limits": {"nvidia.com/gpu": 1}, "claims": [{"name": "a"}]}
VARIABLES = [{"name": "A", "value": "1"}]
RICH_RUNTIME = runtime(
    initializer("dataset-initializer", pod={"overhead": {"cpu": 1}, "initContainers": [{"name": "wait"}]}),
    role(container={"resources": RESOURCES, "env": VARIABLES}, pod={"tolerations": [{"key": "a"}], "volumes": []}),
    trainer(
        "launcher",
        after={"node": "Ready"},
        container={"command": ["a=b"], "ports": [{"containerPort": 1}]},
        pod={"restartPolicy": "Never", "priorityClassName": "high"},
        group={"podFailurePolicy": exit_rule(), "successPolicy": {"rules": [{"succeededIndexes": "0"}]}},
    ),
    gang={"volcano": {"networkTopology": {}}},
    coordinator={"replicatedJob": "node"},
    failurePolicy={"rules": [{"action": "FailJobSet", "onJobFailureMessagePatterns": ["a"]}]},
    volumeClaimPolicies=[{"templates": [CLAIM]}],
)
RICH_JOB = train_job(
    trainer={"numNodes": 2, "command": ["tune", "run"], "args": ["a"], "env": VARIABLES, "resourcesPerNode": RESOURCES},
    initializer={"dataset": {"storageUri": "hf://a", "env": VARIABLES, "secretRef": {"name": "a"}}},
    runtime_patches=[patch(containers=[{"name": "node", "volumeMounts": WORKSPACE}], metadata={"labels": {"a": "b"}})],
    suspend=False,
)
JSON = st.recursive(
    st.sampled_from([None, True, -1, 0, 2, 2**70, 1.5, "", "node", "1e9", "`", "\n"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "spec", "a`b"]), inner),
    max_leaves=3,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(["torch", "jax", "xgboost", "mpi"]), st.lists(st.tuples(st.randoms(), JSON), min_size=1, max_size=4)
)
def test_any_json_is_described_and_rendered_without_an_exception_or_a_change(policy, edits):
    body, blueprint = deep_copy(RICH_JOB), deep_copy(RICH_RUNTIME)
    blueprint["spec"]["mlPolicy"] = {"numNodes": 1, policy: {}}
    specs = [body["spec"], blueprint["spec"]]
    for random, value in edits:
        parent, key = random.choice(list(places(specs)))
        parent[key] = deep_copy(value)
    body["spec"], blueprint["spec"] = specs
    before = deep_copy(body)

    endpoint = StatusEndpoint(base_url="https://operator", ca="PEM")
    job = TRAIN_JOB.describe(body, Context(owned_objects=[snapshot(json.dumps(blueprint))], status_endpoint=endpoint))
    for group in job.groups:
        assert job.locate(group.render_pod(0, PodRevision())["metadata"]["labels"]) or job.problems
    for entry in job.dependent_objects:
        entry.render()
    TRAIN_JOB.write_status(body, job, JobState(), {}, datetime(2030, 1, 1, tzinfo=UTC))
    assert job.groups or job.problems or job.blocked_reason
    assert body == before


@pytest.mark.parametrize(
    ("status_server", "paths"), [(True, []), (False, ["metadata.annotations[shunter.dev/progress-timeout]"])]
)
def test_a_progress_timeout_that_could_never_fire_is_refused(status_server, paths):
    body = train_job(settings={"progress-timeout": "5m"})
    job = TRAIN_JOB.describe(body, Context(options=Options(status_server=status_server)))
    assert [problem.path for problem in job.problems] == paths


@pytest.mark.parametrize(
    ("env", "paths"),
    [
        ([1, {"name": "A"}, 2], ["[0]", "[2]"]),
        ([None, 1, {"name": "A"}, {"name": "B", "value": 3}], ["[1]", "[3].value"]),
    ],
    ids=["after a bad item", "after a null"],
)
def test_a_bad_list_item_is_reported_at_the_position_where_it_was_written(env, paths):
    job = describe(runtime(), trainer={"env": env})
    assert [problem.path for problem in job.problems] == [f"spec.trainer.env{path}" for path in paths]
