"""The sandbox's node, seen through the real API server and kubectl."""

import re
import subprocess
from pathlib import Path

import psutil
import pytest

from shunter.informers.resources import CONFIG_MAPS, SECRETS
from tests.support.waiting import wait_for

FOREVER = "echo ready; sleep 600 & wait"


def shell(script, name="main", **fields):
    return {"name": name, "image": "ignored", "command": ["sh", "-c", script], **fields}


def pod(*containers, name="p", labels=None, **spec):
    spec = {"restartPolicy": "Never", "containers": list(containers), **spec}
    return {"kind": "Pod", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def env(**values):
    return [{"name": name, "value" if isinstance(v, str) else "valueFrom": v} for name, v in values.items()]


def states(body, key="containerStatuses"):
    return {status["name"]: status["state"] for status in body["status"][key]}


def output_of(namespace, manifest):
    namespace.create(manifest)
    namespace.wait_for_phase("p", "Succeeded")
    return namespace.logs("p")


def start(namespace, manifest):
    """Return the first line of output, once there is one."""
    namespace.create(manifest)
    namespace.wait_for_phase("p", "Running")
    return wait_for(lambda: namespace.logs("p", container="main"), "output").splitlines()[0]


def test_each_container_reports_how_it_ended(namespace):
    fallback = {"terminationMessagePolicy": "FallbackToLogsOnError"}
    namespace.create(
        pod(
            shell("echo fine", "good", **fallback),
            shell("seq 200; echo out of memory >&2; exit 3", "bad", **fallback),
            shell("echo private; kill -9 $$$$", "killed"),
            {"name": "absent", "image": "ignored", "command": ["no-such-program"]},
            shell("true", "lost", workingDir="/no/such/folder"),
        )
    )
    ends = {name: state["terminated"] for name, state in states(namespace.wait_for_phase("p", "Failed")).items()}

    assert {name: (end["exitCode"], end["reason"]) for name, end in ends.items()} == {
        "good": (0, "Completed"),
        "bad": (3, "Error"),
        "killed": (137, "Error"),
        "absent": (128, "StartError"),
        "lost": (128, "StartError"),
    }
    assert ends["bad"]["message"].splitlines() == [*map(str, range(122, 201)), "out of memory"]
    assert "message" not in ends["good"] | ends["killed"]
    assert "no-such-program" in ends["absent"]["message"]
    assert "/no/such/folder" in ends["lost"]["message"]
    assert all(end["startedAt"] <= end["finishedAt"] for end in ends.values())


def test_a_command_gets_the_pods_variables_and_not_the_users(namespace):
    namespace.create({"metadata": {"name": "c"}, "data": {"RATE": "0.1"}}, CONFIG_MAPS)
    namespace.create({"metadata": {"name": "s"}, "stringData": {"key": "ключ"}}, SECRETS)
    variables = env(
        POD={"fieldRef": {"fieldPath": "metadata.name"}},
        ROLE={"fieldRef": {"fieldPath": "metadata.labels['a.b/role']"}},
        IP={"fieldRef": {"fieldPath": "status.podIP"}},
        KEY={"secretKeyRef": {"name": "s", "key": "key"}},
        ABSENT={"configMapKeyRef": {"name": "none", "key": "key", "optional": True}},
        BOTH="$(POD)/$(LATER)/$$(POD)",
        LATER="a b; $HOME",
    )
    container = {"name": "main", "image": "ignored", "command": ["env"], "args": ["ARGUMENT=$(LATER)"]}
    container |= {"env": variables, "envFrom": [{"prefix": "MY_", "configMapRef": {"name": "c"}}]}

    output = output_of(namespace, pod(container, labels={"a.b/role": "chief"}))

    seen = dict(line.split("=", 1) for line in output.splitlines())
    for inherited in ("PATH", "HOME", "LANG", "LC_CTYPE", "LD_LIBRARY_PATH", "TMPDIR"):
        seen.pop(inherited, None)
    assert seen == {
        "HOSTNAME": "p",
        "MY_RATE": "0.1",
        "POD": "p",
        "ROLE": "chief",
        "IP": "127.0.0.1",
        "KEY": "ключ",
        "BOTH": "p/$(LATER)/$(POD)",
        "LATER": "a b; $HOME",
        "ARGUMENT": "a b; $HOME",
    }


def test_pods_start_in_the_sandboxs_directory_with_its_python(namespace, pytestconfig):
    output = output_of(namespace, pod(shell("pwd -P; python -c 'import shunter.sandbox; print(1)'")))

    assert output.splitlines() == [str(pytestconfig.rootpath.resolve()), "1"]


def test_init_containers_run_in_order_and_a_native_sidecar_ends_with_the_pod(namespace, tmp_path):
    here = {"workingDir": str(tmp_path)}
    init = [
        shell("sleep 600", "sidecar", restartPolicy="Always"),
        shell("sleep 0.2; echo one >> order", "one", **here),
        shell("echo two >> order", "two", **here),
    ]

    assert output_of(namespace, pod(shell("cat order", **here), initContainers=init)) == "one\ntwo\n"
    assert states(namespace.get("Pod", "p"), "initContainerStatuses")["sidecar"]["terminated"]["exitCode"] == 143


def test_a_failed_init_container_fails_the_pod_before_it_starts(namespace):
    namespace.create(pod(shell("true"), initContainers=[shell("exit 4", "init")]))
    failed = namespace.wait_for_phase("p", "Failed")

    assert states(failed, "initContainerStatuses")["init"]["terminated"]["exitCode"] == 4
    assert states(failed) == {"main": {"waiting": {"reason": "PodInitializing"}}}


def test_on_failure_restarts_in_place_and_keeps_the_previous_log(namespace, kubectl, tmp_path):
    third_time_lucky = "echo >> runs; n=`wc -l < runs`; echo run $n; [ $n = 3 ] || exit 7"
    manifest = pod(shell(third_time_lucky, workingDir=str(tmp_path)), restartPolicy="OnFailure")

    assert output_of(namespace, manifest) == "run 3\n"
    [status] = namespace.get("Pod", "p")["status"]["containerStatuses"]
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (2, 7)
    assert kubectl("logs", "p", "--previous") == "run 2\n"


def test_always_restarts_even_a_success(namespace):
    namespace.create(pod(shell("true"), restartPolicy="Always"))

    body = namespace.wait_for_status("Pod", "p", lambda s: s["containerStatuses"][0]["restartCount"] > 0, "a restart")
    assert body["status"]["phase"] == "Running"


def test_deletion_sends_sigterm_and_waits(namespace, kubectl, tmp_path):
    start(namespace, pod(shell(f"trap 'sleep 0.3; touch saved; exit' TERM; {FOREVER}", workingDir=str(tmp_path))))
    kubectl("wait", "--for=condition=Ready", "pod/p")

    kubectl("delete", "pod", "p")

    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("grace", ["0", "1"])
def test_deletion_kills_what_ignores_sigterm_even_in_another_session(namespace, grace):
    pid = int(start(namespace, pod(shell("trap '' TERM; setsid sleep 600 & echo $!; wait"))))

    namespace.delete("Pod", "p", gracePeriodSeconds=grace)

    wait_for(lambda: not namespace.get("Pod", "p") and not psutil.pid_exists(pid), "the pod and its child to go")


def test_a_deadline_set_later_stops_the_pod_and_keeps_logs_and_exit_codes(namespace):
    start(namespace, pod(shell("echo trained"), shell(FOREVER, "proxy")))

    namespace.patch("Pod", "p", {"spec": {"activeDeadlineSeconds": 1}})

    failed = namespace.wait_for_phase("p", "Failed")
    assert failed["status"]["reason"] == "DeadlineExceeded"
    assert {name: state["terminated"]["exitCode"] for name, state in states(failed).items()} == {
        "main": 0,
        "proxy": 143,
    }
    assert namespace.logs("p", container="main") == "trained\n"


def test_kubectl_follows_tails_and_stamps_logs(namespace, kubectl, tmp_path):
    script = "echo first; until [ -e go ]; do sleep 0.05; done; echo second; printf third"
    start(namespace, pod(shell(script, workingDir=str(tmp_path))))

    with subprocess.Popen([*kubectl.command, "logs", "-f", "p"], stdout=subprocess.PIPE, text=True) as follower:
        first = follower.stdout.readline()
        Path(tmp_path, "go").touch()
        assert first + follower.stdout.read() == "first\nsecond\nthird"

    assert kubectl("logs", "p", "--tail=2", "--limit-bytes=9") == "second\nth"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}Z third", kubectl("logs", "p", "--tail=1", "--timestamps"))
    assert namespace.logs("p", sinceTime="2100-01-01T00:00:00Z") == ""
    assert "previous terminated container" in kubectl.run("logs", "p", "--previous").stderr


