import asyncio
import json
import weakref
from unittest.mock import Mock

import anyio
import pytest

from shunter.informers import errors
from shunter.informers.client import ApiClient
from shunter.informers.resources import PODS
from shunter.informers.transport import Request, Response, TransportError
from tests.support.fake.cluster import FakeCluster
from tests.support.virtual_time import on_virtual_time

OK = Response(200, b"{}")
THROTTLED = Response(429, b"Too many requests, please try again later.\n", retry_after=2)


class Script:
    """A transport that gives these replies in turn, and the last one from then on."""

    def __init__(self, *replies, seconds=0):
        self.replies, self.seconds = list(replies), seconds
        self.requests, self.times = [], []

    async def send(self, request):
        self.requests.append(request)
        self.times.append(anyio.current_time())
        await asyncio.sleep(self.seconds)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply


@pytest.mark.parametrize(
    ("status", "reason", "error_type"),
    [
        (403, "Forbidden", errors.ForbiddenError),
        (404, "NotFound", errors.NotFoundError),
        (409, "AlreadyExists", errors.AlreadyExistsError),
        (409, "Conflict", errors.ConflictError),
        (410, "Expired", errors.GoneError),
        (422, "Invalid", errors.InvalidError),
        (500, "InternalError", errors.ApiError),
    ],
)
@on_virtual_time
async def test_a_refusal_raises_its_own_error_and_is_not_repeated(status, reason, error_type):
    script = Script(Response(status, json.dumps({"reason": reason, "message": "why", "details": {"a": 1}}).encode()))
    with pytest.raises(errors.ApiError) as caught:
        await ApiClient(script).create(PODS, "default", {})
    error = caught.value
    assert (type(error), error.status, error.reason, error.message) == (error_type, status, reason, "why")
    assert error.details == {"a": 1}
    assert len(script.requests) == 1


@pytest.mark.parametrize("body", [b"<html>\n" + b"x" * 9000, b"\xff\xfe", b"[]", b'{"message": "\xff"}', b""])
def test_an_error_that_is_not_a_status_becomes_one_short_line(body):
    error = errors.error_from_reply(502, body)
    assert error.reason == "BadGateway"
    assert len(str(error)) < 600
    assert "\n" not in str(error)


@on_virtual_time
async def test_a_success_that_is_not_json_counts_as_no_answer():
    with pytest.raises(TransportError, match="not a JSON object"):
        await ApiClient(Script(Response(200, b"<html>"))).get(PODS, "default", "a")


@on_virtual_time
async def test_retry_after_is_obeyed_and_reported():
    script, observer = Script(THROTTLED, Response(503, b"", retry_after=1), OK), Mock()
    await ApiClient(script, observer=observer).create(PODS, "default", {})
    assert script.times == [0, 2, 3]
    assert [call.args[:2] for call in observer.responded.mock_calls] == [("POST", 429), ("POST", 503), ("POST", 200)]
    assert [call.args for call in observer.throttled.mock_calls] == [("server", 2), ("server", 1)]


@pytest.mark.parametrize(("retry_after", "attempts"), [(1, 11), (25, 3), (3600, 1)])
@on_virtual_time
async def test_retries_end_after_ten_or_a_minute(retry_after, attempts):
    script = Script(Response(429, b"slow down", retry_after))
    with pytest.raises(errors.ApiError, match="slow down"):
        await ApiClient(script).create(PODS, "default", {})
    assert len(script.requests) == attempts


@on_virtual_time
async def test_a_broken_connection_repeats_a_read_but_never_a_write():
    assert await ApiClient(Script(TransportError(), OK)).get(PODS, "default", "a") == {}

    observer = Mock()
    with pytest.raises(TransportError):
        await ApiClient(Script(TransportError(), OK), observer=observer).create(PODS, "default", {})
    observer.responded.assert_called_once_with("POST", 0, 0)


@pytest.mark.parametrize(
    ("limits", "times"), [({"qps": 2, "burst": 3}, [0, 0, 0, 0.5, 1, 1.5]), ({"max_in_flight": 2}, [0, 0, 1, 1, 2, 2])]
)
@on_virtual_time
async def test_requests_past_a_limit_go_out_in_the_order_they_came(limits, times):
    script = Script(OK, seconds=1)
    client = ApiClient(script, **limits)
    await asyncio.gather(*(client.get(PODS, "default", name) for name in "abcdef"))
    assert [request.path[-1] for request in script.requests] == list("abcdef")
    assert script.times == times


@on_virtual_time
async def test_cancelled_requests_leave_no_debt_to_the_rate_limit():
    script = Script(OK)
    client = ApiClient(script, qps=1)
    with anyio.move_on_after(0.5):
        await asyncio.gather(*(client.get(PODS, "default", "a") for _ in range(50)))
    await client.get(PODS, "default", "a")
    assert script.times == [0, 1]


@pytest.mark.parametrize(("limits", "first_reply"), [({"qps": 0.5}, OK), ({}, THROTTLED)])
@on_virtual_time
async def test_the_write_guard_has_the_last_word_after_any_wait(limits, first_reply):
    def guard():
        if anyio.current_time() > 1:
            raise PermissionError

    script = Script(first_reply, OK)
    client = ApiClient(script, write_guard=guard, **limits)

    async def write_twice():
        for _ in range(2):
            await client.create(PODS, "default", {})

    with pytest.raises(PermissionError):
        await write_twice()
    await client.get(PODS, "default", "a")
    assert [request.method for request in script.requests] == ["POST", "GET"]


@pytest.mark.parametrize("name", ["", ".", ".."])
@on_virtual_time
async def test_a_missing_name_never_addresses_the_collection(name):
    script = Script(OK)
    with pytest.raises(ValueError, match="not the name of a Pod"):
        await ApiClient(script).delete(PODS, "default", name, uid=None)
    assert script.requests == []


@on_virtual_time
async def test_an_expired_continue_token_starts_the_list_again_in_pages():
    script = Script(
        Response(200, b'{"metadata": {"continue": "next"}, "items": [{"n": "stale"}]}'),
        Response(410, b'{"reason": "Expired"}'),
        Response(200, b'{"metadata": {}, "items": [{"n": 1}, {"n": 2}]}'),
    )
    assert await ApiClient(script).list(PODS, label_selector="a=b") == [{"n": 1}, {"n": 2}]
    assert [request.query for request in script.requests] == [
        {"labelSelector": "a=b", "limit": "500"},
        {"labelSelector": "a=b", "limit": "500", "continue": "next"},
        {"labelSelector": "a=b", "limit": "500"},
    ]


@on_virtual_time
async def test_a_refused_stream_raises_instead_of_giving_its_body():
    with pytest.raises(errors.NotFoundError):
        async with ApiClient(FakeCluster().transport()).stream(Request("GET", PODS.path("default", "a", "log"))):
            pytest.fail("the stream opened")


@on_virtual_time
async def test_a_refusal_is_freed_without_the_garbage_collector():
    try:
        await ApiClient(Script(Response(403, b""))).create(PODS, "default", {})
    except errors.ForbiddenError as error:
        refusal = weakref.ref(error)

    assert refusal() is None
