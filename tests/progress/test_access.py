"""Who may report, with tokens that the real API server signed and reviews."""

from datetime import UTC, datetime, timedelta

import pytest

from shunter.controller.api.values import format_time
from shunter.controller.kinds.v1 import labels
from tests.progress.harness import Reporter, create_pod, report, request_token, running_server
from tests.support.jobs import IMAGE, pytorch_job, train_job


def assert_forbidden(reply, cause):
    code, body = reply
    assert (code, body["reason"]) == (403, "Forbidden")
    assert cause in body["message"]


def end_pod(reporter, ago):
    ended = {"terminated": {"exitCode": 0, "finishedAt": format_time(datetime.now(UTC) - ago)}}
    container = {"name": "node", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0, "state": ended}
    status = {"phase": "Succeeded", "containerStatuses": [container]}
    reporter.namespace.patch("Pod", reporter.pod["metadata"]["name"], {"status": status}, "status")


@pytest.mark.parametrize("header", ["", "Bearer", "Basic {token}", "Bearer {token} extra", "{token}"])
def test_a_request_without_a_bearer_token_is_refused(server, reporter, header):
    headers = {"Authorization": header.format(token=reporter.token)} if header else {}

    assert_forbidden(server.post(reporter, report(1), token="", headers=headers), "Authorization: Bearer")


def test_the_scheme_may_be_in_any_case(server, reporter):
    assert server.post(reporter, report(1), headers={"Authorization": f"bEARER  {reporter.token}"})[0] == 200


def test_an_administrators_token_is_refused(server, cluster, reporter):
    assert_forbidden(server.post(reporter, report(1), token=cluster.control_plane.token), "not a service account's")


def test_a_token_with_a_wrong_signature_is_refused(server, home, reporter):
    signature = Reporter.create(home).token.rpartition(".")[2]
    token = f"{reporter.token.rpartition('.')[0]}.{signature}"

    assert_forbidden(server.post(reporter, report(1), token=token), "the token was refused")


def test_another_jobs_token_is_refused_even_after_it_served_its_own(server, home, reporter):
    other = Reporter.create(home)
    assert server.post(other, report(1))[0] == 200

    assert_forbidden(server.post(reporter, report(1), token=other.token), "audience")


@pytest.mark.parametrize("owned", [True, False], ids=["another job's", "nobody's"])
def test_a_pod_that_asks_for_this_jobs_audience_is_refused(server, home, reporter, owned):
    pod = Reporter.create(home).pod if owned else create_pod(home, None)
    token = request_token(home, reporter.audience, pod)

    assert_forbidden(server.post(reporter, report(1), token=token), "does not belong to")


def test_a_token_from_another_namespace_is_refused(server, manual_namespace, reporter):
    twin = Reporter.create(manual_namespace, train_job(reporter.name, namespace=manual_namespace))
    token = request_token(manual_namespace, reporter.audience, twin.pod)

    assert_forbidden(server.post(reporter, report(1), token=token), "not from namespace")


def test_a_token_that_is_bound_to_no_pod_is_refused(server, home, reporter):
    assert_forbidden(server.post(reporter, report(1), token=request_token(home, reporter.audience)), "not bound")


def test_a_remembered_token_is_refused_once_it_has_expired(server, reporter, monkeypatch):
    assert server.post(reporter, report(1))[0] == 200
    monkeypatch.setattr(server, "clock_shift", timedelta(hours=1, seconds=1))

    assert_forbidden(server.post(reporter, report(2)), "expired")


def test_a_deleted_pods_token_is_refused(server, home, reporter):
    home.delete("Pod", reporter.pod["metadata"]["name"])

    assert server.post(reporter, report(1))[0] == 403


def test_a_remembered_token_dies_with_its_pod_and_the_api_server_is_asked_once(server, home, reporter):
    name = reporter.pod["metadata"]["name"]
    assert server.post(reporter, report(1))[0] == 200
    home.delete("Pod", name)
    reads = server.count_requests("GET", name)

    for _ in range(3):
        assert_forbidden(server.post(reporter, report(2)), "is gone")
    assert server.count_requests("GET", name) == reads + 1


def test_a_remembered_token_does_not_pass_for_its_pods_successor(server, home, reporter):
    name = reporter.pod["metadata"]["name"]
    assert server.post(reporter, report(1))[0] == 200
    home.delete("Pod", name)
    server.cache(create_pod(home, reporter.job, name=name))

    assert_forbidden(server.post(reporter, report(2)), "is gone")


def test_a_pod_of_an_earlier_job_of_the_same_name_is_refused(server, home):
    earlier = Reporter.create(home, finalizers=["example.com/keep"])
    server.cache(earlier.job)
    home.delete("TrainJob", earlier.name)
    later = Reporter.create(home, train_job(earlier.name, namespace=home))
    assert server.post(later, report(1))[0] == 200, "the cache still holds the earlier job"
    server.cache(later.wait_until_stored(report(1)))

    assert_forbidden(server.post(earlier, report(99)), "an earlier TrainJob of this name")


def test_an_ended_pod_is_refused(server, reporter):
    end_pod(reporter, ago=timedelta(seconds=11))

    assert_forbidden(server.post(reporter, report(1)), "has ended")


def test_a_last_report_that_races_with_completion_is_kept(server, home, reporter):
    complete = {"type": "Complete", "status": "True", "reason": "AllJobsCompleted", "message": ""}
    complete["lastTransitionTime"] = format_time(datetime.now(UTC))
    home.patch("TrainJob", reporter.name, {"status": {"conditions": [complete]}}, "status")
    end_pod(reporter, ago=timedelta())

    assert server.post(reporter, report(100))[0] == 200
    assert reporter.wait_until_stored(report(100))["status"] == {"conditions": [complete], **report(100)}


def test_only_the_replica_that_was_retired_is_refused(server, home):
    def worker(index, generation=0):
        own = labels.role_labels("PyTorchJob", "retired", "Worker") | {labels.INDEX: str(index)}
        return {"labels": own, "annotations": {"shunter.dev/generation": str(generation)}}

    retired = Reporter.create(home, pytorch_job("retired", namespace=home), **worker(1))
    ledger = {"version": 1, "groups": {"Worker": {"size": 2, "replicas": {"1": {"generation": 1}}}}}
    home.patch("PyTorchJob", "retired", {"status": {"shunter": ledger}}, "status")

    assert_forbidden(server.post(retired, report(1)), "retired")
    for metadata in (worker(0), worker(1, generation=1)):
        token = request_token(home, retired.audience, create_pod(home, retired.job, **metadata))
        assert server.post(retired, report(1), token=token)[0] == 200


def test_a_known_pods_report_is_answered_without_the_api_server_and_stored_at_shutdown(home, reporter):
    with running_server(home, write_interval=3600, secret_poll_interval=3600) as server:
        server.cache(reporter.job, reporter.pod)
        server.post(reporter, report(1))
        reporter.wait_until_stored(report(1))
        server.requests.clear()

        assert [server.post(reporter, report(percent))[0] for percent in range(2, 12)] == [200] * 10
        assert server.requests == []

    assert reporter.stored() == report(11)["trainerStatus"]
