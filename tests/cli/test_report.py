"""What `report`, `why` and `list` make of the usage that the real operator records, on a fake cluster."""

import asyncio
import io
import json
from copy import deepcopy
from datetime import timedelta

import pytest
from rich.console import Console

from shunter.cli.jobs import explaining
from shunter.cli.jobs.reporting import print_cluster_report, print_job_report
from shunter.cli.jobs.table import Table
from shunter.cli.jobs.target import Target
from shunter.controller.api.usage import Bucket, Totals
from shunter.controller.api.values import format_time, parse_time
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.cluster_report import ClusterReport
from shunter.controller.view.costs import FaultCost, duration, gpu_hours, gpu_time, percent
from shunter.controller.view.explanation import explain
from shunter.controller.view.job import FoundJob, JobView
from shunter.controller.view.job_report import JobReport
from tests.cli.test_why import view_in
from tests.cli.test_why_settings import section
from tests.engine.agents.runs import PATTERN, Run
from tests.engine.test_node_faults import ECC_ERROR
from tests.engine.test_usage import ALL_GPUS, start, submit
from tests.engine.usage import GPUS_PER_POD, with_gpus
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job
from tests.support.virtual_time import on_virtual_time, run_virtual

TERMINAL = {"force_terminal": True, "color_system": None, "width": 80}


def printed(print_it, *arguments, **screen):
    output = io.StringIO()
    print_it(*arguments, Console(file=output, soft_wrap=True, **screen))
    return output.getvalue()


def report(view, **screen):
    return printed(print_job_report, JobReport(view), **screen)


def rankings(views, *, top=15, **screen):
    return printed(print_cluster_report, ClusterReport.of(views), None, top, **screen)


def why(view):
    return printed(explaining.print_explanation, explain(view), Target())


def list_row(view):
    header, row = (line.plain.split() for line in Table().lines([view]))
    return dict(zip(header, row, strict=True))


def edited(view, edit=lambda ledger: None, *, name="mnist", namespace="default", later=0):
    """The view of a copy of the job. `edit` changes its `status.shunter`."""
    body = deepcopy(view.found.body)
    body["metadata"] |= {"name": name, "namespace": namespace}
    edit(body["status"]["shunter"])
    return JobView.of(FoundJob(view.found.kind, body), view.job, view.pods, view.now + timedelta(seconds=later))


def view_after(story):
    """Run `story(cluster, controller)` on a cluster of its own, and return the view of its job."""

    async def live():
        cluster = FakeCluster()
        async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]]) as controller:
            await story(cluster, controller)
            return await view_in(cluster)

    return run_virtual(live())


def view_after_faults(*faults, trained=700):
    """Each fault is a function of the cluster and of the pod on node-1."""

    async def story(cluster, controller):
        training = await start(cluster, controller, retries=10)
        for fault in faults:
            await controller.advance(trained)
            fault(cluster, training.pod(1))
            await controller.advance(30)
            await training.start_pods(controller)

    return view_after(story)


def bug(cluster, pod):
    cluster.finish_pod(pod, 137, log="KeyError: 'x'")


def broken_gpu(cluster, pod):
    cluster.finish_pod(pod, 134, log=ECC_ERROR)


@pytest.fixture(scope="module")
def night():
    """A job that takes a step a second and saves every tenth. It crashes, hangs, is drained, and trains on."""

    async def live():
        run = Run(FakeCluster(), "PyTorchJob")
        async with run.nodes.running():
            await run.start_operator()
            await run.start(edit=with_gpus, progress_pattern=PATTERN, silence_timeout="60s", checkpoint_signal="USR1")
            faults = {
                17: lambda: run.gang.rank(1).end(1),
                35: lambda: setattr(run.gang.rank(2), "deadlocked", True),
                45: lambda: run.cluster.evict_pod(run.pod(1)),
            }
            for attempt, (step, fault) in enumerate(faults.items(), 1):
                await run.until(lambda step=step: run.gang.step == step)
                fault()
                await run.trains(attempt, within=120)
            await asyncio.sleep(10)
            view = await view_in(run.cluster)
            await run.stop_operator()
        return view

    return run_virtual(live())


@pytest.fixture(scope="module")
def crashed_once():
    return view_after_faults(bug)


