"""What a job's stored progress report says."""

import re

from shunter.controller.api.state import peek_ledger, progress_report, report_id
from shunter.controller.api.steps import whole_metric
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.log_tail import one_line

_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)


def made_progress(old: JsonObject, new: JsonObject) -> bool:
    """Whether the report in the new version of a job restarts the progress timeout."""
    before, after = progress_report(old), progress_report(new)
    if before == after:
        return False
    first_of_attempt = not before or peek_ledger(old).get("staleReport") == report_id(old)
    # A hung job may go on sending the same figures with a new time, so the time alone is no progress.
    return first_of_attempt or before | {"lastUpdatedTime": ""} != after | {"lastUpdatedTime": ""}


def has_recovered_further(old: JsonObject, new: JsonObject) -> bool:
    """Whether a restarted job has done its first step, or has caught up. Its usage moves to the next bucket then."""
    before, after = (peek_ledger(each).get("steps") or {} for each in (old, new))
    restarted = len((peek_ledger(new).get("usage") or {}).get("attempts") or ()) > 1
    return restarted and bool(after.keys() - before.keys())


def _metrics(report: JsonObject) -> dict[str, str]:
    return {str(each.get("name")): str(each.get("value")) for each in report.get("metrics") or ()}


def position(report: JsonObject) -> int:
    """Return the step if the report has one, and otherwise its percentage."""
    return whole_metric(report, "step") or report.get("progressPercentage") or 0


def non_finite_loss(report: JsonObject) -> str:
    """Return a text like "loss is nan", or nothing. Other metrics, such as a gradient norm, may overflow by design."""
    losses = ((name, value) for name, value in _metrics(report).items() if "loss" in name.lower())
    return next((one_line(f"{name} is {value}") for name, value in losses if _NOT_FINITE.fullmatch(value.strip())), "")
