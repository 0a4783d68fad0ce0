"""What `why` and `list` make of the statuses that the real operator writes, on a fake cluster."""

import io
import re
from pathlib import Path

import pytest
from rich.console import Console

from shunter.cli.jobs.explaining import print_explanation
from shunter.cli.jobs.finding import ask_each_kind, find_job
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.table import Table
from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import CommandError
from shunter.controller.api.symptoms import CrashSymptom, WaitSymptom
from shunter.controller.api.values import format_time
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view import advice
from shunter.controller.view.explanation import explain
from shunter.controller.view.job import JobView, brief_duration
from shunter.controller.view.reader import ViewReader
from shunter.informers.client import ApiClient
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job, train_job
from tests.support.virtual_time import on_virtual_time

WORKER = "mnist-worker-1"


def session_of(fake):
    return Session(ApiClient(fake.transport("user")), "default", Target())


async def view_in(fake):
    session = session_of(fake)
    (view,) = await ViewReader(session.client, "default").views([await find_job(session, "mnist")])
    return JobView.of(view.found, view.job, view.pods, fake.now())


async def why(fake, **screen):
    output = io.StringIO()
    print_explanation(explain(await view_in(fake)), Target(), Console(file=output, soft_wrap=True, **screen))
    return output.getvalue()


def exits(code, **how):
    return lambda fake: fake.finish_pod(WORKER, code, **how)


def waits(reason, message=""):
    return lambda fake: fake.leave_waiting(WORKER, reason, message)


def unschedulable(message):
    return lambda fake: fake.leave_unschedulable(WORKER, f"0/4 nodes are available: 4 {message}.")


def evicted(fake):
    fake.start_pods()
    fake.evict_pod(WORKER)


def starts_slowly(fake):
    for pod in fake.pods():
        fake.leave_waiting(pod, "ContainerCreating")


def nothing(fake):
    pass


NEVER, RETRY = {"restart_policy": "Never"}, {"restart_policy": "OnFailure"}
GANG = RETRY | {"settings": {"restart-scope": "job"}}
CASES = {
    "starting": (
        {},
        starts_slowly,
        "(ContainerCreating)",
        "kubectl describe pods -l training.kubeflow.org/operator-name=",
    ),
    "no scheduler": ({}, nothing, "3 of 3 pods not considered by any scheduler", "schedulerName"),
    "broken GPU": (NEVER, exits(1, log="RuntimeError: CUDA error: uncorrectable ECC error"), "ECC", "which node"),
    "no room": ({}, unschedulable("Insufficient nvidia.com/gpu"), "(Unschedulable)", "Ask for less per pod"),
    "taint": ({}, unschedulable("node(s) had untolerated taint {gpu: }"), "1 of 3 pods", "Add a toleration"),
    "image": ({}, waits("ErrImagePull", "not found"), "(ImagePullBackOff)", "imagePullSecrets"),
    "secret": ({}, waits("CreateContainerConfigError", 'secret "hf" not found'), '"hf"', "Create the Secret"),
    "unheard of": ({}, waits("Novel", "{program}"), "{program}", "events say more"),
    "crash loop": (RETRY, exits(1, log="boom", crash_loop=True), "  | boom", "--replica worker-1 --previous"),
    "crash": (
        NEVER,
        exits(1, log="KeyError: 'x'"),
        "(rank 2, node node-0)",
        "logs pytorchjob/mnist --replica worker-1",
    ),
    "never": (NEVER, exits(1), "Failed", "use restartPolicy OnFailure"),
    "leftovers": (NEVER, exits(1), "resources of 2 pods", "cleanPodPolicy: Running"),
    "exit code": ({"restart_policy": "ExitCode"}, exits(2), "Exit code 2", "from 128 up"),
    "memory": (NEVER, exits(137, reason="OOMKilled"), "(OOMKilled)", "no memory limit"),
    "gpu memory": (NEVER, exits(1, log="OutOfMemoryError: CUDA out of memory"), "First failure", "smaller batches"),
    "victim": (NEVER, exits(1, log="RuntimeError: Connection reset by peer"), "its connection", "only lost a peer"),
    "evicted": (GANG, evicted, "Restarted the job", "The cluster took the pod"),
    "deleted": (GANG, lambda fake: fake.delete("pods", WORKER), "was deleted", "Something deleted the pod"),
    "no restarts": (GANG | {"backoff_limit": 0}, exits(1), "Failed", "backoffLimit"),
    "no retries": (RETRY | {"backoff_limit": 1}, exits(1, crash_loop=True), "Failed", "backoffLimit"),
    "deadline": ({"active_deadline_seconds": 5}, nothing, "deadline of 5s", "Raise activeDeadlineSeconds"),
    "slow start": ({"settings": {"startup-timeout": "5s"}}, nothing, "within 5s", "startup-timeout"),
    "invalid": ({"settings": {"restart-scop": "job"}}, nothing, "did you mean restart-scope", "shunter lint"),
    "suspended": ({"suspend": True}, nothing, "Suspended", "shunter resume pytorchjob/mnist"),
}


