"""Whatever passes `lint` is not refused because of what the operator adds. A real API server judges."""

import json
import re
from functools import cache
from operator import itemgetter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shunter.cli.checks.review import PLACEHOLDER_ENDPOINT, review
from shunter.cli.manifests.reading import parse_manifests
from shunter.cli.manifests.writing import dump_yaml
from shunter.controller.api.description import PodRevision, ReplicaId
from shunter.controller.api.options import Options
from shunter.controller.planning.rendering import CreatePod, Renderer, objects_of
from shunter.sandbox.admin import RefusedError
from tests.cli.test_lint import said
from tests.cli.test_render import resource_of
from tests.crds.cases import CONTAINER, JOB, V1_JOBS, WORKER, edited, mpi, pytorch, role, runtime, trainjob
from tests.support.jobs import pod_specs

V2BETA1 = {"apiVersion": "kubeflow.org/v2beta1"}
MPI_POLICY = {"spec.mlPolicy": {"numNodes": 2, "mpi": {"runLauncherAsNode": True}}}
KINDS = {
    **{build()["kind"]: [build()] for build in V1_JOBS},
    "elastic": [pytorch({"spec.elasticPolicy": {"maxReplicas": 3}}, Worker=2)],
    "MPIJob v2beta1": [mpi(V2BETA1 | {"spec.runLauncherAsWorker": True})],
    **{
        f"TrainJob with {policy}": [trainjob(), runtime({"spec.mlPolicy": {"numNodes": 2, policy: {}}})]
        for policy in ("torch", "jax", "xgboost")
    },
    "TrainJob with mpi": [trainjob(), runtime(MPI_POLICY, [role("node"), role("launcher", "trainer")])],
}
SETTINGS = (
    {},
    {"report-progress": "true", "worker-services": "true"},
    {"restart-scope": "job"},
    {"profile": "resilient"},
)


def add(parent, key, item):
    parent.setdefault(key, []).append(item)


def helper(name, **fields):
    return {"name": name, "image": "example.com/helper:1", **fields}


# Each of these edits a pod's spec so that, by itself, it stays valid.


def init_container(spec, name):
    add(spec, "initContainers", helper(name))


def sidecar(spec, name):
    add(spec, "containers", helper(name))


def volume(spec, name):
    add(spec, "volumes", {"name": name, "emptyDir": {}})


def mount(spec, path):
    volume(spec, "mounted")
    add(spec["containers"][0], "volumeMounts", {"name": "mounted", "mountPath": path})


def device(spec, name, path="/dev/disk"):
    add(spec, "volumes", {"name": name, "persistentVolumeClaim": {"claimName": "disk"}})
    add(spec["containers"][0], "volumeDevices", {"name": name, "devicePath": path})


def device_at(spec, path):
    device(spec, "disk", path)


def port(spec, number):
    add(spec["containers"][0], "ports", {"name": "mine", "containerPort": number})


def host_network_port(spec, number):
    spec["hostNetwork"] = True
    add(spec, "containers", helper("listener", ports=[{"containerPort": number}]))


def port_name(spec, name):
    add(spec["containers"][0], "ports", {"name": name, "containerPort": 1234, "protocol": "UDP"})


def fields(spec, edits):
    spec |= edited(spec, edits)


