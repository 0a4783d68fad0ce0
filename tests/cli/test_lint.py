"""`shunter lint`. The API server judges the same table of cases in tests/crds."""

import json
import re
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.cli.checks.review import review
from shunter.cli.main import main
from shunter.cli.manifests import read_manifests
from shunter.cli.manifests.reading import parse_manifests
from shunter.cli.manifests.writing import dump_yaml
from tests.crds.cases import (
    BAD,
    CONTAINER,
    GOOD,
    JOB,
    MALFORMED,
    ROLES,
    WORKER,
    edited,
    patch,
    pytorch,
    runtime,
    trainjob,
)

CHECKOUT = Path(__file__).parents[2]
GPU = {f"{CONTAINER}.resources.limits": {"nvidia.com/gpu": 8}}


def lint(*arguments, text=None):
    return CliRunner().invoke(main, ["lint", *map(str, arguments)], input=text, catch_exceptions=False)


def findings(*bodies):
    return json.loads(lint("-o", "json", "-", text=dump_yaml(bodies)).stdout)


def said(*bodies):
    return [f"{each['severity']}: {each['path']}: {each['message']}" for each in findings(*bodies)]


def shared_memory(**empty_dir):
    return {
        f"{CONTAINER}.volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        f"{WORKER}.template.spec.volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", **empty_dir}}],
    }


@pytest.mark.parametrize("case", GOOD)
def test_what_the_server_accepts_has_no_error_and_gets_the_servers_defaults(cluster, case):
    body = GOOD[case]
    checked, _ = review(parse_manifests(dump_yaml([body, runtime()]).encode(), "job.yaml"))
    assert not checked.failed, checked.findings
    stored = cluster.api.create(cluster.resources[body["kind"]], "default", body, dryRun="All")
    assert checked.stored["spec"] == stored["spec"]


@pytest.mark.parametrize("case", BAD | MALFORMED)
def test_what_the_server_refuses_is_an_error_at_the_same_field(case):
    body, field, _ = (BAD | MALFORMED)[case]
    paths = [each["path"] for each in findings(body) if each["severity"] == "error"]
    assert any(field in re.sub(r"\[(\D[^]]*)]", r".\1", path) for path in paths), paths


def test_typo_is_shown_with_file_line_field_and_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = """\
        apiVersion: kubeflow.org/v1
        kind: PyTorchJob
        metadata: {name: mnist}
        spec:
          backoffLimit: 3
          pytorchReplicaSpecs:
            Master:
              restartPolicy: never
              template:
                spec:
                  containers:
                    - name: pytorch
                      image: train
                      comand: [python]
                      limits: {cpu: 1}
                      env: [{name: DEBUG, value: on}]
    """
    Path("job.yaml").write_text(textwrap.dedent(manifest))
    result = lint("job.yaml")
    role = "error: PyTorchJob/mnist: spec.pytorchReplicaSpecs[Master]"
    container = f"{role}.template.spec.containers[0]"
    assert result.stdout.splitlines() == [
        "job.yaml:5: error: PyTorchJob/mnist: spec.backoffLimit: "
        "moved to spec.runPolicy.backoffLimit in Training Operator 1.3",
        f'job.yaml:8: {role}.restartPolicy: "never" is not one of Always, OnFailure, Never, ExitCode; '
        "did you mean Never?",
        f"job.yaml:14: {container}.comand: unknown field; did you mean command?",
        f"job.yaml:15: {container}.limits: unknown field; does it belong under resources?",
        f"job.yaml:16: {container}.env[0].value: must be text, and is true; put it in quotes",
        "Checked 1 object: 5 errors, 0 warnings.",
    ]
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("bodies", "words"),
    [
        ([pytorch({"metadata.annotations": {"shunter.dev/restart-scop": "job"}})], "did you mean restart-scope?"),
        ([pytorch({"kind": "PytorchJob"})], "did you mean PyTorchJob?"),
        ([pytorch({"kind": "\uff30\uff59\uff34orchJob"})], "did you mean PyTorchJob?"),
        ([pytorch({"apiVersion": "kubflow.org/v1"})], "only as kubeflow.org/v1"),
        ([pytorch({"apiVersion": "kubeflow.org/v1beta2"})], "only as kubeflow.org/v1"),
        ([runtime(), trainjob({"metadata.name": "a" * 49})], "metadata.name"),
        ([runtime(), trainjob({"spec.trainer.env": [{"name": "PET_NNODES"}]})], "PET_NNODES"),
    ],
)
def test_errors_that_no_schema_can_see(bodies, words):
    (only,) = said(*bodies)
    assert only.startswith("error")
    assert words in only


