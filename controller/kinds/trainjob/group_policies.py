"""A group's `successPolicy` and `podFailurePolicy`, and the `failurePolicy` that acts on failed groups."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import re2

from shunter.controller.api.description import (
    EarlySuccess,
    FailureDecision,
    FailurePolicyAction,
    GroupFailure,
    PodFailureAction,
    PodFailureDecision,
)
from shunter.controller.api.ledger import Failure
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import counted, shorten
from shunter.controller.kinds.trainjob.names import role_of
from shunter.controller.kinds.trainjob.runtime_spec import FailurePolicy, FailureRule, PodFailureRule, SuccessRule

_POD_ACTIONS = {
    "FailJob": PodFailureAction.FAIL_GROUP,
    "FailIndex": PodFailureAction.FAIL_INDEX,
    "Ignore": PodFailureAction.IGNORE,
    "Count": PodFailureAction.COUNT,
}
_JOB_ACTIONS = {
    "FailJobSet": FailurePolicyAction.FAIL,
    "RestartJobSet": FailurePolicyAction.RESTART_JOB,
    "RestartJob": FailurePolicyAction.RESTART_GROUP,
}
_FREE_OF_CHARGE = "AndIgnoreMaxRestarts"

# RE2 is the dialect that runtimes are written in, and it takes linear time whatever the pattern.
_PATTERN_OPTIONS = re2.Options()
_PATTERN_OPTIONS.log_errors = False
_PATTERN_OPTIONS.max_mem = 1 << 18
_RUN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def pod_failure_policy(
    rules: Sequence[PodFailureRule], sidecars: Collection[str], failure: Failure, pod: Pod | None
) -> PodFailureDecision:
    """The first rule that matches decides. A failure that none matches is counted, as is one without a pod."""
    for position, rule in enumerate(rules):
        if pod and (evidence := _evidence(rule, pod, sidecars)):
            # Failure policies match these words, which are those of Kubernetes' Job.
            message = f"{evidence} matching {rule.action} rule at index {position}"
            return PodFailureDecision(_POD_ACTIONS[rule.action], "PodFailurePolicy", message)
    return PodFailureDecision(PodFailureAction.COUNT)


def _evidence(rule: PodFailureRule, pod: Pod, sidecars: Collection[str]) -> str | None:
    if codes := rule.on_exit_codes:
        for container in (*pod.containers, *pod.init_containers):
            # A sidecar exits with an error when we stop it. That must match no rule, unless the rule names the sidecar.
            covered = container.name == codes.container_name if codes.container_name else container.name not in sidecars
            code = container.state.terminated.exit_code if container.state.terminated else 0
            if covered and code and (code in codes.values) == (codes.operator == "In"):
                return f"Container {container.name} for pod {pod.namespace}/{pod.name} failed with exit code {code}"
    for pattern in rule.on_pod_conditions:
        if pod.condition(pattern.type, pattern.status):
            return f"Pod {pod.namespace}/{pod.name} has condition {pattern.type}"
    return None


def failure_policy(policy: FailurePolicy | None, failures: Sequence[GroupFailure]) -> FailureDecision:
    """The first rule that matches any failed group acts, on the earliest group that it matches."""
    if policy is None:
        return FailureDecision(FailurePolicyAction.FAIL, failures[0], "FailedJobs")
    matches = ((rule.action, failure) for rule in policy.rules for failure in failures if _matches(rule, failure))
    name, failure = next(matches, ("RestartJobSet", failures[0]))
    action = _JOB_ACTIONS[name.removesuffix(_FREE_OF_CHARGE)]
    return FailureDecision(action, failure, f"{name}FailurePolicyAction", charged=not name.endswith(_FREE_OF_CHARGE))


def _matches(rule: FailureRule, failure: GroupFailure) -> bool:
    reasons, roles = rule.on_job_failure_reasons, rule.target_replicated_jobs
    if (reasons and failure.reason not in reasons) or (roles and role_of(failure.group) not in roles):
        return False
    patterns = rule.on_job_failure_message_patterns
    return not patterns or any(not pattern_error(text) and _compile(text).search(failure.message) for text in patterns)


def pattern_error(pattern: str) -> str | None:
    try:
        _compile(pattern)
    except re2.error as error:
        (detail,) = error.args
        return shorten(detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail), 100)
    return None


def _compile(pattern: str) -> Any:
    return re2.compile(pattern, _PATTERN_OPTIONS)


def early_success(rule: SuccessRule, size: int) -> EarlySuccess:
    """Raises ValueError if a group of this size cannot meet the rule."""
    if rule.succeeded_indexes is None and rule.succeeded_count is None:
        raise ValueError("give succeededIndexes, succeededCount or both")
    indexes = None if rule.succeeded_indexes is None else frozenset(_indexes(rule.succeeded_indexes, size))
    available = size if indexes is None else len(indexes)
    needed = rule.succeeded_count or available
    if needed > available:
        raise ValueError(f"succeededCount is {needed}, but the rule covers only {counted(available, 'pod')}")
    return EarlySuccess(needed, indexes)


def usable_rules(rules: Sequence[SuccessRule], size: int) -> Iterator[EarlySuccess]:
    for rule in rules:
        with suppress(ValueError):
            yield early_success(rule, size)


def _indexes(text: str, size: int) -> Iterator[int]:
    lowest = 0
    for run in text.split(","):
        match = _RUN.fullmatch(run)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (-1, -1)
        if not lowest <= first <= last < size:
            raise ValueError(
                f"succeededIndexes has {shorten(run, 20)!r}; list rising indexes from 0 to {size - 1}, like 0,2-3"
            )
        yield from range(first, last + 1)
        lowest = last + 1
