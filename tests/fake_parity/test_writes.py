import pytest

from shunter.informers.resources import CONFIG_MAPS, PODS, SERVICES
from tests.fake_parity.raw_api import name_of, refusal
from tests.support.fake.catalog import PYTORCH_JOBS as JOBS
from tests.support.fake.patches import merge_patch

STATUS = {"startTime": "2030-01-01T00:00:00Z"}
SUSPEND = {"spec": {"runPolicy": {"suspend": True}}}
OTHER_UID = "00000000-0000-0000-0000-000000000000"


async def test_a_taken_name_is_refused(api):
    first = await api.create_pod()
    second = await api.create_pod()
    assert refusal(second) == (409, "AlreadyExists")
    assert second["message"] == f'pods "{name_of(first)}" already exists'


async def test_a_recreated_object_has_a_new_uid_and_a_higher_version(api):
    first = await api.create_job()
    await api.delete(JOBS, first)
    second = await api.create_job()
    assert second["metadata"]["uid"] != first["metadata"]["uid"]
    assert int(second["metadata"]["resourceVersion"]) > int(first["metadata"]["resourceVersion"])


async def test_a_create_drops_the_status(api):
    assert "status" not in await api.create_job(status=STATUS)


async def test_generation_counts_changes_of_the_spec_only(api):
    job = await api.create_job()
    await api.patch(JOBS, job, {"metadata": {"labels": {"a": "b"}}})
    assert (await api.patch(JOBS, job, {"status": STATUS}, "status"))["metadata"]["generation"] == 1
    assert (await api.patch(JOBS, job, SUSPEND))["metadata"]["generation"] == 2


async def test_the_status_endpoint_writes_nothing_but_the_status(api):
    job = await api.create_job()
    written = await api.put(
        JOBS, merge_patch(job, SUSPEND | {"status": STATUS, "metadata": {"labels": None}}), "status"
    )
    assert (written["status"], written["spec"]) == (STATUS, job["spec"])
    assert written["metadata"]["labels"] == job["metadata"]["labels"]


async def test_the_main_endpoint_leaves_the_status_alone(api):
    job = await api.create_job()
    assert "status" not in await api.put(JOBS, job | {"status": STATUS})


async def test_a_write_that_changes_nothing_keeps_the_version(api):
    job = await api.patch(JOBS, await api.create_job(), {"status": STATUS}, "status")
    assert (await api.put(JOBS, job, "status"))["metadata"]["resourceVersion"] == job["metadata"]["resourceVersion"]


@pytest.mark.parametrize("subresource", [None, "status"])
async def test_a_stale_version_is_a_conflict(api, subresource):
    job = await api.create_job()
    await api.patch(JOBS, job, SUSPEND)
    stale = {"metadata": {"resourceVersion": job["metadata"]["resourceVersion"]}, "status": STATUS}
    assert refusal(await api.put(JOBS, job, subresource)) == (409, "Conflict")
    assert refusal(await api.patch(JOBS, job, stale, subresource)) == (409, "Conflict")


async def test_a_put_of_a_custom_resource_needs_a_version_and_the_right_uid(api):
    job = await api.create_job()
    unversioned = merge_patch(job, {"metadata": {"resourceVersion": None}})
    assert refusal(await api.put(JOBS, unversioned, "status")) == (422, "Invalid")
    assert refusal(await api.put(JOBS, merge_patch(job, {"metadata": {"uid": OTHER_UID}}), "status")) == (
        409,
        "Conflict",
    )


async def test_a_uid_in_a_merge_patch_guards_a_pod_but_not_the_status_of_a_job(api):
    patch = {"metadata": {"uid": OTHER_UID}, "status": STATUS}
    assert refusal(await api.patch(PODS, await api.create_pod(), patch)) == (422, "Invalid")
    assert (await api.patch(JOBS, await api.create_job(), patch, "status"))["status"] == STATUS


async def test_a_json_patch_applies_only_if_its_tests_hold(api):
    job = await api.create_job()
    add = {"op": "add", "path": "/status", "value": STATUS}
    test = {"op": "test", "path": "/metadata/uid"}
    assert refusal(await api.patch(JOBS, job, [test | {"value": OTHER_UID}, add], "status")) == (422, "Invalid")
    assert (await api.patch(JOBS, job, [test | {"value": job["metadata"]["uid"]}, add], "status"))["status"] == STATUS


async def test_a_merge_patch_removes_only_the_keys_that_are_null(api):
    created = await api.create(CONFIG_MAPS, "map", data={"a": "1", "b": "2"})
    assert (await api.patch(CONFIG_MAPS, created, {"data": {"a": None, "c": "3"}}))["data"] == {"b": "2", "c": "3"}


async def test_a_strict_dry_run_on_a_missing_job_names_it(api):
    probe = {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "status": {"shunter": {"version": 1}}}
    probe["metadata"] = {"name": "missing", "resourceVersion": "1"}
    reply = await api.put(JOBS, probe, "status", dryRun="All", fieldValidation="Strict")
    assert (refusal(reply), reply["details"]["name"]) == ((404, "NotFound"), "missing")


async def test_a_pods_deadline_can_only_be_shortened_and_the_rest_of_its_spec_is_fixed(api):
    pod = await api.create_pod(activeDeadlineSeconds=100)
    assert (await api.patch(PODS, pod, {"spec": {"activeDeadlineSeconds": 1}}))["spec"]["activeDeadlineSeconds"] == 1
    for change in ({"activeDeadlineSeconds": 2}, {"restartPolicy": "Never"}):
        assert refusal(await api.patch(PODS, pod, {"spec": change})) == (422, "Invalid")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"containers": []}, 422),
        ({"containers": [{"name": "a", "image": "b"}] * 2}, 422),
        ({"restartPolicy": "ExitCode"}, 422),
        ({"labels": {"a": "x" * 64}}, 422),
        ({"containers": "text"}, 400),
    ],
)
async def test_a_bad_pod_is_refused(api, fields, code):
    reply = await api.create_pod(**fields)
    assert reply["code"] == code
    assert code == 400 or reply["details"]["causes"][0]["field"].startswith(("spec.", "metadata."))


@pytest.mark.parametrize(
    "ports", [[{"port": 1}, {"name": "b", "port": 2}], [{"name": "a", "port": 1}, {"name": "b", "port": 1}]]
)
async def test_a_service_with_an_unnamed_or_repeated_port_is_refused(api, ports):
    assert refusal(await api.create(SERVICES, "service", spec={"clusterIP": "None", "ports": ports})) == (
        422,
        "Invalid",
    )