def test_the_report_of_a_night_fits_a_narrow_terminal(night):
    text = report(night, **TERMINAL)

    assert max(map(len, text.splitlines())) <= 80
    assert text.splitlines()[1].startswith(f"  Goodput {JobReport(night).goodput:.1%}. In 2m")
    breakdown = {line.split()[0]: line.split()[1:4:2] for line in section(text, "Breakdown")[1:]}
    assert list(breakdown) == ["starting", "restarting", "redone", "training", "stalled"]
    assert breakdown["redone"] == ["10s", "0.07"]
    header, *timeline = section(report(night), "Timeline")
    assert header.split()[-5:] == ["ENDED", "BY", "RECOVERY", "STEPS", "REDONE"]
    rows = [line.split() for line in timeline if line.split()[0].isdigit()]
    assert [(row[0], row[-3], row[-1]) for row in rows] == [
        *(("0", "Crash", "7"), ("1", "Hang", "5"), ("2", "Disruption", "0"), ("3", "-", "-"))
    ]
    assert [row[-2] for row in rows[:-1]] == [duration(each.seconds["restarting"]) for each in night.usage.attempts[1:]]
    assert [line.strip() for line in timeline if line.strip().startswith("On ")] == [
        *("On node-0, node-1, node-2.", "On the same nodes.", "On the same nodes.", "On node-0, node-2, node-3.")
    ]
    assert all(any(each.summary in line for line in timeline) for each in night.state.ledger.incidents)


def test_the_data_of_a_report_accounts_for_every_second(night):
    data = json.loads(json.dumps(JobReport(night).as_data()))

    age = (night.now - night.job.ref.created_at).total_seconds()
    assert sum(data["seconds"].values()) == pytest.approx(age, abs=0.1)
    assert sum(each["seconds"] for each in data["segments"]) == pytest.approx(age, abs=0.1)
    assert data["goodput"] == pytest.approx(data["gpuSeconds"]["training"] / data["usedGpuSeconds"], abs=0.001)
    assert (data["measure"], data["bucket"], data["heldGpus"], data["idleGpus"]) == ("goodput", "training", ALL_GPUS, 0)
    ended = data["attempts"][:-1]
    assert [(each["end"]["reason"], each["end"]["node"], each["cost"]["stepsRedone"]) for each in ended] == [
        ("Crash", "node-1", 7),
        ("Hang", "node-2", 5),
        ("Disruption", "node-1", 0),
    ]
    lost = data["gpuSeconds"]["starting"] + sum(each["cost"]["totalGpuSeconds"] for each in ended)
    assert data["lostGpuSeconds"] == pytest.approx(lost, abs=0.1)


def test_a_terminal_with_colour_gets_a_bar_with_a_mark_for_each_fault(night):
    coloured = report(night, **TERMINAL | {"color_system": "standard", "no_color": False})

    bar, marks = coloured.partition("Timeline")[2].splitlines()[1:3]
    assert (bar.count("█"), marks.count("^")) == (76, 3)
    assert bar.count("\x1b[31m█") == pytest.approx(
        76 * night.usage.seconds["stalled"] / JobReport(night).seconds, abs=2
    )
    assert "█" not in report(night)


def test_why_says_what_each_incident_cost(night):
    costs = [entry.cost for entry in JobReport(night).timeline[:-1]]

    assert [line.strip() for line in why(night).splitlines() if line.strip().startswith("Cost ")] == [
        f"{cost.describe()}." for cost in reversed(costs)
    ]
    data = explaining.as_data(explain(night), Target())
    assert [each["cost"] for each in data["incidents"]] == [cost.as_data() for cost in costs]
    assert data["cost"] == costs[-1].as_data()


def test_why_points_to_an_earlier_attempts_log_only_if_it_was_kept(night):
    def keep_only_the_log_of(attempt):
        def edit(ledger):
            for incident in ledger["incidents"]:
                incident["first"]["log"] = "boom" * (incident.get("attempt", 0) == attempt)

        return section(why(edited(night, edit)), "Earlier")

    assert "  Read an attempt's log: shunter logs pytorchjob/mnist --attempt 1" in keep_only_the_log_of(1)
    assert not any("--attempt" in line for line in keep_only_the_log_of(None))


