"""The jobs of a namespace or a cluster, once or as they change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Group
from rich.live import Live

from shunter.cli.jobs.finding import Found, kind_names, survey, where
from shunter.cli.jobs.reading import Reader
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.table import Table
from shunter.cli.jobs.terminal import console, print_data, remark, say
from shunter.cli.jobs.tracking import Tracker
from shunter.cli.jobs.view import JobView
from shunter.controller.api.kind import Kind
from shunter.controller.api.values import JsonObject


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    kinds: Sequence[Kind]
    everywhere: bool = False
    selector: str | None = None
    output: str | None = None
    header: bool = True
    watch: bool = False

    async def show(self, session: Session) -> None:
        namespace = None if self.everywhere else session.namespace
        listed = await survey(
            self.kinds,
            namespace,
            lambda kind: session.client.list(kind.resource, namespace, label_selector=self.selector),
        )
        if listed.forbidden:
            remark(f"Not shown, for lack of permission: {kind_names(listed.forbidden)}")
        screen = console()
        table = Table(self.everywhere, self.output == "wide", bars=screen.is_terminal and not screen.options.ascii_only)
        if self.watch:
            tracker = Tracker(session, list(listed.answers), namespace, label_selector=self.selector)
            async with tracker.running():
                redraws = screen.is_interactive and self.output in (None, "wide")
                await (self._redraw(tracker, table) if redraws else self._print_changes(tracker, table))
            return

        jobs = _in_order(Found(kind, body) for kind, bodies in listed.answers.items() for body in bodies)
        views = await Reader(session, namespace).views(jobs)
        if self.output in ("json", "yaml"):
            print_data([view.as_data() for view in views], self.output)
        elif views:
            self._print(views, table, header=self.header)
        else:
            remark(f"No jobs {where(namespace)}" + (f" match {self.selector}." if self.selector else "."), "")

    def _print(self, views: Sequence[JobView], table: Table, *, header: bool) -> None:
        if self.output in (None, "wide"):
            for line in table.lines(views, header=header):
                console().print(line)
        for view in views:
            if self.output == "name":
                say(view.found.reference)
            elif self.output in ("json", "yaml"):
                print_data(view.as_data(), self.output)

    async def _redraw(self, tracker: Tracker, table: Table) -> None:
        with Live(console=console(), auto_refresh=False) as live:
            while True:
                views = await tracker.views(lambda: _in_order(tracker.jobs()))
                live.update(Group(*table.lines(views, header=self.header)), refresh=True)
                await tracker.next_change()

    async def _print_changes(self, tracker: Tracker, table: Table) -> None:
        shown: dict[str, JobView] = {}
        header = self.header
        while True:
            views = {view.found.uid: view for view in await tracker.views(lambda: _in_order(tracker.jobs()))}
            changed = [view for uid, view in views.items() if uid not in shown or _news(view) != _news(shown[uid])]
            if changed:
                self._print(changed, table, header=header)
                header = False
            for uid in shown.keys() - views.keys():
                remark(f"{shown[uid].found.reference} is gone")
            shown = views
            await tracker.next_change()


def _news(view: JobView) -> JsonObject:
    """What counts as a change: not the passing of time."""
    return view.as_data() | {"secondsLeft": None}


def _in_order(jobs: Iterable[Found]) -> list[Found]:
    return sorted(jobs, key=lambda found: (found.namespace, found.name, found.reference))
