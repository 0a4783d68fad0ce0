import json

from shunter.informers.resources import CONFIG_MAPS, PODS
from shunter.informers.transport import Request
from tests.fake_parity.raw_api import name_of
from tests.support.fake.catalog import JOB_SETS, PYTORCH_JOBS


def short_names(listing):
    return [name_of(item).partition("-")[2] for item in listing["items"]]


async def test_discovery_lists_a_resource_with_its_status_and_knows_no_absent_group(api):
    document = json.loads((await api.transport.send(Request("GET", PYTORCH_JOBS.group_path))).body)
    served = {(entry["name"], entry["kind"], entry["namespaced"]) for entry in document["resources"]}
    assert {("pytorchjobs", "PyTorchJob", True), ("pytorchjobs/status", "PyTorchJob", True)} <= served
    groups = json.loads((await api.transport.send(Request("GET", "/apis"))).body)["groups"]
    assert {"groupVersion": "kubeflow.org/v1", "version": "v1"} in [group["versions"][0] for group in groups]
    for path in (JOB_SETS.group_path, JOB_SETS.path()):
        assert (await api.transport.send(Request("GET", path))).status == 404


async def test_pages_show_the_moment_of_the_first(api):
    last = [await api.create(CONFIG_MAPS, name) for name in "abc"][-1]
    first = await api.list(CONFIG_MAPS, limit="2")
    await api.delete(CONFIG_MAPS, last)
    second = await api.list(CONFIG_MAPS, limit="2", **{"continue": first["metadata"]["continue"]})
    assert (short_names(first), short_names(second)) == (["a", "b"], ["c"])
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}


async def test_only_custom_resources_are_listed_with_their_kind(api):
    await api.create_pod()
    await api.create_job()
    assert "kind" not in (await api.list(PODS))["items"][0]
    assert (await api.list(PYTORCH_JOBS))["items"][0]["kind"] == "PyTorchJob"


async def test_selectors(api):
    await api.create(CONFIG_MAPS, "a", labels={"x": "1"})
    await api.create(CONFIG_MAPS, "b", labels={"x": "2"})
    bare = await api.create(CONFIG_MAPS, "c")
    expected = {"x": "ab", "!x": "c", "x=1": "a", "x!=1": "bc", "x in (1,3)": "a", "x notin (1, 3)": "bc"}
    assert {text: "".join(short_names(await api.list(CONFIG_MAPS, text))) for text in expected} == expected
    assert short_names(await api.list(CONFIG_MAPS, fieldSelector=f"metadata.name={name_of(bare)}")) == ["c"]


async def test_a_client_can_ask_for_metadata_only(api):
    accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
    reply = await api.call("POST", CONFIG_MAPS, body={"metadata": api.metadata("a"), "data": {"a": "b"}}, accept=accept)
    assert (set(reply), reply["kind"]) == ({"kind", "apiVersion", "metadata"}, "PartialObjectMetadata")


async def test_a_watch_replays_what_followed_its_version(api):
    since = await api.create(CONFIG_MAPS, "a")
    await api.patch(CONFIG_MAPS, since, {"data": {"a": "b"}})
    async with api.watch(CONFIG_MAPS, since) as events:
        await api.delete(CONFIG_MAPS, since)
        await api.create(CONFIG_MAPS, "a")
        seen = [await anext(events) for _ in range(3)]
    versions = [int(body["metadata"]["resourceVersion"]) for _, body in seen]
    assert [type_ for type_, _ in seen] == ["MODIFIED", "DELETED", "ADDED"]
    assert versions == sorted(set(versions))


async def test_leaving_a_selector_looks_like_deletion_and_entering_like_creation(api):
    since = await api.create(CONFIG_MAPS, "a", labels={"x": "1"})
    async with api.watch(CONFIG_MAPS, since, "x=1") as events:
        for value in ("2", "1"):
            await api.patch(CONFIG_MAPS, since, {"metadata": {"labels": {"x": value}}})
        seen = [await anext(events) for _ in range(2)]
    assert [(type_, body["metadata"]["labels"]["x"]) for type_, body in seen] == [("DELETED", "1"), ("ADDED", "1")]


async def test_a_watch_ends_cleanly_after_its_timeout(api):
    async with api.watch(CONFIG_MAPS, await api.create(CONFIG_MAPS, "a"), timeoutSeconds="1") as events:
        assert [event async for event in events] == []
