"""How often, and how many at once, tokens are reviewed. test_access.py checks the verdicts on a real API server."""

import asyncio
import json
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager

import anyio
from structlog.testing import capture_logs

from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress import auth
from shunter.controller.progress.auth import PodIdentity, TokenReviewer
from shunter.controller.progress.protocol import RefusalError, ReportTarget
from shunter.informers.transport import TransportError
from tests.support.virtual_time import now, on_virtual_time

POD = PodIdentity("pod", "uid")


class SlowReviews:
    """Stands in for the API client. Each review takes a second."""

    def __init__(self):
        self.count = 0
        self.reachable = True
        self.authenticated = True

    async def create(self, resource, namespace, body):
        self.count += 1
        await anyio.sleep(1)
        if not self.reachable:
            raise TransportError("no answer")
        extra = {f"authentication.kubernetes.io/pod-{key}": [value] for key, value in POD._asdict().items()}
        user = {"username": "system:serviceaccount:default:default", "extra": extra}
        return {"status": {"authenticated": self.authenticated, "audiences": body["spec"]["audiences"], "user": user}}


@asynccontextmanager
async def reviewing():
    """Gives the API, and a function that returns the pod or the refusal's code."""
    api = SlowReviews()
    async with anyio.create_task_group() as tasks:
        reviewer = TokenReviewer(api, tasks, now)

        async def identify(job="mnist", pod=0):
            target = ReportTarget(KINDS["PyTorchJob"].resource, "default", job)
            claims = json.dumps({"aud": [target.audience], "exp": 2**40}).encode()
            try:
                return await reviewer.identify(target, f"head.{urlsafe_b64encode(claims).decode().rstrip('=')}.{pod}")
            except RefusalError as refusal:
                return refusal.code

        yield api, identify


async def report_for(seconds, identify):
    answers = []
    for _ in range(seconds // 5):
        answers.append(await identify())
        await anyio.sleep(5)
    return answers


@on_virtual_time
async def test_only_the_first_report_of_an_hour_waits_for_a_review():
    async with reviewing() as (api, identify):
        assert await report_for(3600, identify) == [POD] * 720
        assert anyio.current_time() == 3600 + 1
        assert 12 <= api.count <= 25


@on_virtual_time
async def test_reports_with_one_token_share_one_review():
    async with reviewing() as (api, identify):
        assert await asyncio.gather(*(identify() for _ in range(100))) == [POD] * 100
        assert api.count == 1


@on_virtual_time
async def test_a_revoked_token_stops_working_at_its_next_review():
    async with reviewing() as (api, identify):
        await identify()
        api.authenticated = False

        assert (await report_for(310, identify))[-1] == 403


@on_virtual_time
async def test_a_known_token_works_through_an_outage_of_up_to_ten_minutes():
    async with reviewing() as (api, identify):
        await identify()
        api.reachable = False

        assert await report_for(610, identify) == [POD] * 120 + [500] * 2


@on_virtual_time
async def test_one_jobs_many_tokens_leave_room_for_another_jobs():
    async with reviewing() as (_, identify):
        *crowd, other = await asyncio.gather(*(identify(pod=pod) for pod in range(300)), identify("other"))

        assert (crowd, other) == ([POD] * 32 + [429] * 268, POD)
        assert await identify(pod=299) == POD


@on_virtual_time
async def test_reviews_beyond_the_limit_are_refused_but_known_tokens_still_work():
    async with reviewing() as (_, identify):
        await identify()
        *crowd, known = await asyncio.gather(*(identify(f"job-{job}") for job in range(300)), identify())

        assert (crowd, known) == ([POD] * 256 + [429] * 44, POD)


@on_virtual_time
async def test_the_oldest_token_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(auth, "MAX_REMEMBERED", 2)
    async with reviewing() as (api, identify):
        for pod in (1, 2, 3, 2, 3):
            await identify(pod=pod)
        assert api.count == 3

        await identify(pod=1)
        assert api.count == 4


@on_virtual_time
async def test_failing_reviews_are_logged_once_in_a_while():
    async with reviewing() as (api, identify):
        api.reachable = False
        with capture_logs() as records:
            assert await report_for(25, identify) == [500] * 5

        assert records == [{"event": "token_review_failed", "error": "no answer", "log_level": "warning"}]
