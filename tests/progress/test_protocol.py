"""Each reply of the protocol, over TLS, and what the real API server then holds."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shunter.controller.progress.protocol import MAX_BODY_BYTES, RefusalError, parse_report
from tests.progress.harness import SENT_AT, Reporter, post, report
from tests.support.jobs import pytorch_job


def failure(code, reason, message):
    return code, {"metadata": {}, "status": "Failure", "message": message, "reason": reason, "code": code}


def metric(name="loss", value="0.5"):
    return {"name": name, "value": value}


def test_a_report_is_echoed_and_stored_in_whole_utc_seconds_without_unknown_keys(server, reporter):
    fields = {"estimatedRemainingSeconds": 0, "metrics": [metric()]}
    sent = report(0, **fields, lastUpdatedTime="2030-01-02T05:04:05.678901+02:00", extra=1) | {"extra": 2}

    assert server.post(reporter, sent, headers={"Content-Type": "text/plain"}) == (200, report(0, **fields))
    assert reporter.wait_until_stored(report(0, **fields))["status"] == report(0, **fields)


def test_a_report_replaces_the_last_and_leaves_the_rest_of_the_status(server, home, reporter):
    counters = [{"name": "node", "ready": 1, "succeeded": 0, "failed": 0, "active": 1, "suspended": 0}]
    home.patch("TrainJob", reporter.name, {"status": {"jobsStatus": counters}}, "status")
    first = report(10, estimatedRemainingSeconds=60, metrics=[metric("loss"), metric("epoch")])
    server.post(reporter, first)
    reporter.wait_until_stored(first)

    second = report(metrics=[metric("accuracy")])
    server.post(reporter, second)

    assert reporter.wait_until_stored(second)["status"] == {"jobsStatus": counters, **second}


@pytest.mark.parametrize("kind", ["TrainJob", "PyTorchJob"])
def test_the_schema_stores_the_largest_report_that_we_accept(server, home, kind):
    reporter = Reporter.create(home, pytorch_job("largest", namespace=home) if kind == "PyTorchJob" else None)
    metrics = [metric("n" * 64, "é" * 64)] * 256
    body = report(100, estimatedRemainingSeconds=2**31 - 1, metrics=metrics, lastUpdatedTime="9999-12-31T23:59:59Z")
    padded = json.dumps(body, ensure_ascii=False).encode().ljust(MAX_BODY_BYTES)

    assert server.post(reporter, padded) == (200, body)
    reporter.wait_until_stored(body)


@pytest.mark.parametrize("body", [{}, {"trainerStatus": None}])
def test_a_body_without_a_report_succeeds_without_touching_the_job(server, reporter, body):
    assert server.post(reporter, body) == (200, {})
    assert [request for request in server.requests if reporter.name in request.path] == []


@pytest.mark.parametrize("size", [MAX_BODY_BYTES + 1, 20_000_000])
def test_a_declared_length_over_the_limit_is_refused_before_anything_else(server, size):
    reply = post(f"{server.config.base_url}/elsewhere", server.trust(), None, b" " * size)

    assert reply == failure(413, "RequestEntityTooLarge", "a report has at most 65536 bytes")


def test_a_chunked_body_is_read_up_to_the_limit(server, reporter):
    body = json.dumps(report(5)).encode()

    assert server.post(reporter, iter([body[:9], body[9:]])) == (200, report(5))
    too_long = iter([body, b" " * MAX_BODY_BYTES])
    assert server.post(reporter, too_long) == failure(422, "Invalid", "a report has at most 65536 bytes")


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/trainjobs/b/status"),
        ("PUT", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/trainjobs/b/status"),
        ("POST", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/trainjobs/b"),
        ("POST", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/trainjobs/../status"),
        ("POST", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/trainjobs/b%2Fc/status"),
        ("POST", "/apis/trainer.kubeflow.org/v1alpha1/namespaces/a/pytorchjobs/b/status"),
        ("POST", "/apis/apps/v1/namespaces/a/deployments/b/status"),
    ],
)
def test_any_other_method_or_path_is_not_found_even_without_a_token(server, method, path):
    code, reply = post(server.config.base_url + path, server.trust(), None, report(1), method=method)

    assert (code, reply["reason"]) == (404, "NotFound")


def test_a_job_that_is_gone_is_not_found(server, home, reporter):
    home.patch("Pod", reporter.pod["metadata"]["name"], {"metadata": {"finalizers": ["example.com/keep"]}})
    home.delete("TrainJob", reporter.name)

    expected = failure(404, "NotFound", f"TrainJob {home}/{reporter.name} does not exist")
    assert server.post(reporter, report(1)) == expected


def test_a_bad_report_names_its_metric_is_counted_and_is_not_stored(server, reporter):
    counted = server.codes[422]
    message = "trainerStatus.metrics[1].value: must have 1 to 64 characters, not 65 (metric 'notes')"

    reply = server.post(reporter, report(1, metrics=[metric(), metric("notes", "x" * 65)]))

    assert reply == failure(422, "Invalid", message)
    assert (server.codes[422], reporter.stored()) == (counted + 1, None)


BAD_BODIES = {
    "empty": (b"", "not a report"),
    "malformed": (b'{"trainerStatus": {', "not a report"),
    "not UTF-8": (b'{"trainerStatus": {"lastUpdatedTime": "\xff"}}', "not a report"),
    "deeply nested": (b'{"extra": ' + b"[" * 60_000, "not a report"),
    "a list": (b"[]", "not a report"),
    "a fraction": (report(1.5), "progressPercentage"),
    "a boolean": (report(True), "progressPercentage"),
    "above 100": (report(101), "progressPercentage: must be from 0 to 100"),
    "negative": (report(estimatedRemainingSeconds=-1), "estimatedRemainingSeconds: must be from 0"),
    "beyond int32": (report(estimatedRemainingSeconds=2**31), "estimatedRemainingSeconds: must be from 0"),
    "a numeric metric": (report(metrics=[metric(value=0.5)]), r"metrics\[0\].value"),
    "a nameless metric": (report(metrics=[{"value": "1"}]), r"metrics\[0\].name"),
    "too many metrics": (report(metrics=[metric()] * 257), "at most 256 items"),
    "no time": ({"trainerStatus": {"progressPercentage": 1}}, "lastUpdatedTime: is required"),
    "no time zone": (report(lastUpdatedTime=SENT_AT.removesuffix("Z")), "lastUpdatedTime"),
    "the zero time": (report(lastUpdatedTime="0001-01-01T00:00:00Z"), "lastUpdatedTime"),
    "beyond the last year": (report(lastUpdatedTime="9999-12-31T23:59:59-01:00"), "lastUpdatedTime"),
}


@pytest.mark.parametrize(("body", "cause"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_is_invalid_and_the_cause_is_named(body, cause):
    with pytest.raises(RefusalError, match=cause) as refusal:
        parse_report(body if isinstance(body, bytes) else json.dumps(body).encode())

    assert refusal.value.code == 422


_values = st.none() | st.integers() | st.floats() | st.text("aé\0 ", max_size=70) | st.just(SENT_AT)
_metrics = st.lists(st.dictionaries(st.sampled_from(["name", "value"]), _values), max_size=2)
_fields = st.sampled_from(["progressPercentage", "estimatedRemainingSeconds", "metrics", "lastUpdatedTime"])


@settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(_fields, _values | _metrics))
def test_any_body_is_refused_or_comes_out_in_a_form_that_parses_to_itself(fields):
    try:
        parsed = parse_report(json.dumps(report(**fields)).encode())
    except RefusalError:
        return
    assert parse_report(json.dumps({"trainerStatus": parsed}).encode()) == parsed
