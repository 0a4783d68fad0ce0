"""What the comparison of start times posts, accepts and reports."""

from collections import Counter
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import yaml

from benchmarks import chart, comparison, kubeflow, workloads
from benchmarks.comparison import BURST, LATENCY, WIDE
from benchmarks.subjects import BARE_PYTORCH, BARE_TRAIN_JOB, JOB_CONTROLLER, PYTORCH, TRAIN_JOB
from shunter.informers.resources import EVENTS, LEASES
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.virtual_time import run_virtual

KINDS = {
    "training-operator": ("kubeflow.org", "PyTorchJob"),
    "trainer": ("trainer.kubeflow.org", "TrainJob"),
    "jobset": ("jobset.x-k8s.io", "JobSet"),
}
SAMPLES = {
    BURST: {BARE_TRAIN_JOB.name: [4, 5, 6], TRAIN_JOB.name: [6, 5, 5.4], kubeflow.TRAINER: [18, 20, 10.8]},
    WIDE: {JOB_CONTROLLER.name: [2, 2, 2], PYTORCH.name: [3, 3, 4]},
    LATENCY: {kubeflow.TRAINING_OPERATOR: [1200, 1300, 1400]},
}


def manifest_of(name):
    group, kind = KINDS[name]
    crd = {"kind": "CustomResourceDefinition", "spec": {"group": group, "names": {"kind": kind}}}
    webhook = {
        "clientConfig": {"service": {"name": name, "path": "/validate"}},
        "rules": [{"apiGroups": [group]}],
        "objectSelector": {"matchLabels": {"of": name}},
    }
    return [crd, {"kind": "ValidatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [webhook]}]


@pytest.fixture
def folder(tmp_path):
    for name in KINDS:
        (tmp_path / name).touch(mode=0o755)
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump_all(manifest_of(name)))
    return tmp_path


def remove(folder, *patterns):
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        path.unlink()


@pytest.mark.parametrize(("bare", "subject"), [(BARE_PYTORCH, PYTORCH), (BARE_TRAIN_JOB, TRAIN_JOB)])
def test_a_bare_client_posts_the_objects_that_shunter_creates(bare, subject):
    async def created():
        cluster = FakeCluster()
        cluster.create(workloads.runtime()[1])
        async with running_controller(cluster, status_endpoint=workloads.STATUS_ENDPOINT) as controller:
            cluster.create(subject.manifests("job", 5)[0][1])
            await controller.settle()
        return Counter(call.resource for call in cluster.requests("create") if call.resource not in (EVENTS, LEASES))

    job, *posted = bare.manifests("job", 5)

    assert [job] == subject.manifests("job", 5)
    assert Counter(resource for resource, _ in posted) == run_virtual(created())


@pytest.mark.parametrize(
    ("removed", "found"),
    [
        ((), ["training-operator", "trainer"]),
        (("training-operator*",), ["trainer"]),
        (("trainer*", "jobset*"), ["training-operator"]),
    ],
)
def test_a_folder_gives_the_operators_that_it_holds(folder, removed, found):
    remove(folder, *removed)

    assert list(kubeflow.subjects_in(folder)) == found


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("*", "holds neither training-operator, nor trainer and jobset"),
        ("jobset*", "no executable file named jobset"),
        ("trainer", "no executable file named trainer"),
        ("training-operator.yaml", "cannot read .*training-operator.yaml"),
    ],
)
def test_a_folder_that_lacks_a_file_is_refused_by_that_name(folder, removed, message):
    remove(folder, removed)

    with pytest.raises(kubeflow.FolderError, match=message):
        kubeflow.subjects_in(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks the CRD for JobSet"),
        (yaml.safe_dump(manifest_of("jobset")[0]), "lacks the webhook configuration for JobSet"),
        ("Not Found", "not a whole Kubernetes object"),
        ("a: [", "cannot read .*jobset.yaml"),
    ],
)
def test_a_manifest_that_installs_too_little_is_refused(folder, text, message):
    (folder / "jobset.yaml").write_text(text)

    with pytest.raises(kubeflow.FolderError, match=message):
        kubeflow.subjects_in(folder)


def test_jobset_is_installed_once_though_trainers_manifest_includes_it(folder):
    both = yaml.safe_dump_all([*manifest_of("trainer"), *manifest_of("jobset")], line_break="\r\n")
    (folder / "trainer.yaml").write_text(both, encoding="utf-8-sig")

    release = kubeflow.read_release(folder, "trainer", "TrainJob")

    assert release.crds + release.webhooks == manifest_of("trainer")


def test_a_webhook_moves_to_loopback_with_its_rules_and_selectors():
    _, configuration = manifest_of("jobset")

    [moved] = kubeflow.on_loopback(configuration, 12345, b"CA")["webhooks"]

    address = {"url": "https://127.0.0.1:12345/validate", "caBundle": "Q0E="}
    assert moved == configuration["webhooks"][0] | {"clientConfig": address}


def test_a_subject_whose_programs_are_not_given_is_refused(folder):
    chosen = comparison.choose_subjects(["trainer", "trainjob"], folder)

    assert [subject.name for subject in chosen] == [TRAIN_JOB.name, kubeflow.TRAINER]
    with pytest.raises(ValueError, match=r"no subject 'trainer' .* --kubeflow"):
        comparison.choose_subjects(["trainer"], None)


def test_a_ratio_comes_with_its_noise_and_its_verdict():
    assert list(comparison.ratio_rows(SAMPLES)) == [
        ["burst: Shunter, TrainJob / bare, TrainJob", "1.08 x", "0.90 to 1.50", "overlap", "1.10 x: met"],
        ["wide: Shunter, PyTorchJob / Job controller", "1.50 x", "1.50 to 2.00", "are apart", "1.00 x: **missed**"],
        ["burst: Trainer with JobSet / Shunter, TrainJob", "3.33 x", "2.00 to 4.00", "are apart", ""],
    ]


def test_the_chart_names_each_subject_and_its_median():
    texts = [each.text for each in ElementTree.fromstring(chart.draw(SAMPLES, 200)).findall("{*}text")]

    assert {(kubeflow.TRAINER, "18"), (kubeflow.TRAINING_OPERATOR, "1,300")} <= set(pairwise(texts))