@on_virtual_time
@pytest.mark.parametrize(("fields", "happens", "says", "suggests"), CASES.values(), ids=CASES)
async def test_why_names_the_cause_and_what_to_try(fields, happens, says, suggests):
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job(**fields))
        await controller.settle()
        happens(fake)
        await controller.advance(30)
        explanation, _, suggestions = (await why(fake)).partition("\nTry\n")
    assert says in explanation
    assert suggests in suggestions


@on_virtual_time
async def test_why_explains_a_quota_and_a_missing_runtime():
    for job, suggests in ((pytorch_job(), "kubectl describe resourcequota"), (train_job(), "Create the runtime")):
        fake = FakeCluster()
        async with running_controller(fake) as controller:
            with fake.refuse_creates():
                fake.create(job)
                await controller.advance(5)
                assert suggests in await why(fake)


LOST_PEER = "RuntimeError: Connection closed by peer"
CUT_SHORT = "a long report by the launcher\n" * 100


@on_virtual_time
@pytest.mark.parametrize("limit", [None, 2], ids=["running", "out of retries"])
@pytest.mark.parametrize("master_log", [LOST_PEER, LOST_PEER + "\n" + CUT_SHORT], ids=["plain", "cut short"])
@pytest.mark.parametrize("order", [1, -1], ids=["the Master exits last", "first"])
async def test_among_containers_that_restarted_in_place_why_names_the_one_that_fell_by_itself(limit, master_log, order):
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job(backoff_limit=limit and limit + 1))
        await controller.settle()
        fake.finish_pod("mnist-worker-0", 1, log="OSError: long ago")
        await controller.advance(3600)
        for pod, code, log in [(WORKER, 137, ""), ("mnist-master-0", 1, master_log)][::order]:
            fake.finish_pod(pod, code, log=log)
            await controller.advance(3)
        assert fake.outcome("mnist") == (limit and "Failed")
        assert explain(await view_in(fake)).failure_summary.startswith(f"Pod {WORKER} (rank 2,")


@on_virtual_time
async def test_a_container_that_restarts_because_its_peer_was_evicted_is_not_blamed():
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job())
        await controller.settle()
        evicted(fake)
        await controller.advance(5)
        fake.finish_pod("mnist-master-0", 1, log=LOST_PEER)
        assert explain(await view_in(fake)).failure.pod == WORKER


def test_every_waiting_reason_and_symptom_has_advice():
    source = "".join(path.read_text() for path in Path(__file__).parents[2].glob("controller/**/*.py"))
    reasons = set(re.findall(r'(?:Waiting\(\s*reason=|PodWait\(\s*)"(\w+)"', source))
    assert {"Unschedulable", "RuntimeNotFound"} <= reasons <= set(advice.WAITING)
    assert set(advice.WAIT_SYMPTOMS) == set(WaitSymptom)
    assert set(advice.CRASH_SYMPTOMS) == set(CrashSymptom)


@on_virtual_time
@pytest.mark.parametrize(
    ("job", "says"),
    [
        (pytorch_job(), "New\n  No operator has touched it in 0s"),
        (pytorch_job(managed_by="kueue.x-k8s.io/multikueue"), "hands it to another controller"),
        (pytorch_job() | {"status": {"startTime": "2020-01-01T00:00:00Z"}}, "written by another operator"),
        (pytorch_job() | {"status": {"shunter": {"version": 99}}}, "Unknown\n  status.shunter cannot be read"),
        (pytorch_job() | {"spec": {"pytorchReplicaSpecs": 3}}, "It is invalid: spec.pytorchReplicaSpecs"),
    ],
)
async def test_a_job_that_our_operator_has_not_handled_is_explained(job, says, monkeypatch):
    monkeypatch.setattr("shunter.controller.view.explanation.OPERATOR_PATIENCE_SECONDS", 0)
    fake = FakeCluster()
    fake.create(job)
    assert says in await why(fake)
    assert len(Table().lines([await view_in(fake)])) == 2


