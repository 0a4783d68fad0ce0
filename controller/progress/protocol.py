"""What a pod sends, and the ways in which it can be refused. No I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from shunter.controller.api.kind import token_audience
from shunter.controller.api.values import JsonObject, format_time, parse_time, shorten
from shunter.informers.resources import Resource

MAX_BODY_BYTES = 65_536
MAX_METRICS = 256
MAX_METRIC_LENGTH = 64
MAX_SECONDS_LEFT = 2**31 - 1

_NAME = r"[a-z0-9][-.a-z0-9]{0,252}"
_PATH = re.compile(rf"(/apis/{_NAME}/{_NAME})/namespaces/({_NAME})/({_NAME})/({_NAME})/status")
_REASONS = {
    403: "Forbidden",
    404: "NotFound",
    408: "Timeout",
    413: "RequestEntityTooLarge",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
}


class RefusalError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    def as_status(self) -> JsonObject:
        reason = _REASONS[self.code]
        return {"metadata": {}, "status": "Failure", "message": str(self), "reason": reason, "code": self.code}


class ReportTarget(NamedTuple):
    """The job that a request's path names."""

    resource: Resource
    namespace: str
    name: str

    @property
    def audience(self) -> str:
        return token_audience(self.resource.api_version, self.resource.kind, self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.namespace}/{self.name}"


def parse_target(method: str, path: str, resources: Iterable[Resource]) -> ReportTarget:
    if method == "POST" and (match := _PATH.fullmatch(path)):
        group_path, namespace, plural, name = match.groups()
        for resource in resources:
            if resource.plural == plural and resource.group_path == group_path:
                return ReportTarget(resource, namespace, name)
    raise RefusalError(404, "reports are POSTed to the address in KUBEFLOW_TRAINER_SERVER_URL; nothing else is served")


def is_object_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None


def parse_bearer(authorization: str) -> str:
    words = authorization.split()
    if len(words) != 2 or words[0].lower() != "bearer":
        raise RefusalError(403, "send 'Authorization: Bearer' with the token in the file KUBEFLOW_TRAINER_SERVER_TOKEN")
    return words[1]


class _Metric(Struct):
    name: str = ""
    value: str = ""


class _Report(Struct, rename="camel", omit_defaults=True):
    progress_percentage: int | None = None
    estimated_remaining_seconds: int | None = None
    metrics: list[_Metric] | None = None
    last_updated_time: str | None = None


class _Body(Struct, rename="camel"):
    trainer_status: _Report | None = None


REPORT_FIELDS = _Report.__struct_encode_fields__
_decode_body = msgspec.json.Decoder(_Body).decode


def parse_report(body: bytes) -> JsonObject | None:
    """Return `trainerStatus` as it will be stored, or None if the body has none.

    The CRD's schema is applied here, because the reply leaves before the API server sees the report.
    """
    try:
        report = _decode_body(body).trainer_status
    except (ValueError, RecursionError) as error:
        raise RefusalError(422, f"the body is not a report: {shorten(str(error), 200)}") from error
    if report is None:
        return None
    _check_range("progressPercentage", report.progress_percentage, 100)
    _check_range("estimatedRemainingSeconds", report.estimated_remaining_seconds, MAX_SECONDS_LEFT)
    _check_metrics(report.metrics or [])
    report.metrics = report.metrics or None
    report.last_updated_time = _whole_utc_seconds(report.last_updated_time)
    stored: JsonObject = msgspec.to_builtins(report)
    return stored


def _invalid(field: str, message: str) -> RefusalError:
    return RefusalError(422, f"trainerStatus.{field}: {message}")


def _check_range(field: str, value: int | None, highest: int) -> None:
    if value is not None and not 0 <= value <= highest:
        raise _invalid(field, f"must be from 0 to {highest}")


def _check_metrics(metrics: list[_Metric]) -> None:
    if len(metrics) > MAX_METRICS:
        raise _invalid("metrics", f"must have at most {MAX_METRICS} items, not {len(metrics)}")
    for index, metric in enumerate(metrics):
        for field, text in (("name", metric.name), ("value", metric.value)):
            if not 1 <= len(text) <= MAX_METRIC_LENGTH:
                rule = f"must have 1 to {MAX_METRIC_LENGTH} characters, not {len(text)}"
                raise _invalid(f"metrics[{index}].{field}", f"{rule} (metric {shorten(metric.name, 80)!r})")


def _whole_utc_seconds(text: str | None) -> str:
    # The API server would refuse a year of fewer than four digits, and takes year 1 for "unset".
    if (moment := parse_time(text)) and moment.year > 1000:
        with suppress(OverflowError):
            return format_time(moment)
    raise _invalid("lastUpdatedTime", "is required, as an RFC 3339 time such as 2030-01-02T03:04:05Z")
