from decimal import Decimal

import pytest

from shunter.controller.api.gang import Volcano, gang_resources
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.quantity import (
    device_count,
    format_amounts,
    format_quantity,
    gpu_count,
    parse_quantity,
    pod_requests,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [("500m", "0.5"), ("1.5Gi", 1610612736), ("2k", 2000), ("1e3", 1000), ("1E", 10**18), (".5", "0.5"), (3, 3)],
)
def test_quantities_are_read_as_kubernetes_reads_them(text, value):
    assert parse_quantity(text) == Decimal(value)


@pytest.mark.parametrize("text", ["", "1 Gi", "1gb", "1K", "NaN", "1e999", "9" * 100, "٣", None, True])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("value", "binary", "text"),
    [
        ("1.5", False, "1500m"),
        ("0.0001", False, "1m"),
        (1024, False, "1024"),
        (3 << 29, True, "1536Mi"),
        (0, True, "0"),
    ],
)
def test_quantities_are_written_without_loss_of_capacity(value, binary, text):
    assert format_quantity(Decimal(value), binary=binary) == text


def asking(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


SIDECAR = asking(1, restartPolicy="Always")
REQUESTS = {
    "containers add up": ({"containers": [asking("500m"), asking(1)]}, {"cpu": "1500m"}),
    "a limit stands in for its own resource only": (
        {"containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4, "memory": "1Gi"}}}]},
        {"cpu": "1", "memory": "1Gi"},
    ),
    "init containers run one at a time": (
        {"initContainers": [asking(3), asking(2)], "containers": [asking(1)]},
        {"cpu": "3"},
    ),
    "a sidecar runs beside the containers": ({"initContainers": [SIDECAR], "containers": [asking(2)]}, {"cpu": "3"}),
    "a sidecar runs beside later init containers": ({"initContainers": [asking(4), SIDECAR, asking(4)]}, {"cpu": "5"}),
    "the pod's own request wins": ({"containers": [asking(1)], **asking(8), "overhead": {"cpu": 1}}, {"cpu": "9"}),
}


@pytest.mark.parametrize(("pod_spec", "expected"), REQUESTS.values(), ids=REQUESTS)
def test_a_pod_requests_the_most_that_it_needs_at_any_moment(pod_spec, expected):
    assert format_amounts(pod_requests(pod_spec)) == expected


@pytest.mark.parametrize(
    ("limits", "count"),
    [({"nvidia.com/gpu": "2", "nvidia.com/gpumem": 8000}, 2), ({"nvidia.com/mig-1g.5gb": 1}, 1), ({"cpu": 4}, 0)],
)
def test_only_devices_count_as_gpus(limits, count):
    assert gpu_count({"limits": limits}) == count


@pytest.mark.parametrize(
    ("name", "is_a_gpu", "is_a_device"),
    [
        ("nvidia.com/pgpu", True, True),
        ("nvidia.com/gpu.shared", True, True),
        ("nvidia.com/GH100_H100_SXM5_80GB", True, True),
        ("amd.com/cpx_nps4", True, True),
        ("mthreads.com/gpu", True, True),
        ("google.com/tpu", False, True),
        ("huawei.com/Ascend910", False, True),
        ("huawei.com/Ascend910-memory", False, False),
        ("nvidia.com/GH100_H100_NVSWITCH", False, False),
        ("nvidia.com/gpucores", False, False),
        ("nvidia.com/hostdev", False, False),
        ("koordinator.sh/gpu", False, False),
    ],
)
def test_a_resource_counts_only_if_its_unit_is_one_accelerator(name, is_a_gpu, is_a_device):
    resources = {"limits": {name: 1}}
    assert (gpu_count(resources), device_count(resources)) == (is_a_gpu, is_a_device)


def test_a_gang_needs_the_requests_of_all_its_pods():
    members = [({"containers": [asking("500m")]}, 3), ({"containers": [asking(2)]}, 1)]
    assert gang_resources(members) == {"cpu": "3500m"}


def test_volcano_holds_pods_until_it_has_admitted_their_group():
    def waiting(status):
        return Volcano().why_not_admitted(
            OwnedObject(resource=Volcano.resource, namespace="n", name="g", uid="u", content={"status": status})
        )

    full = {"type": "Unschedulable", "status": "True", "message": "queue resource quota insufficient"}
    assert waiting({"phase": "Pending", "conditions": [full]}).message == (
        "Volcano has not admitted PodGroup g to queue default: queue resource quota insufficient"
    )
    assert waiting({"phase": "Inqueue"}) is None