def test_why_points_to_the_log_that_the_operator_kept_of_an_earlier_crash():
    assert "shunter logs pytorchjob/mnist --attempt 0\n" in why(view_after_faults(bug, bug, trained=5))


def test_a_cost_grows_until_the_job_trains_again():
    async def story(cluster, controller):
        training = await start(cluster, controller)
        training.crash(1)
        await controller.advance(10)

    view = view_after(story)
    cost, later = explain(view).cost, explain(edited(view, later=600)).cost
    assert (cost.growing, cost.recovery_seconds) == (True, None)
    assert later.seconds - cost.seconds == pytest.approx(600)
    assert " so far: " in why(view)


def test_why_gives_the_cost_of_a_restart_by_the_kubelet():
    async def story(cluster, controller):
        training = await start(cluster, controller, scope="pod", policy="OnFailure")
        training.crash(2, 1, crash_loop=True)
        await controller.advance(40)

    view = view_after(story)
    assert explain(view).cost.gpu_seconds == pytest.approx(40 * ALL_GPUS, rel=0.15)
    assert (list_row(view)["STATE"], list_row(view)["REASON"]) == ("CrashLoop", "CrashLoopBackOff")


def test_without_step_numbers_the_figure_is_called_uptime_and_the_report_says_why(crashed_once):
    text = report(crashed_once)

    assert text.splitlines()[1].startswith("  Uptime >99.9%.")
    assert "the job has reported no step number" in text
    assert "Goodput" not in text
    assert "uptime >99.9%" in rankings([crashed_once])
    assert JobReport(crashed_once).as_data()["measure"] == "uptime"


def test_a_job_from_an_earlier_release_says_from_when_it_was_counted():
    async def story(cluster, controller):
        await start(cluster, controller)
        await controller.advance(1000)
        await controller.stop()
        cluster.patch("jobs", "mnist", {"status": {"shunter": {"usage": None}}})
        async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]]) as successor:
            await successor.advance(100)

    view = view_after(story)
    data = JobReport(view).as_data()
    assert (data["partial"], data["countedFrom"][:15]) == (True, "2030-01-01T00:1")
    assert f"It is counted from {data['countedFrom']} only." in report(view)
    assert "miss the beginning of 1 job" in rankings([view])


def test_a_job_without_a_record_has_unknown_figures_and_not_zeros(crashed_once):
    view = edited(crashed_once, lambda ledger: ledger.pop("usage"))

    assert report(view).splitlines()[-1].startswith("  It has no record yet")
    assert "Cost" not in why(view)
    data = JobReport(view).as_data()
    assert [data[key] for key in ("goodput", "usedGpuSeconds", "seconds", "idleGpus")] == [None] * 4
    assert data.keys() == JobReport(crashed_once).as_data().keys()
    assert "leave out 1 job without a record" in rankings([view, crashed_once])


def test_a_job_that_has_only_queued_has_no_goodput():
    async def story(cluster, controller):
        cluster.create(pytorch_job(suspend=True))
        await controller.advance(300)

    view = view_after(story)
    assert "It has spent all of its 5m in the queue." in report(view)
    assert JobReport(view).goodput is None


