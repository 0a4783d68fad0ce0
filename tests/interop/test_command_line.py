"""The `shunter` command on jobs that Kueue manages."""

import json

import pytest

from tests.cli.commands import Commands, the_error
from tests.interop.manifests import KINDS, Manifests
from tests.interop.queues import QUEUE
from tests.interop.submitted_job import SubmittedJob, submit, uids
from tests.support.waiting import wait_for

every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def shunter(namespace):
    return Commands(namespace)


def write(folder, *objects):
    file = folder / "job.yaml"
    file.write_text("\n---\n".join(map(json.dumps, objects)))
    return file


def test_submit_takes_a_runtime_and_its_trainjob_in_one_file(namespace, queue, shunter, tmp_path):
    queue.create(pods=2)
    manifests = Manifests("TrainJob", "train", namespace)

    shunter.output("submit", write(tmp_path, manifests.runtime, manifests.job))

    SubmittedJob(namespace, manifests.job).wait_until_running(2)


@every_kind
def test_why_names_the_queue_that_a_job_waits_in(namespace, queue, shunter, kind):
    queue.create(pods=1)
    submit(namespace, Manifests(kind, "train", namespace)).wait_until_queued()

    explanation = " ".join(shunter.output("why", "train").split())

    assert f"waits for Kueue to admit it from queue {QUEUE}" in explanation


def with_lists_that_kueue_adds_to(manifests):
    pod = {"tolerations": [{"key": "own", "operator": "Exists"}]}
    if manifests.runtime:
        return manifests.patch_runtime(pod)
    for template in manifests.templates:
        template["spec"] |= pod
    return manifests


@every_kind
def test_submitting_a_file_again_leaves_the_admitted_job_running(namespace, queue, shunter, tmp_path, kind):
    queue.create(pods=2, flavors=[queue.flavor("spot", tolerations=[{"key": "spot", "operator": "Exists"}])])
    manifests = with_lists_that_kueue_adds_to(Manifests(kind, "train", namespace))
    job = submit(namespace, manifests)
    pods = job.wait_until_running(2)
    spec = job.get()["spec"]

    shunter.output("submit", write(tmp_path, manifests.job))

    assert job.get()["spec"] == spec
    assert uids(job.pods()) == uids(pods)


def test_submitting_a_file_again_leaves_a_waiting_trainjob_able_to_start(namespace, queue, shunter, tmp_path):
    queue.create(pods=1)
    manifests = with_lists_that_kueue_adds_to(Manifests("TrainJob", "train", namespace))
    job = submit(namespace, manifests)
    job.wait_until_queued()

    shunter.output("submit", write(tmp_path, manifests.job))

    assert "kueue.x-k8s.io/manager" in [patch["manager"] for patch in job.get()["spec"]["runtimePatches"]]
    queue.set_quota(pods=2)
    job.wait_until_running(2)


@every_kind
def test_suspend_warns_that_kueue_undoes_it(namespace, queue, shunter, kind):
    queue.create(pods=2)
    job = submit(namespace, Manifests(kind, "train", namespace))
    job.wait_until_running(2)

    result = shunter("suspend", "train")

    assert "spec.active" in result.stderr
    wait_for(lambda: not job.is_suspended(), "Kueue to resume the job")
    job.wait_until_running(2)


@every_kind
def test_resume_does_not_take_a_job_past_its_queue(namespace, queue, shunter, kind):
    queue.create(pods=1)
    job = submit(namespace, Manifests(kind, "train", namespace))
    job.wait_until_queued()

    result = shunter("resume", "train")

    assert "waits for Kueue" in the_error(result)
    assert job.is_suspended()
    assert job.created_pods() == []