OTHER_FIELDS = [
    {"hostNetwork": True},
    {"os.name": "windows"},
    {"resources.limits": {"cpu": "50m", "memory": "10Mi"}},
    {"resources.requests": {"cpu": "50m"}},
    {"resources.limits": {"cpu": "4", "memory": "4Gi"}},
    {"dnsConfig.searches": [f"d{number}.example.com" for number in range(32)]},
    {"dnsConfig.searches": [".".join(["d" * 62] * 4)] * 8 + ["d" * 20]},
    {"containers.0.resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]},
    {"securityContext.runAsUser": 0},
    {"hostname": "mine", "subdomain": "mine", "setHostnameAsFQDN": True},
]


def build(kind, setting, changes=(), name="job"):
    job, *runtimes = bodies = [edited(body, {}) for body in KINDS[kind]]
    job["metadata"] |= {"name": name, "annotations": {f"shunter.dev/{key}": text for key, text in setting.items()}}
    for spec in pod_specs(runtimes[0] if runtimes else job):
        spec["containers"][0]["command"] = ["train"]
        for change, argument in changes:
            change(spec, argument)
    return bodies


def reviewed(bodies, namespace="default"):
    return review(parse_manifests(dump_yaml(bodies).encode(), "job.yaml"), None, str(namespace), PLACEHOLDER_ENDPOINT)


def collisions(kind, setting):
    """Aim at whatever the operator adds to this job now, so that a new addition is covered without a change here."""
    found, own = set(), {spec["containers"][0]["name"] for spec in pod_specs(KINDS[kind][-1])}
    for pod in (each for each in objects_of(reviewed(build(kind, setting))[0].job) if each["kind"] == "Pod"):
        for each in pod["spec"].get("volumes", ()):
            found |= {(volume, each["name"]), (device, each["name"])}
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            if container["name"] not in own:
                found |= {(init_container, container["name"]), (sidecar, container["name"])}
            for each in container.get("volumeMounts", ()):
                found |= {(mount, each["mountPath"]), (device_at, each["mountPath"])}
            for each in container.get("ports", ()):
                found |= {(port, each["containerPort"]), (host_network_port, each["containerPort"])}
                found.add((port_name, each.get("name", "unnamed")))
    return sorted(found, key=lambda change: (change[0].__name__, change[1]))


@cache
def possible_settings(kind):
    return [setting for setting in SETTINGS if not reviewed(build(kind, setting))[0].failed]


@cache
def refusal(namespace, text):
    body = json.loads(text)
    try:
        namespace.cluster.api.create(resource_of(body), namespace, body, dryRun="All", fieldValidation="Strict")
    except RefusedError as error:
        return str(error)
    return None


def refusals(namespace, job):
    """Dry-run one object of each name but for its index, and each role's pod after a restart."""
    later, renderer = PodRevision(generation=1, attempt=1, waits_at_barrier=True), Renderer(job, Options())
    objects = list(
        {(each["kind"], re.sub(r"\d+", "", each["metadata"]["name"])): each for each in objects_of(job)}.values()
    )
    if job.settings.restart_scope != "pod":
        objects += [renderer.render(CreatePod(ReplicaId(group.name, 0), later, ("bad",)))[1] for group in job.groups]
    for body in objects:
        if body["kind"] == "Pod":
            # A dry run has not stored the launcher's service account.
            body["spec"].pop("serviceAccountName", None)
    return list(filter(None, (refusal(namespace, json.dumps(body)) for body in objects)))


def check_agreement(namespace, bodies):
    """Return whether lint let the job pass."""
    reviews = reviewed(bodies, namespace)
    findings = [finding for each in reviews for finding in each.findings]
    errors = [finding.message for finding in findings if finding.severity == "error"]
    if any(finding.severity == "error" and finding.path == "metadata.name" for finding in findings):
        return False
    refused = refusals(namespace, reviews[0].job)
    if errors:
        assert refused, errors
    else:
        assert not refused
        assert not [finding for finding in findings if "will refuse the pod" in finding.message]
    return not errors


@pytest.fixture(scope="module")
def judge(cluster):
    return cluster.new_namespace(manual=True)


@pytest.mark.parametrize("kind", KINDS)
def test_lint_refuses_each_collision_that_the_server_refuses_and_no_other(judge, kind):
    setting = possible_settings(kind)[-1]
    # The other kinds add no container and no search domain, so the mixtures below are enough for them.
    other_fields = OTHER_FIELDS if kind == "PyTorchJob" or "mpi" in kind.lower() else ()
    changes = [*collisions(kind, setting), *((fields, each) for each in other_fields)]
    passed = [check_agreement(judge, build(kind, setting, [change])) for change in changes]
    assert set(passed) == {True, False}


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.data())
def test_lint_and_the_server_agree_on_any_mixture_of_collisions(judge, data):
    kind = data.draw(st.sampled_from(sorted(KINDS)))
    setting = data.draw(st.sampled_from(possible_settings(kind)))
    choices = st.sampled_from([*collisions(kind, setting), *((fields, each) for each in OTHER_FIELDS)])
    # Two changes that aim at the same thing would collide with each other.
    changes = data.draw(st.lists(choices, max_size=3, unique_by=(itemgetter(0), lambda change: str(change[1]))))
    name = data.draw(st.sampled_from(["job", "1job", "a.b", *("j" * length for length in range(42, 57))]))
    check_agreement(judge, build(kind, setting, changes, name))


@pytest.mark.parametrize(
    ("bodies", "finding"),
    [
        (
            [pytorch({f"{WORKER}.template.spec.initContainers": [helper("init-pytorch")]})],
            r"error: .*\[Worker].template.spec.initContainers\[0]: .* two containers are named init-pytorch; rename",
        ),
        (
            [
                pytorch(
                    {
                        f"{WORKER}.template.spec.hostNetwork": True,
                        f"{CONTAINER}.ports": [{"name": "mine", "containerPort": 23456}],
                    }
                )
            ],
            r"error: .*containers\[0].ports\[0]: .* \(mine and pytorchjob-port\) take port 23456",
        ),
        ([mpi(V2BETA1 | {"spec.sshAuthMountPath": "/etc/mpi"})], "error: .*two volumes are mounted at /etc/mpi"),
        (
            [runtime({f"{JOB}.template.metadata.annotations": {"a": "a" * ((256 << 10) - 1)}}), trainjob()],
            "error: .*with what the operator adds.*at most 256 KiB",
        ),
        (
            [runtime({f"{JOB}.template.spec.containers.0.args": ["a" * (1 << 20)]}), trainjob()],
            "error: .*ConfigMap job-runtime-snapshot would need",
        ),
        (build("TrainJob with jax", {}, [(volume, "kubeflow-trainer-token")]), "warning: .*replaces kubeflow-trainer"),
        (build("TrainJob with jax", {"node-timeout": "1m"}, [(mount, "/var/run/shunter")]), "warning: .*move yours"),
        (build("TrainJob with mpi", {}, [(init_container, "wait-for-dns")]), "warning: .*replaces wait-for-dns"),
    ],
)
def test_a_collision_is_reported_at_the_users_own_entry(bodies, finding):
    (only,) = said(*bodies)
    assert re.match(finding, only)
