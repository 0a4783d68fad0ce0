"""Which layer's value holds, and that a job keeps what it has inherited."""

import pytest
from msgspec.structs import replace

from shunter.controller.api.description import JOB_BUDGET
from shunter.controller.api.ledger import Ledger, dump_ledger
from shunter.controller.api.options import Options
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.values import deep_copy
from shunter.informers.resources import NAMESPACES
from tests.settings.described import annotations, describe, job_of, warnings
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.fake.faults import Fault
from tests.support.jobs import env, pytorch_job, training_runtime
from tests.support.virtual_time import on_virtual_time

RESILIENT = {"profile": "resilient"}
GANG = {"restart-scope": "job"}


def layered(job=None, runtime=None, **layers):
    manifest = training_runtime()
    manifest["metadata"]["annotations"] = annotations(runtime)
    return describe(job_of("TrainJob", job), runtime=manifest, **layers)


@pytest.mark.parametrize("nearest", range(4))
def test_the_nearest_layer_wins(nearest):
    layers = {name: {"max-restarts": str(n)} for n, name in enumerate(("job", "runtime", "namespace", "operator"))}

    assert layered(**dict(list(layers.items())[nearest:])).settings.max_restarts == nearest


def test_none_hides_what_a_setting_would_inherit():
    settings = layered(runtime={"node-timeout": "none"}, namespace={"node-timeout": "1m"}, operator=RESILIENT).settings

    assert (settings.node_timeout, settings.silence_timeout) == (None, 1800)


def test_a_profile_belongs_to_its_layer():
    settings = layered({"max-restarts": "1"}, RESILIENT, namespace={"silence-timeout": "1m"}).settings

    assert (settings.max_restarts, settings.silence_timeout) == (1, 1800)


def test_switching_a_profile_off_uncovers_what_lies_under_it():
    settings = layered({"profile": "none"}, RESILIENT, namespace=GANG).settings

    assert (settings.restart_scope, settings.max_restarts, settings.needs_agent) == (RestartScope.JOB, None, False)


@pytest.mark.parametrize(("own", "namespace"), [({}, {"max-restarts": "9"}), (RESILIENT, {})])
def test_a_jobs_own_backoff_limit_wins_over_a_budget_that_it_did_not_name(own, namespace):
    job = describe(job_of(settings=own, backoff_limit=0), namespace=namespace)

    assert (job.budgets, warnings(job)) == ({JOB_BUDGET: 0}, [])


def test_a_bad_inherited_value_names_its_source_and_gives_way_to_the_next_layer():
    job = layered(runtime={"max-restarts": "lots"}, namespace={"max-restarts": "4", "profil": "resilient"})

    assert (job.problems, job.settings.max_restarts) == ([], 4)
    assert warnings(job) == [
        "InvalidDefault: shunter.dev/max-restarts of TrainingRuntime torch is ignored: "
        "'lots' is not a count; use a whole number, 0 or more",
        "InvalidDefault: shunter.dev/profil of namespace default is ignored: unknown annotation; did you mean profile?",
    ]


@pytest.mark.parametrize("setting", [{"progress-timeout": "5m"}, {"sidecars": "pytorch"}])
def test_an_inherited_setting_that_does_not_suit_a_job_never_fails_it(setting):
    job = describe(job_of(), namespace=setting)

    assert (job.problems, job.settings) == ([], describe(job_of()).settings)
    assert [each.reason for each in job.warnings] == ["SettingNotApplied"]


def test_huge_annotations_on_a_namespace_stay_invalid_and_leave_the_status_small():
    huge = {f"typo-{n}": "x" * 1000 for n in range(100)} | {"progress-pattern": "(?P<step>.)" + "a" * 100_000}

    settings = describe(job_of(), namespace=huge | {"sidecars": "a," * 50_000}).settings

    assert (settings.progress_pattern, settings.sidecars) == ("", Options().sidecars)
    assert len(str(dump_ledger(replace(Ledger(), inherited_settings=settings.inherited)))) < 2500


