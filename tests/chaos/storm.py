"""One seeded run: jobs play their scripts while faults strike, and then the invariants are checked.

A tier supplies a world: `client`, `namespace`, `now`, `pace` (seconds between a job's steps), `patience` (seconds that
recovery may take), `request_faults`, one method for each of MISHAPS, and `remembered`.
"""

import asyncio
import random
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import anyio

from shunter.informers.errors import NotFoundError
from shunter.informers.resources import CONFIG_MAPS
from tests.chaos.actors import Kubelet, User, resource_of
from tests.chaos.observer import Observer
from tests.chaos.scripts import Script, bystanders
from tests.support.fake import faults
from tests.support.invariants import Invariant

MISHAPS = ("kill_operator", "pause_leader", "restart_api_server", "compact_etcd", "cut_watches", "stall_watches")
REQUEST_FAULTS = {
    "429": faults.THROTTLED,
    "500": faults.SERVER_ERROR,
    "landed_504": faults.LANDED_BUT_TIMED_OUT,
    "lost_request": faults.LOST_REQUEST,
    "lost_reply": faults.LOST_REPLY,
    "slow": faults.Fault(delay=0.5),
}


class RequestFaults:
    """Spoils a share of the operator's requests."""

    def __init__(self, seed):
        self._chance = random.Random(f"requests {seed}")
        self.rate = 0
        self.struck = Counter()

    def draw(self):
        if self._chance.random() >= self.rate:
            return None
        name = self._chance.choice(list(REQUEST_FAULTS))
        self.struck[name] += 1
        return REQUEST_FAULTS[name]


@dataclass
class Result:
    violations: list
    struck: Counter
    outcomes: Counter
    pods: int
    story: list
    """Of the first job that a violation names."""

    def __str__(self):
        outcomes, struck = (
            ", ".join(f"{count} {what}" for what, count in counter.most_common())
            for counter in (self.outcomes, self.struck)
        )
        return f"jobs: {outcomes}; {self.pods} pods; faults: {struck}"

    def assert_clean(self, how_to_repeat):
        __tracebackhide__ = True
        lines = [f"repeat with {how_to_repeat}", *map(str, self.violations[:10]), *self.story]
        assert not self.violations, "\n".join(lines)


def draw_scripts(seed, count):
    return [Script.draw(f"job-{number}", random.Random(f"script {seed} {number}")) for number in range(count)]


async def run_storm(world, seed, scripts, *, seconds, fault_rate, mishaps=MISHAPS):
    """Jobs arrive during the first two thirds of `seconds`. Mishaps go on to its end, and until each has struck.

    Requests are spoiled until the last job has ended.
    """
    client, observer = world.client, Observer(world.client, world.namespace)
    chance = random.Random(f"storm {seed}")
    async with anyio.create_task_group() as background:
        kubelet = Kubelet(client, observer, world.now, background, random.Random(f"kubelet {seed}"), world.pace)
        await observer.start(background)
        stranger = await client.create(CONFIG_MAPS, world.namespace, {"metadata": {"name": "stranger"}})
        for body in bystanders(scripts, world.namespace, stranger):
            await client.create(resource_of(body), world.namespace, body)

        users = [
            User(script, world.namespace, client, observer, kubelet, random.Random(f"{script} {seed}"), world.pace)
            for script in scripts
        ]
        async with anyio.create_task_group() as playing:
            for user in users:
                playing.start_soon(_play, user, chance.uniform(0, seconds * 2 / 3))
            world.request_faults.rate = fault_rate
            struck = await strike(world, chance, seconds, mishaps)
            playing.cancel_scope.deadline = anyio.current_time() + world.patience
        world.request_faults.rate = 0

        left = await what_stays(world, lambda: _leftovers(observer))
        await _delete_jobs(world, users)
        left += await what_stays(world, lambda: _leftovers(observer))
        remembered = await what_stays(world, lambda: world.remembered(_played(observer, users)))
        background.cancel_scope.cancel()

    invariants = observer.replay()
    for user in users:
        invariants.check_end(user.uid, user.outcome or "to get through its script", user.spent)
    invariants.require(not left, Invariant.NO_LEAK, ", ".join(left))
    invariants.require(not remembered, Invariant.NO_MEMORY_LEAK, ", ".join(remembered))
    pods = sum(type_ == "ADDED" and resource.kind == "Pod" for type_, resource, _ in observer.events)
    outcomes = Counter(user.outcome for user in users)
    named = re.search(r"job-\d+", str(invariants.violations))
    story = [*(str(each) for each in scripts if each.name == named[0]), *observer.story(named[0])] if named else []
    return Result(invariants.violations, struck + world.request_faults.struck, outcomes, pods, story)


def _played(observer, users):
    names = {user.script.name for user in users}
    return {uid for uid, job in observer.jobs.items() if job["metadata"]["name"] in names}


async def _leftovers(observer):
    return observer.replay().leftovers()


async def _play(user, delay):
    await asyncio.sleep(delay)
    await user.play()


async def strike(world, chance, seconds, mishaps):
    struck, end = Counter(), anyio.current_time() + seconds
    deck = []
    while mishaps and (anyio.current_time() < end or len(struck) < len(set(mishaps))):
        deck = deck or chance.sample(mishaps, len(mishaps))
        await asyncio.sleep(chance.uniform(0, 4) * world.pace)
        mishap = deck.pop()
        await getattr(world, mishap)(chance)
        struck[mishap] += 1
    await anyio.sleep_until(end)
    return struck


async def what_stays(world, look):
    give_up_at, pause = anyio.current_time() + world.patience, world.pace
    while (found := await look()) and anyio.current_time() < give_up_at:
        await asyncio.sleep(pause)
        pause *= 1.5
    return found


async def _delete_jobs(world, users):
    for user in users:
        job = user.script.manifests(world.namespace)[-1]
        with suppress(NotFoundError):
            await world.client.delete(resource_of(job), world.namespace, user.script.name, uid=user.uid)