def test_a_pod_waits_for_a_service_that_comes_after_it(namespace):
    container = shell("echo $PEER other.job", env=env(PEER=f"head.job.{namespace}.svc:80"))
    namespace.create(pod(container, labels={"job": "job"}, hostname="head", subdomain="job"))
    namespace.create(pod(shell("true"), name="q", labels={"job": "job"}, hostname="other", subdomain="job"))
    namespace.wait_for_status("Pod", "p", lambda status: status["startTime"], "the node to see it")

    spec = {"clusterIP": "None", "selector": {"job": "job"}}
    namespace.create({"kind": "Service", "metadata": {"name": "job"}, "spec": spec})

    namespace.wait_for_phase("p", "Succeeded")
    assert namespace.logs("p") == "127.0.0.1:80 127.0.0.1\n"


def test_a_projected_volume_is_found_where_a_command_or_a_variable_names_its_mount(namespace):
    sources = [
        {"configMap": {"name": "late"}},
        {"configMap": {"name": "none", "optional": True}},
        {"secret": {"name": "s", "items": [{"key": "key", "path": "keys/first"}]}},
        {"serviceAccountToken": {"audience": "us", "path": "token"}},
    ]
    script = "cat /in/text /in/bytes $KEY; echo ' /input /bin/in'; cat token"
    mounts = [{"name": "v", "mountPath": "/in"}]
    container = shell(script, env=env(KEY="/in/keys/first"), volumeMounts=mounts, workingDir="/in")
    namespace.create({"metadata": {"name": "s"}, "stringData": {"key": "three"}}, SECRETS)
    uid = namespace.create(pod(container, volumes=[{"name": "v", "projected": {"sources": sources}}]))["metadata"][
        "uid"
    ]
    namespace.wait_for_status("Pod", "p", lambda status: '"late" not found' in str(status), "the missing ConfigMap")

    namespace.create(
        {"metadata": {"name": "late"}, "data": {"text": "one "}, "binaryData": {"bytes": "dHdvIA=="}}, CONFIG_MAPS
    )

    namespace.wait_for_phase("p", "Succeeded")
    files, token = namespace.logs("p").splitlines()
    assert files == "one two three /input /bin/in"
    asked = {"spec": {"token": token, "audiences": ["us"]}}
    review = namespace.cluster.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", asked)
    assert review["status"]["user"]["extra"]["authentication.kubernetes.io/pod-uid"] == [uid]
    assert not [event for event in namespace.events("p") if event["type"] == "Warning"]


