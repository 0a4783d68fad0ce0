"""`kubectl shunter` against a real kubelet, whose logs come and go otherwise than the sandbox's."""

import json

from tests.cli.commands import Commands
from tests.support.node.workloads import shell_job
from tests.support.waiting import wait_for

# A run is known by its own random name, since nothing in a pod outlasts it.
SCRIPT = """trap exit TERM; run=$(cat /proc/sys/kernel/random/uuid); for n in $(seq 300); do echo "$run $n"; done
until [ -s /tmp/exit ]; do sleep 0.2; done; exit $(cat /tmp/exit)"""


def runs_of(output, replica):
    """Return the numbers that each of a replica's runs printed."""
    runs = {}
    for prefix, run, number in (line.split() for line in output.rpartition("\n")[0].splitlines()):
        if prefix == f"[{replica}]":
            runs.setdefault(run, []).append(int(number))
    return list(runs.values())


def test_following_loses_and_repeats_nothing_across_a_restart_and_a_replacement(namespace, tmp_path):
    job = shell_job(namespace, "phoenix", SCRIPT, restart_policy="OnFailure", clean_pod_policy="Running")
    (tmp_path / "job.json").write_text(json.dumps(job))
    shunter, whole_run = Commands(namespace), list(range(1, 301))

    def end_with(pod, code):
        wait_for(lambda: namespace.get("Pod", pod)["status"]["phase"] == "Running", f"{pod} to run")
        # The container may end before the exec does, which then fails.
        namespace.kubectl.run("exec", pod, "--", "sh", "-c", f"echo {code} > /tmp/exit")

    with shunter.plugin(tmp_path, "submit", tmp_path / "job.json", "--follow") as follow:

        def wait_for_runs(replica, count):
            wait_for(lambda: runs_of(follow.out(), replica) == [whole_run] * count, f"run {count} of {replica}")

        wait_for_runs("worker-0", 1)
        end_with("phoenix-worker-0", 7)
        wait_for_runs("worker-0", 2)
        wait_for(lambda: "exited with code 7" in shunter.output("why", "phoenix"), "the crash to be explained")
        namespace.delete("Pod", "phoenix-worker-0")
        wait_for_runs("worker-0", 3)
        end_with("phoenix-master-0", 0)
        assert follow.wait(60) == 0

    assert [runs_of(follow.out(), replica) for replica in ("master-0", "worker-0")] == [[whole_run], [whole_run] * 3]