@pytest.mark.parametrize(
    ("bodies", "words"),
    [
        ([pytorch(GPU)], "containers[0]: has GPUs and 64 MiB of /dev/shm"),
        ([pytorch(GPU | shared_memory(sizeLimit="128Mi"))], "128Mi of /dev/shm"),
        ([runtime(), trainjob({"spec.trainer.resourcesPerNode.limits": {"amd.com/gpu": 1}})], "64 MiB of /dev/shm"),
        ([pytorch({"spec.runPolicy.activeDeadlineSeconds": 60})], "set cleanPodPolicy: Running"),
        ([pytorch({f"{ROLES}.Master.restartPolicy": "Always"})], "never succeeds"),
        ([pytorch({f"{WORKER}.template.spec.restartPolicy": "Never"})], "is ignored"),
        ([pytorch(Worker=2)], "no rank and no address"),
        ([pytorch(Master=1, worker=2)], "write it as Worker"),
        ([pytorch({"spec.elasticPolicy.nProcPerNode": 2}, Worker=2)], "spec.nprocPerNode"),
        ([pytorch({f"{CONTAINER}.env": [{"name": "RANK", "value": "0"}]})], "env[0]: the operator sets RANK too"),
        ([pytorch({f"{CONTAINER}.volumeMounts": [{"name": "data", "mountPath": "/d"}]})], "no volume named 'data'"),
        ([pytorch({f"{CONTAINER}.resources.limits.memory": "512m"})], "did you mean 512Mi?"),
        ([pytorch({f"{CONTAINER}.resources.requests": {"example.com/npu": 1}})], "equal entry under limits"),
        ([pytorch({f"{CONTAINER}.resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}})], "above the limit"),
        ([pytorch({f"{WORKER}.template.metadata.labels.team": "a b"})], "will refuse the pod"),
        ([pytorch({"metadata": {"generateName": "job-"}})], "kubectl create"),
        ([trainjob()], "checked without it"),
        ([runtime({"metadata.namespace": "other"}), trainjob()], "checked without it"),
    ],
)
def test_trap_gets_one_warning(bodies, words):
    (only,) = said(*bodies)
    assert only.startswith("warning")
    assert words in only


@pytest.mark.parametrize(
    "body",
    [
        pytorch(),
        pytorch(GPU | shared_memory()),
        pytorch(GPU | shared_memory(sizeLimit="8Gi")),
        pytorch(GPU | {f"{WORKER}.template.spec.hostIPC": True}),
        pytorch({"spec.runPolicy": {"activeDeadlineSeconds": 60, "cleanPodPolicy": "Running"}}),
        pytorch({"status.conditions": "whatever kubectl get wrote", "metadata.resourceVersion": "7"}),
        {"apiVersion": "kubeflow.org/v1", "kind": "Notebook"},
        {"apiVersion": "training.example.com/v1", "kind": "TFJob"},
        {"apiVersion": "batch/v1", "kind": "Job"},
    ],
)
def test_sound_manifest_gets_no_finding(body):
    assert said(body) == []


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("kind: PyTorchJob\n", "'kind' is given twice, so the value at line 3 is lost"),
        ("<<: {kind: PyTorchJob}\n", "'<<' overrides 'kind' of line 3"),
        ("...\nkind: Lost\n", "kubectl ignores what follows"),
    ],
)
def test_text_that_kubectl_drops_in_silence_gets_a_warning_which_fails_only_with_strict(extra, words):
    text = dump_yaml([pytorch()]) + extra
    assert words in lint("-", text=text).stdout
    assert (lint("-", text=text).exit_code, lint("--strict", "-", text=text).exit_code) == (0, 1)


@pytest.mark.parametrize(("separator", "newline"), [("...", "\n"), ("---", "\r")])
def test_job_that_kubectl_drops_after_an_object_of_another_kind_gets_a_warning(separator, newline):
    claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}\n"
    text = f"{claim}{separator}\n" + dump_yaml([pytorch()]).removeprefix("---\n")
    result = lint("--strict", "-", text=text.replace("\n", newline))
    assert result.exit_code == 1
    assert ":4: warning: PersistentVolumeClaim/data: the document ends here" in result.stdout


def test_unreadable_file_does_not_hide_the_faults_of_others(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [")
    (tmp_path / "b.yaml").write_text(dump_yaml([pytorch(Master=2), {"apiVersion": "v1", "kind": "Secret"}]))
    first, second, summary = lint(tmp_path).stdout.splitlines()
    assert first.startswith(f"{tmp_path}/a.yaml:1: error: not valid YAML")
    assert second.startswith(f"{tmp_path}/b.yaml:9: error")
    assert summary == "Checked 1 object, and passed over 1 of other kinds: 2 errors, 0 warnings."


def test_empty_folder_does_not_hide_the_faults_of_a_file_given_as_kubectl_takes_it(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "job.yaml").write_text(dump_yaml([pytorch(Master=2)]))
    findings = json.loads(lint("-o", "json", "-f", tmp_path / "empty", "-f", tmp_path / "job.yaml").stdout)
    assert [Path(finding["file"]).name for finding in findings] == ["empty", "job.yaml"]


def test_empty_input_does_not_pass():
    result = lint("-", text="# nothing\n")
    assert (result.exit_code, result.stderr) == (1, "Error: the files hold no objects\n")


def test_terminal_escapes_from_a_file_are_spelt_out(tmp_path):
    evil = "\x1b]0;title\x07\x9b2J\r\n\u202e"
    (tmp_path / f"{evil}.yaml").write_text(dump_yaml([pytorch({"metadata.name": evil, f"spec.{evil}": 1})]))
    (tmp_path / f"{evil}.json").write_text("{")
    lines = lint(tmp_path).stdout.splitlines()
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)
    assert r"spec.\x1b]0;title\x07\x9b2J\r\n\u202e: unknown field" in lines[2]


def _paths(value, prefix=""):
    entries = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in entries:
        if "." not in str(key):
            yield f"{prefix}{key}"
            yield from _paths(inner, f"{prefix}{key}.")


_RICH = [
    *GOOD.values(),
    pytorch(GPU | shared_memory(sizeLimit="1Gi")),
    runtime({f"{JOB}.template.spec.volumes": [{"name": "v"}]}),
    trainjob({"spec.runtimePatches": [patch(volumes=[{"name": "v", "emptyDir": {}}])]}),
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([None, "", "x", 0, -1, 1 << 62, 0.5, True, [], [None], [[]], {}, {"": {}}]))
def test_any_value_in_any_field_is_judged_without_a_crash(data, value):
    body = data.draw(st.sampled_from(_RICH))
    damaged = edited(body, {data.draw(st.sampled_from(list(_paths(body)))): value})
    assert "Checked" in lint("-", text=dump_yaml([runtime(), damaged, trainjob()])).stdout


def test_users_manifests_get_no_false_alarm(shared_manifests):
    *found, summary = lint(shared_manifests).stdout.splitlines()
    assert " 0 errors" in summary
    assert [line for line in found if "64 MiB of /dev/shm" not in line] == []


def _examples():
    return read_manifests([str(CHECKOUT / "examples")], recursive=True)


def _manifests_in_docs():
    for page in [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]:
        text = page.read_text() if page.exists() else ""
        for block in re.finditer(r"^ *```ya?ml\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            content = textwrap.dedent(block[1])
            # Anything less than a whole object is an excerpt.
            if all(re.search(f"^{key}:", content, re.MULTILINE) for key in ("apiVersion", "kind", "spec")):
                above = "\n" * text.count("\n", 0, block.start(1))
                yield from parse_manifests((above + content).encode(), str(page))


def test_examples_and_the_manifests_in_the_docs_are_sound():
    examples, in_docs = _examples(), list(_manifests_in_docs())
    assert examples
    assert in_docs
    for manifests in (examples, in_docs):
        found = [str(finding) for each in review(manifests) for finding in each.findings]
        # Most runtimes come from the chart.
        assert [text for text in found if "checked without it" not in text] == []


def test_no_example_carries_a_mesh_annotation_or_a_redundant_pull_policy():
    def mappings(value):
        if isinstance(value, dict):
            yield value
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from mappings(inner)

    for manifest in _examples():
        for mapping in mappings(manifest.body):
            assert not [key for key in mapping if re.search(r"(istio|linkerd)\.io/", key)], manifest.file
            name = mapping.get("image", "").rpartition("/")[2]
            default = "IfNotPresent" if ":" in name and not name.endswith(":latest") else "Always"
            assert mapping.get("imagePullPolicy") != default, manifest.file
