"""`restart`, `delete` and `submit --replace`, and what is said of an edit that the running pods lack."""

from shunter.cli.manifests.writing import dump_yaml
from tests.cli.commands import Commands, shell_job, the_error
from tests.support.jobs import pytorch_job, train_job
from tests.support.waiting import wait_for


def test_an_edit_is_said_to_be_pending_until_a_restart_applies_it(operated):
    shunter, pod = Commands(operated), "edited-master-0"

    def submit(rate):
        job = shell_job("edited", f"echo lr {rate}; exec sleep 600", operated, workers=None, backoff_limit=0)
        return shunter("submit", "-", input=dump_yaml([job])).stderr

    assert submit(1) == ""
    operated.wait_for_condition("PyTorchJob", "edited", "Running")
    assert submit(1) == ""
    assert "keep their old spec" in (warning := submit(2))
    assert f"shunter restart pytorchjob/edited -n {operated}" in warning
    wait_for(lambda: "PodsOutdated" in [event["reason"] for event in operated.events("edited")], "the event")
    assert "keep their old spec" in submit(2)
    why = shunter.output("why", "edited")
    assert "An edit has not reached 1 running pod" in why
    assert "Apply the edit now: shunter restart pytorchjob/edited" in why

    assert shunter.output("restart", "edited") == "pytorchjob/edited restarted\n"
    wait_for(lambda: "lr 2" in shunter("logs", "edited").stdout, "the new value")
    wait_for(lambda: "1 of 1 pod ready, 0 restarts" in shunter.output("why", "edited"), "the job to run")
    assert "edit has not" not in shunter.output("why", "edited")
    assert "Restarted" in shunter.output("report", "edited")

    assert "no job other" in the_error(shunter("delete", "edited", "other"))
    assert shunter.output("delete", "edited") == "pytorchjob/edited deleted\n"
    assert (operated.get("PyTorchJob", "edited"), operated.get("Pod", pod)) == (None, None)


def test_replace_runs_an_ended_job_again_where_restart_cannot(operated):
    shunter, text = Commands(operated), dump_yaml([shell_job("again", "echo ran", operated, workers=None)])
    shunter.output("submit", "--wait", "-", input=text)
    first = operated.get("PyTorchJob", "again")["metadata"]["uid"]
    assert "has ended; run it again with: shunter submit --replace" in the_error(shunter("restart", "again"))
    assert "ran" in shunter.output("submit", "--replace", "--follow", "-", input=text)
    assert operated.get("PyTorchJob", "again")["metadata"]["uid"] != first


def test_replace_deletes_nothing_unless_the_new_job_is_valid_and_may_change_a_frozen_field(manual_namespace):
    namespace, shunter = manual_namespace, Commands(manual_namespace)
    first = namespace.create(train_job(namespace=namespace))["metadata"]["uid"]

    def replace(nodes, *flags):
        text = dump_yaml([train_job(namespace=str(namespace), nodes=nodes)])
        return shunter("submit", "--replace", "--no-lint", *flags, "-", input=text)

    assert "numNodes" in the_error(replace(0))
    assert replace(5, "--dry-run").stdout == "trainjob.trainer.kubeflow.org/mnist replaced (server dry run)\n"
    assert namespace.get("TrainJob", "mnist")["metadata"]["uid"] == first
    assert replace(5).stdout == "trainjob/mnist deleted\ntrainjob.trainer.kubeflow.org/mnist created\n"
    assert namespace.get("TrainJob", "mnist")["spec"]["trainer"]["numNodes"] == 5


def test_a_suspended_job_is_not_restarted_and_a_delete_that_hangs_times_out(manual_namespace):
    job, shunter = pytorch_job(namespace=manual_namespace, suspend=True), Commands(manual_namespace)
    job["metadata"]["finalizers"] = ["example.com/hold"]
    manual_namespace.create(job)
    assert "is suspended" in the_error(shunter("restart", "mnist"))
    assert [shunter("delete", "mnist", flag).exit_code for flag in ("--timeout=1s", "--no-wait")] == [4, 0]
    manual_namespace.patch("PyTorchJob", "mnist", {"metadata": {"finalizers": None}})
