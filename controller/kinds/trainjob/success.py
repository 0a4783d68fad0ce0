"""A group's `successPolicy`: the pods that are enough."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shunter.controller.api.description import EarlySuccess
from shunter.controller.api.values import counted, shorten
from shunter.controller.kinds.trainjob.runtime_spec import SuccessRule

_RUN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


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