@pytest.fixture(scope="module")
def partly_placed():
    async def story(cluster, controller):
        training = submit(cluster)
        await controller.settle()
        cluster.start_pod(training.pod(0))
        for rank in (1, 2):
            cluster.leave_unschedulable(training.pod(rank), "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
        await controller.advance(3600)

    return view_after(story)


def test_list_tells_the_gpus_held_from_those_asked_for(partly_placed):
    assert list_row(partly_placed)["GPUS"] == "8/24"
    assert (partly_placed.as_data()["heldGpus"], partly_placed.as_data()["gpus"]) == (GPUS_PER_POD, ALL_GPUS)


def test_idle_gpus_rank_before_past_losses(night, crashed_once, partly_placed):
    async def leaves_its_workers_running(cluster, controller):
        training = await start(cluster, controller)
        cluster.finish_pod(training.pod(0))
        await controller.advance(300)

    views = [
        edited(crashed_once, name="steady", namespace="speech"),
        edited(night, name="llama", namespace="speech"),
        edited(partly_placed, name="diffusion", namespace="vision"),
        edited(view_after(leaves_its_workers_running), name="done", namespace="vision"),
    ]

    data = ClusterReport.of(views).as_data()
    assert [(each["name"], each["idleGpus"], each["heldGpus"]) for each in data["namespaces"]] == [
        ("vision", 24, 24),
        ("speech", 0, 48),
    ]
    assert rankings(views).splitlines()[1] == "  GPUs held now: 72, of which 24 idle."
    assert [line.split()[1:6] for line in section(rankings(views), "Jobs, by GPUs held but not training")] == [
        ["JOB", "STATE", "BUCKET", "IDLE", "HELD"],
        ["pytorchjob/done", "Succeeded", "lingering", "16", "16"],
        ["pytorchjob/diffusion", "Running", "starting", "8", "8"],
        ["pytorchjob/llama", "Running", "training", "0", "24"],
        ["pytorchjob/steady", "Running", "training", "0", "24"],
    ]
    assert data["jobs"][1]["lostGpuSeconds"] == pytest.approx(3600 * GPUS_PER_POD, rel=0.01)
    assert section(rankings(views, top=1), "Jobs, by GPUs held but not training")[2:] == [
        "  ... and 3 more; --top shows more."
    ]


def node_ranking(**views):
    data = ClusterReport.of(edited(view, name=name) for name, view in views.items()).as_data()
    return [(node["name"], node["faults"], len(node["faultsByJob"]), node["crashes"]) for node in data["nodes"]]


def test_a_node_that_fails_in_two_jobs_ranks_before_one_that_fails_more_often_in_one():
    once = view_after_faults(broken_gpu)
    elsewhere = edited(once, lambda ledger: ledger.update(nodeFaults={"node-0": 5}, usage=None))

    assert node_ranking(a=once, b=once, c=elsewhere) == [("node-1", 2, 2, 2), ("node-0", 5, 1, 0)]
    shown = rankings([edited(once, name=name) for name in "abc"])
    assert section(shown, "Nodes, by the jobs in which they were at fault") == [
        "  NODE    AT FAULT     FIRST TO FAIL  JOBS",
        "  node-1  3 in 3 jobs  3 in 3 jobs    default/pytorchjob/a, default/pytorchjob/b and 1 more",
    ]


def test_a_drain_is_no_fault_of_the_node_and_neither_is_one_jobs_bug(crashed_once):
    drained = view_after_faults(FakeCluster.evict_pod)

    assert [each.end.reason for each in drained.usage.attempts[:-1]] == ["Disruption"]
    assert node_ranking(a=drained, b=drained, c=crashed_once) == []
    assert node_ranking(a=crashed_once, b=crashed_once) == [("node-1", 0, 0, 2)]


def test_a_crash_loop_is_shown_as_one_while_its_pods_run():
    view = view_after_faults(bug, bug, bug, trained=5)

    assert (list_row(view)["STATE"], list_row(view)["REASON"]) == ("CrashLoop", "Crash")
    assert (view.as_data()["state"], view.as_data()["crashLooping"]) == ("Running", True)
    assert why(view).startswith("pytorchjob/mnist: CrashLoop (Crash)\n  It keeps failing")
    assert list_row(edited(view, later=300))["STATE"] == "Running"


@on_virtual_time
@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"deadline": 10}, "DeadlineExceeded"),
        ({"silence_timeout": "30s"}, "SilenceTimeout"),
        ({"progress_timeout": "30s", "progress_pattern": PATTERN}, "ProgressTimeout"),
    ],
)
async def test_a_job_that_ran_out_of_time_has_that_limit_as_its_reason(kind, limit, reason):
    run = Run(FakeCluster(), kind)
    async with run.nodes.running():
        await run.start_operator()
        await run.start(max_restarts=0, **limit)
        run.gang.rank(1).deadlocked = True
        await run.until(lambda: run.outcome == "Failed", within=120)
        view = await view_in(run.cluster)
        await run.stop_operator()

    assert (list_row(view)["REASON"], view.as_data()["reason"]) == (reason, reason)


def test_a_startup_timeout_is_its_own_reason():
    async def story(cluster, controller):
        submit(cluster, startup_timeout="5s")
        await controller.advance(30)

    assert list_row(view_after(story))["REASON"] == "StartupTimeout"