def cluster_with(settings):
    cluster = FakeCluster()
    metadata = {"name": "default", "annotations": annotations(settings)}
    cluster.store.create(NAMESPACES, None, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return cluster


def annotate_namespace(cluster, settings):
    cluster.patch("namespaces", "default", {"metadata": {"annotations": annotations(settings)}}, None)


def restarts_as_a_gang(cluster, job="mnist"):
    return "SHUNTER_ATTEMPT" in env(cluster.pod(f"{job}-master-0"))


@on_virtual_time
async def test_a_running_job_keeps_what_it_inherited_and_a_waiting_one_follows_the_change():
    cluster = cluster_with(GANG)
    async with running_controller(cluster, Options(job_defaults={"max-restarts": "1"})) as controller:
        cluster.create(pytorch_job())
        cluster.create(pytorch_job("queued", suspend=True))
        await controller.settle()
        cluster.start_pods()
        await controller.settle()
        before = deep_copy(cluster.job("mnist"))
        annotate_namespace(cluster, {"restart-scope": "nonsense"})
        await controller.settle()
        assert cluster.ledger("queued")["inheritedSettings"][0]["settings"] == {"restart-scope": "nonsense"}

    async with running_controller(cluster, Options(job_defaults={"max-restarts": "0"})) as controller:
        await controller.settle()
        assert cluster.job("mnist") == before
        cluster.finish_pod("mnist-worker-0", 1)
        cluster.patch("jobs", "queued", {"spec": {"runPolicy": {"suspend": False}}})
        await controller.advance(60)

    assert (cluster.ledger("mnist")["attempt"], cluster.outcome("mnist")) == (1, None)
    assert not restarts_as_a_gang(cluster, "queued")
    assert [
        each["involvedObject"]["name"] for each in cluster.list("events") if each["reason"] == "InvalidDefault"
    ] == ["queued"]


@on_virtual_time
async def test_what_a_job_inherits_is_stored_before_it_has_a_pod():
    cluster = cluster_with(GANG)
    async with running_controller(cluster) as controller:
        cluster.create(pytorch_job())
        await controller.settle()

    writes = [call.verb for call in cluster.server.calls if call.verb in ("create", "update") and not call.dry_run]
    assert writes[0] == "update"
    assert restarts_as_a_gang(cluster)


@on_virtual_time
async def test_a_train_job_inherits_from_all_three_layers_and_then_restarts_as_a_gang():
    cluster, runtime = cluster_with(GANG), training_runtime()
    runtime["metadata"]["annotations"] = annotations({"max-restarts": "1"})
    cluster.create(runtime)
    async with running_controller(cluster, Options(job_defaults={"max-disruptions": "0"})) as controller:
        cluster.create(job_of("TrainJob"))
        await controller.settle()
        for _ in range(2):
            assert cluster.outcome("mnist") is None
            cluster.start_pods()
            cluster.finish_pod(cluster.pod_names("mnist")[0], 1)
            await controller.advance(60)

    ledger = cluster.ledger("mnist")
    sources = [each["source"] for each in ledger["inheritedSettings"]]
    assert sources == ["TrainingRuntime torch", "namespace default", "the operator"]
    assert (ledger["attempt"], ledger["failureReasons"]) == (1, ["ReachedMaxRestarts"])


@on_virtual_time
async def test_a_job_that_another_operator_started_and_suspended_inherits_nothing():
    cluster = cluster_with(GANG)
    status = {"startTime": "2020-01-01T00:00:00Z", "conditions": [{"type": "Suspended", "status": "True"}]}
    cluster.create(pytorch_job() | {"status": status})
    async with running_controller(cluster) as controller:
        await controller.settle()

    assert not restarts_as_a_gang(cluster)


@on_virtual_time
@pytest.mark.parametrize("suspended", [False, True])
async def test_a_job_that_started_without_defaults_never_gets_any(suspended):
    cluster = cluster_with({})
    async with running_controller(cluster) as controller:
        cluster.create(pytorch_job())
        await controller.settle()
        cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": suspended}}})
        await controller.advance(60)

    annotate_namespace(cluster, GANG)
    async with running_controller(cluster, Options(job_defaults=GANG)) as controller:
        cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": False}}})
        await controller.advance(60)

    assert "inheritedSettings" not in cluster.ledger("mnist")
    assert not restarts_as_a_gang(cluster)


@on_virtual_time
async def test_an_operator_that_may_not_read_namespaces_skips_that_layer():
    cluster = cluster_with({"restart-scope": "pod"})
    cluster.server.fault_sources.append(lambda call: Fault(status=403) if call.resource == NAMESPACES else None)
    async with running_controller(cluster, Options(job_defaults=GANG)) as controller:
        cluster.create(pytorch_job())
        await controller.advance(10)

    assert cluster.ledger("mnist")["inheritedSettings"] == [{"source": "the operator", "settings": GANG}]
    assert restarts_as_a_gang(cluster)