@on_virtual_time
async def test_text_in_a_status_is_never_obeyed():
    text = "[red]a[/b] :smile: \x1b[2J\x1b]0;title\x07\x9b\r\u202eb"
    incident = {"first": {"cause": "Crash", "log": text}, "summary": text, "response": text}
    ledger = {
        "version": 1,
        "phase": "Waiting",
        "waiting": {"reason": text, "message": text},
        "incidents": [incident | {"endedAt": "2020-01-01T00:00:00Z"}] * 2,
    }
    fake = FakeCluster()
    fake.create(pytorch_job() | {"status": {"shunter": ledger}})
    (row,) = Table(wide=True).lines([await view_in(fake)], header=False)
    shown = row.plain + await why(fake, force_terminal=True, color_system=None, width=500)
    assert shown.count("[red]a[/b] :smile: b") == 9
    assert shown.replace("\n", "").isprintable()


@on_virtual_time
async def test_time_left_counts_down_from_the_last_report():
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job())
        await controller.settle()
        fake.start_pods()
        await controller.settle()
        report = {"progressPercentage": 42, "estimatedRemainingSeconds": 7500}
        fake.patch(
            "jobs", "mnist", {"status": {"trainerStatus": report | {"lastUpdatedTime": format_time(fake.now())}}}
        )
        await controller.advance(600)
        (row,) = Table(bars=True).lines([await view_in(fake)], header=False)
    assert row.plain == "mnist  PyTorchJob  Running  3/3  0  0  ━━━━────── 42%  1h55m  10m  -"


@on_virtual_time
async def test_kinds_that_are_not_installed_are_passed_over():
    fake = FakeCluster(without=["tfjobs", "trainjobs"])
    fake.create(pytorch_job())
    session = session_of(fake)
    listed = await ask_each_kind(
        list(KINDS.values()), "default", lambda kind: session.client.list(kind.resource, "default")
    )
    assert (len(listed.answers), listed.forbidden) == (5, [])
    assert (await find_job(session, "mnist")).reference == "pytorchjob/mnist"
    with pytest.raises(CommandError, match="this cluster has no definitions of tfjobs"):
        await find_job(session, "tfjob/mnist")


def test_durations_are_brief():
    assert list(map(brief_duration, (0, 59, 60, 200, 754, 3900, 90000, 10**6))) == [
        *("0s", "59s", "1m", "3m20s", "12m", "1h5m", "1d1h", "11d")
    ]


def reword(fake):
    """Replace every sentence that the operator wrote about the job's end."""
    status = fake.status("mnist")
    status["conditions"][-1]["message"] = "It is over"
    for incident in status["shunter"].get("incidents", ()):
        incident |= {"summary": "Something happened", "response": "We acted"}
    fake.patch("jobs", "mnist", {"status": status})


def store_as_the_first_release_did(fake):
    fake.patch("jobs", "mnist", {"status": {"shunter": {"failureReasons": None, "failedByIncident": None}}})


FAILURES = ("crash", "exit code", "memory", "no restarts", "no retries", "deadline", "slow start", "invalid")


@on_virtual_time
@pytest.mark.parametrize("change", [reword, store_as_the_first_release_did])
@pytest.mark.parametrize("case", FAILURES)
async def test_the_view_of_a_failed_job_goes_by_facts_and_an_older_status_gives_the_same(case, change):
    async def facts():
        explanation = explain(view := await view_in(fake))
        return view.phase, view.reason, explanation.failure, explanation.suggestions

    fields, happens, *_ = CASES[case]
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job(**fields))
        await controller.settle()
        happens(fake)
        await controller.advance(30)
    before, status = await facts(), fake.status("mnist")
    change(fake)
    assert (before[0], fake.status("mnist") == status) == ("Failed", False)
    assert await facts() == before
