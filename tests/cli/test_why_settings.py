"""What `why` says of settings, and of what agents have found."""

from datetime import timedelta

import pytest

from shunter.cli.jobs.explaining import as_data
from shunter.cli.jobs.target import Target
from shunter.controller.api.options import Options
from shunter.controller.api.values import format_time
from shunter.controller.view.explanation import explain
from tests.cli.test_why import view_in, why
from tests.settings.described import job_of
from tests.settings.test_layers import cluster_with
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.virtual_time import on_virtual_time

LONG_AGO = "2020-01-01T00:00:00Z"


def section(text, title):
    return text.partition(f"\n{title}\n")[2].partition("\n\n")[0].splitlines()


@on_virtual_time
@pytest.mark.parametrize("suspend", [True, False])
async def test_why_shows_each_setting_in_force_and_where_it_came_from(suspend):
    fake = cluster_with({"profile": "resilient", "startup-timeout": "soon"})
    async with running_controller(fake, Options(job_defaults={"checkpoint-signal": "USR1"})) as controller:
        fake.create(job_of(settings={"node-timeout": "none"}, backoff_limit=2, suspend=suspend))
        await controller.settle()

    assert section(await why(fake), "Settings") == [
        "  profile: resilient       (namespace default)",
        "  restart-scope: in-place  (profile resilient of namespace default)",
        "  max-disruptions: 100     (default)",
        "  restart-grace: 5s        (default)",
        "  silence-timeout: 30m     (profile resilient of namespace default)",
        "  checkpoint-signal: USR1  (the operator)",
        "  checkpoint-notice: 1m    (default)",
        "  node-timeout: none       (the job)",
        "  - max-restarts: 10, from profile resilient of namespace default, is not applied: "
        "it gives way to the job's own spec.runPolicy.backoffLimit",
        "  - shunter.dev/startup-timeout of namespace default is ignored: "
        "'soon' is not a duration; write it like 90s, 10m or 1h30m",
    ]
    scope = as_data(explain(await view_in(fake)), Target())["settings"]["restart-scope"]
    assert scope == {"value": "in-place", "source": "namespace default", "profile": "resilient"}


@on_virtual_time
async def test_why_shows_a_fallback_that_only_the_operator_can_know_of():
    fake = cluster_with({"restart-scope": "in-place"})
    async with running_controller(fake, Options(status_server=False)) as controller:
        fake.create(job_of())
        await controller.settle()

    scope, _, fallback, caveat = section(await why(fake), "Settings")

    assert scope.split() == ["restart-scope:", "job", "(namespace", "default)"]
    assert fallback.endswith("it needs the operator's status server, which is off; scope job applies")
    assert "other jobs can take their places" in caveat
    assert [each["type"] for each in fake.list("events") if each["reason"] == "SettingNotApplied"] == ["Warning"]


def with_ledger(**fields):
    fake = FakeCluster()
    ledger = {"version": 1, "phase": "Running", **fields}
    fake.create(job_of(settings={"checkpoint-signal": "USR1"}) | {"status": {"shunter": ledger}})
    return fake


def incident(first, **fields):
    return {"first": first, "summary": "It happened", "response": "Restarted", "endedAt": LONG_AGO, **fields}


@on_virtual_time
async def test_a_job_without_settings_gets_no_such_section():
    assert "Settings" not in await why(with_ledger())


@on_virtual_time
async def test_why_shows_a_hangs_stacks_and_what_came_of_each_checkpoint():
    stacks = [
        {"ranks": "2", "note": "was stopped", "frames": ["data.py:7 in load: lock.acquire()", "train.py:41 in main"]},
        {"ranks": "0-1,3", "frames": ["train.py:44 in main: all_reduce(x)"]},
        {"ranks": "mnist-ps-0"},
    ]
    saved, hung = incident({"cause": "Disruption"}, checkpoint="All saved"), incident({"cause": "Hang"}, stacks=stacks)

    shown = await why(with_ledger(incidents=[saved, hung]))

    assert section(shown, "Stacks, innermost call first") == [
        "  Rank 2: was stopped",
        "  | data.py:7 in load: lock.acquire()",
        "  | train.py:41 in main",
        "  Ranks 0-1,3",
        "  | train.py:44 in main: all_reduce(x)",
        "  mnist-ps-0",
    ]
    assert section(shown, "Earlier")[0].endswith("It happened. All saved. Restarted.")
    assert section(await why(with_ledger(incidents=[saved])), "Latest failure")[1] == "  All saved."


@on_virtual_time
@pytest.mark.parametrize(
    ("stop", "says"),
    [
        ({"reason": "Hang"}, "Because. The ranks' stacks are being taken"),
        ({"reason": "Disruption"}, "Because. All ranks were sent SIGUSR1, and have 20m left to save."),
        ({"reason": "Deadline", "uncaught": True}, "Because. No process has a handler for SIGUSR1"),
    ],
)
async def test_why_tells_of_a_stop_that_is_under_way(stop, says):
    until = format_time(FakeCluster().now() + timedelta(seconds=1230))

    assert says in await why(with_ledger(pendingStop=stop | {"since": LONG_AGO, "until": until, "message": "Because"}))


def restarting_after(cause, reason):
    return {"phase": "Restarting", "incidents": [incident({"cause": cause, "reason": reason})]}


@on_virtual_time
@pytest.mark.parametrize(
    ("ledger", "suggests"),
    [
        ({"nonFiniteLoss": "loss is nan"}, "earlier checkpoint"),
        ({"waiting": {"reason": "Barrier", "message": ""}}, "still starting or stopping"),
        ({"waiting": {"reason": "AgentUnreachable", "message": ""}}, "NetworkPolicy"),
        ({"waiting": {"reason": "AgentNotStarted", "message": ""}}, "python3 on the image's PATH"),
        (restarting_after("Crash", "AgentNotStarted"), "python3 on the image's PATH"),
        (restarting_after("Disruption", "AgentLost"), "Its agent fell silent"),
        (restarting_after("Disruption", "NodeLost"), "may still write"),
        (restarting_after("Hang", ""), "Look for a rank that stopped"),
    ],
)
async def test_why_has_advice_for_what_agents_bring(ledger, suggests):
    assert suggests in "".join(section(await why(with_ledger(**ledger)), "Try"))


@on_virtual_time
async def test_text_from_a_pod_or_an_annotation_is_never_obeyed():
    text = "[red]{a}\x1b[2J\x07\r\u202eb"
    stack = {"ranks": text, "note": text, "frames": [text]}
    fake = with_ledger(
        incidents=[incident({"cause": "Hang"}, stacks=[stack], checkpoint=text)],
        nonFiniteLoss=text,
        inheritedSettings=[{"source": text, "settings": {"progress-pattern": f"(?P<step>.){text}]", text: ""}}],
    )

    shown = await why(fake, force_terminal=True, color_system=None, width=500)

    assert shown.count("[red]{a}") == 9
    assert shown.replace("\n", "").isprintable()
