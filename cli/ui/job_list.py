"""Which jobs the list shows, and in what order."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, Self
from urllib.parse import urlencode

from aiohttp import web

from shunter.controller.api.ledger import Phase
from shunter.controller.api.values import parse_count, parse_time, shorten
from shunter.controller.view.job import CRASH_LOOP, NEW, UNKNOWN, JobView
from shunter.controller.view.job_report import JobReport

PAGE_SIZE = 100
STATES = (
    *(CRASH_LOOP, Phase.RESTARTING, Phase.WAITING, Phase.RUNNING, NEW, UNKNOWN),
    *(Phase.SUSPENDED, Phase.FAILED, Phase.SUCCEEDED),
)
"""Live jobs come before those that have ended, and those in trouble before the others."""

# Each order begins with what a reader is likely to look for, and puts unknown values last.
_ORDERS: dict[str, Callable[[JobView], Any]] = {
    "state": lambda view: STATES.index(view.shown_state),
    "name": lambda view: view.found.name,
    "gpus": lambda view: -(view.held_gpus or 0),
    "goodput": lambda view: 2 if (share := JobReport(view).goodput) is None else share,
    "age": lambda view: view.seconds_since(parse_time(view.found.body["metadata"].get("creationTimestamp"))),
}


@dataclass(frozen=True, slots=True)
class JobQuery:
    """The list's address holds all of this, so that it can be bookmarked and needs no script."""

    q: str = ""
    state: str = ""
    sort: str = ""
    page: int = 1

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> Self:
        for name, known in (("state", STATES), ("sort", tuple(_ORDERS))):
            if (value := query.get(name)) and value not in known:
                raise web.HTTPBadRequest(text=f"{shorten(value, 60)!r} is no {name}. Use one of {', '.join(known)}.")
        if not (page := parse_count(query.get("page", "1"))):
            raise web.HTTPBadRequest(text="The page must be a whole number from 1 up.")
        return cls(query.get("q", ""), query.get("state", ""), query.get("sort", ""), page)

    def link(self, **changes: object) -> str:
        """Any change but that of the page leads to the first page."""
        fields = {"q": self.q, "state": self.state, "sort": self.sort} | changes
        return "?" + urlencode({name: value for name, value in fields.items() if value})

    def matches(self, view: JobView) -> bool:
        """Every word must be in the job's namespace, kind, name, state or reason."""
        text = f"{view.found.namespace}/{view.found.reference} {view.shown_state} {view.reason}".lower()
        return all(word in text for word in self.q.lower().split())


class JobList:
    def __init__(self, views: Iterable[JobView], query: JobQuery) -> None:
        matching = list(filter(query.matches, views))
        counts = Counter(view.shown_state for view in matching)
        self.counts = {state: counts[state] for state in STATES if counts[state] or state == query.state}
        chosen = [view for view in matching if query.state in ("", view.shown_state)]
        order = _ORDERS[query.sort or "state"]
        chosen.sort(key=lambda view: (order(view), view.found.namespace, view.found.name, view.found.reference))
        self.total = len(chosen)
        self.pages = max(ceil(self.total / PAGE_SIZE), 1)
        self.page = min(query.page, self.pages)
        self.skipped = (self.page - 1) * PAGE_SIZE
        self.reports = [JobReport(view) for view in chosen[self.skipped : self.skipped + PAGE_SIZE]]