def test_the_node_names_what_it_cannot_do(namespace, kubectl):
    mounting = shell(
        FOREVER, volumeMounts=[{"name": "v", "mountPath": "/data"}], livenessProbe={"tcpSocket": {"port": 1}}
    )
    namespace.create(
        pod(mounting, {"name": "bare", "image": "my/trainer"}, volumes=[{"name": "v", "hostPath": {"path": "/mnt"}}])
    )

    def both_tried(status):
        main, bare = status["containerStatuses"]
        return main["ready"] and bare["state"]["waiting"]["message"]

    body = namespace.wait_for_status("Pod", "p", both_tried, "one container running and one refused")
    assert body["status"]["phase"] == "Pending"
    assert "entry point of my/trainer" in states(body)["bare"]["waiting"]["message"]
    assert [event["message"] for event in namespace.events("p") if event["type"] == "Warning"] == [
        "The sandbox ignores: livenessProbe of container main; mount at /data of container main"
    ]
    assert "does not support exec" in kubectl.run("exec", "p", "-c", "main", "--", "true").stderr


def test_a_manual_pod_runs_nothing_and_can_still_be_deleted(manual_namespace, tmp_path):
    manual_namespace.create(pod(shell("touch ran", workingDir=str(tmp_path))))
    assert manual_namespace.set_pod_status("p")["status"]["phase"] == "Running"

    manual_namespace.delete("Pod", "p")

    wait_for(lambda: not manual_namespace.pods(), "the pod to go")
    assert not (tmp_path / "ran").exists()