@pytest.mark.parametrize(
    ("reason", "says"),
    [
        ("Disruption", "It must stop, and has {}s left to do so. The job has no checkpoint-signal"),
        ("Deadline", "It must stop. The job will be stopped within {}s."),
    ],
)
def test_why_names_no_signal_for_a_job_that_has_none(crashed_once, reason, says):
    since, until = (format_time(crashed_once.now + timedelta(seconds=each)) for each in (0, 30))
    stop = {"reason": reason, "since": since, "until": until, "message": "It must stop"}
    view = edited(crashed_once, lambda ledger: ledger.update(pendingStop=stop))

    assert says.format(int((parse_time(until) - view.now).total_seconds())) in why(view)


def everything_shown_of(view):
    json.dumps([JobReport(view).as_data(), explaining.as_data(explain(view), Target())], allow_nan=False)
    json.dumps(ClusterReport.of([view]).as_data(), allow_nan=False)
    coloured = TERMINAL | {"color_system": "standard", "no_color": False}
    return report(view, **coloured) + rankings([view]) + why(view)


def test_text_in_a_record_is_never_obeyed(crashed_once):
    text = "[red]a[/b] {logs} \x1b[2J\x1b]0;title\x07\x9b\r\n\u202eb"

    def edit(ledger):
        attempt = ledger["usage"]["attempts"][0]
        attempt["nodes"] = [text]
        attempt["end"] |= {"reason": text, "message": text, "node": text}
        ledger |= {"nodeFaults": {text: 1}, "waiting": {"reason": text, "message": text}}

    view = edited(crashed_once, edit)
    shown = report(view) + rankings([view])
    assert shown.count("[red]a[/b] {logs} ") == 6
    assert shown.replace("\n", "").isprintable()


def test_a_garbled_record_costs_only_its_own_figures(crashed_once):
    garbled = edited(crashed_once, lambda ledger: ledger["usage"].update(attempts=[]), name="garbled")

    assert "Its record is unreadable: status.shunter cannot be read" in report(garbled)
    assert ClusterReport.of([garbled, crashed_once]).totals.gpu_seconds == JobReport(crashed_once).gpu_seconds
    assert "leave out 1 job with an unreadable status" in rankings([garbled, crashed_once])


ODD_TIMES = ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "2030-01-01T00:00:00", "2000-01-01T00:00:00Z"]
ODD_NUMBERS = [0, -1, 1e-300, 1e308, 2**62]


@pytest.mark.parametrize(
    "path",
    [
        "usage.countedFrom",
        "usage.countedUntil",
        "usage.gpus",
        "usage.seconds.training",
        "usage.gpuSeconds.training",
        "usage.attempts.0.startedAt",
        "usage.attempts.0.seconds.stalled",
        "usage.attempts.0.gpuSeconds.stalled",
        "usage.attempts.0.end.at",
        "usage.attempts.-1.startedAt",
        "steps.last.at",
    ],
)
def test_no_time_or_number_in_a_record_breaks_a_command(night, path):
    *parents, key = (int(part) if part[-1].isdigit() else part for part in path.split("."))

    def with_value(value):
        def edit(part):
            for parent in parents:
                part = part[parent]
            assert key in part
            part[key] = value

        return edited(night, edit)

    for value in ODD_TIMES if key.lower().endswith(("at", "from", "until")) else ODD_NUMBERS:
        assert everything_shown_of(with_value(value)).count("pytorchjob/mnist") >= 3


def test_figures_are_exact_enough_to_add_up_and_a_small_one_is_not_zero():
    assert list(map(duration, (0, 0.2, 740, 64_201, 10**6))) == ["0s", "<1s", "12m20s", "17h50m", "277h47m"]
    assert list(map(gpu_hours, (0, 1, 5400, 3.6e7))) == ["0.00", "<0.01", "1.50", "10,000.00"]
    assert list(map(gpu_time, (0.2, 119, 600, 5400))) == [
        "1 GPU-second",
        "119 GPU-seconds",
        "10 GPU-minutes",
        "1.5 GPU-hours",
    ]
    assert FaultCost(Totals().plus(Bucket.STALLED, 0.4, 8), None, None, False).describe() == "Cost less than a second"
    assert list(map(percent, (None, 0, 1e-5, 0.5, 0.99999, 1))) == ["-", "0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
