"""Kubernetes quantities, and what a pod asks of its node."""

import re
from collections.abc import Iterable, Mapping
from decimal import ROUND_CEILING, Decimal

from shunter.controller.api.values import JsonObject, shorten

Amounts = dict[str, Decimal]
"""By resource name."""

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,3}))?", re.ASCII)
_BINARY = {f"{letter}i": Decimal(1024**power) for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {letter: Decimal(10) ** (3 * power) for power, letter in enumerate("num kMGTPE", start=-3)}
_LONGEST = 64
_LARGEST = Decimal(2**63 - 1)

# Whole names, because `nvidia.com/gpumem` and its like measure a share of a device rather than a count.
_GPU_NAMES = re.compile(
    r"""
    (?!koordinator\.sh/)[^/]+/[pv]?gpu(\.shared)?  # Most vendors. Koordinator counts in percent.
    | nvidia\.com/mig-.+
    | nvidia\.com/(?!.*NVSWITCH)[A-Z].*            # Named after the model, as for virtual machines.
    | amd\.com/[sdtqc]px_nps[0-9]                  # Partitions.
    | gpu\.intel\.com/(i915|xe)
    | aliyun\.com/gpu-count
    | volcano\.sh/vgpu-number
    | deviceclass\.resource\.kubernetes\.io/(gpu|mig)\..+
    """,
    re.VERBOSE,
)
_OTHER_DEVICE_NAMES = re.compile(
    r"""
    habana\.ai/gaudi
    | google\.com/tpu
    | aws\.amazon\.com/neuroncore
    | huawei\.com/Ascend[0-9]+[A-Z]?[0-9]?
    | cambricon\.com/mlu[0-9]*
    | hygon\.com/dcu(num)?
    """,
    re.VERBOSE,
)


def parse_quantity(text: object) -> Decimal:
    """Return the value of `500m`, `2Gi`, `1e3` or a JSON number. Raises ValueError."""
    written = str(text)
    match = _QUANTITY.fullmatch(written) if len(written) <= _LONGEST else None
    if not match:
        raise ValueError(f"{shorten(written, 40)!r} is not a quantity; write it like 2, 500m or 16Gi")
    number, suffix, exponent = match.groups()
    value = Decimal(number).scaleb(int(exponent or 0))
    if suffix:
        value *= _BINARY.get(suffix) or _DECIMAL[suffix]
    if abs(value) > _LARGEST:
        raise ValueError(f"{shorten(written, 40)!r} is too large for a quantity")
    return value


def quantity_error(text: object) -> str | None:
    """Say why this cannot be an amount of a resource, if it cannot."""
    try:
        return "must not be negative" if parse_quantity(text) < 0 else None
    except ValueError as error:
        return str(error)


def format_quantity(value: Decimal, *, binary: bool = False) -> str:
    """Write a value as Kubernetes would, rounded up to a thousandth. `binary` prefers suffixes such as Gi."""
    whole, thousandths = divmod(millis := int((value * 1000).to_integral_value(ROUND_CEILING)), 1000)
    if thousandths:
        return f"{millis}m"
    if binary and whole:
        for suffix, unit in reversed(_BINARY.items()):
            if whole % int(unit) == 0:
                return f"{whole // int(unit)}{suffix}"
    return str(whole)


def format_amounts(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    def in_bytes(name: str) -> bool:
        return name in ("memory", "storage", "ephemeral-storage") or name.startswith("hugepages-")

    return {name: format_quantity(value, binary=in_bytes(name)) for name, value in sorted(amounts.items())}


def read_amounts(written: object) -> Amounts:
    """Read a map such as `requests`. What is unreadable is left out: the API server will refuse that pod anyway."""
    amounts = {}
    for name, text in written.items() if isinstance(written, dict) else ():
        try:
            amounts[name] = parse_quantity(text)
        except ValueError:
            continue
    return amounts


def add_amounts(parts: Iterable[Mapping[str, Decimal]]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total.get(name, Decimal(0)) + value
    return total


def scale_amounts(amounts: Mapping[str, Decimal], factor: int) -> Amounts:
    return {name: value * factor for name, value in amounts.items()} if factor else {}


def requests_of(resources: JsonObject | None) -> Amounts:
    """Return a container's requests. As in the API server, a limit stands in for each missing request."""
    resources = resources or {}
    return read_amounts(resources.get("limits")) | read_amounts(resources.get("requests"))


def pod_requests(pod_spec: JsonObject) -> Amounts:
    """Return what the scheduler reserves for a pod: the most that it needs at any moment."""
    sidecars: Amounts = {}
    moments = []
    for container in pod_spec.get("initContainers") or ():
        moments.append(add_amounts([sidecars, requests_of(container.get("resources"))]))
        if container.get("restartPolicy") == "Always":
            sidecars = moments[-1]
    containers = (requests_of(container.get("resources")) for container in pod_spec.get("containers") or ())
    moments.append(add_amounts([sidecars, *containers]))

    peak: Amounts = {}
    for moment in moments:
        peak |= {name: max(value, peak.get(name, value)) for name, value in moment.items()}
    whole_pod = pod_spec.get("resources") or {}
    peak = read_amounts(whole_pod.get("limits")) | peak | read_amounts(whole_pod.get("requests"))
    return add_amounts([peak, read_amounts(pod_spec.get("overhead"))])


def is_gpu(resource_name: str) -> bool:
    return _GPU_NAMES.fullmatch(resource_name) is not None


def pod_gpus(pod_spec: JsonObject) -> int:
    return sum(int(amount) for name, amount in pod_requests(pod_spec).items() if is_gpu(name))


def gpu_count(resources: JsonObject | None) -> int:
    """Return how many GPUs a container's `resources` ask for."""
    return _count(resources, _GPU_NAMES)


def device_count(resources: JsonObject | None) -> int:
    """Return how many GPUs they ask for, or else how many accelerators of another sort."""
    return gpu_count(resources) or _count(resources, _OTHER_DEVICE_NAMES)


def _count(resources: JsonObject | None, names: re.Pattern[str]) -> int:
    resources = resources or {}
    requested, limited = (
        sum(
            int(value)
            for name, value in read_amounts(resources.get(key)).items()
            if names.fullmatch(name) and value > 0
        )
        for key in ("requests", "limits")
    )
    return requested or limited
