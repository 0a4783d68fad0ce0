"""The jobs of a namespace or a cluster, once or as they change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Group
from rich.live import Live

from shunter.cli.jobs.finding import KindResults, ask_each_kind, kind_names, where
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.table import Table
from shunter.cli.jobs.terminal import console, print_data, remark, say
from shunter.cli.jobs.watching import JobWatcher
from shunter.controller.api.kind import Kind
from shunter.controller.decoding import decode_compactly
from shunter.controller.view.job import FoundJob, JobView
from shunter.controller.view.reader import ViewReader
from shunter.informers.objects import Document
from shunter.informers.paging import ListQuery, read_list


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    kinds: Sequence[Kind]
    everywhere: bool = False
    selector: str | None = None
    output: str | None = None
    header: bool = True
    watch: bool = False

    async def show(self, session: Session) -> None:
        namespace = self.namespace(session)
        listed = await self._list(session, namespace)
        screen = console()
        table = Table(self.everywhere, self.output == "wide", bars=screen.is_terminal and not screen.options.ascii_only)
        if self.watch:
            watcher = JobWatcher(session, list(listed.answers), namespace, label_selector=self.selector)
            async with watcher.running():
                redraws = screen.is_interactive and self.output in (None, "wide")
                await (self._redraw(watcher, table) if redraws else self._print_changes(watcher, table))
            return

        jobs = _jobs_in(listed)
        views = await ViewReader(session.client, namespace).each_view(jobs)
        if self.output in ("json", "yaml"):
            print_data([view.as_data() for view in views], self.output)
        elif jobs:
            self._print(views, table, header=self.header)
        else:
            self.remark_on_no_jobs(session)

    async def views(self, session: Session) -> list[JobView]:
        namespace = self.namespace(session)
        return await ViewReader(session.client, namespace).views(_jobs_in(await self._list(session, namespace)))

    def namespace(self, session: Session) -> str | None:
        return None if self.everywhere else session.namespace

    def remark_on_no_jobs(self, session: Session) -> None:
        remark(f"No jobs {where(self.namespace(session))}" + (f" match {self.selector}." if self.selector else "."), "")

    async def _list(self, session: Session, namespace: str | None) -> KindResults[list[Document]]:
        async def jobs_of(kind: Kind) -> list[Document]:
            query = ListQuery(kind.resource, namespace, self.selector)
            if self.watch:
                # The watch makes its own list, and needs to know only which kinds it may follow.
                await session.client.send(query.request({"limit": "1"}, timeout=30))
                return []
            return (await read_list(session.client.send, query, partial(decode_compactly, kind)))[0]

        listed = await ask_each_kind(self.kinds, namespace, jobs_of)
        if listed.forbidden:
            remark(f"Not shown, for lack of permission: {kind_names(listed.forbidden)}")
        return listed

    def _print(self, views: Iterable[JobView], table: Table, *, header: bool) -> None:
        if self.output in (None, "wide"):
            for line in table.each_line(views, header=header):
                console().print(line)
        elif self.output == "name":
            for view in views:
                say(view.found.reference)
        else:
            for view in views:
                print_data(view.as_data(), self.output)

    async def _redraw(self, watcher: JobWatcher, table: Table) -> None:
        with Live(console=console(), auto_refresh=False) as live:
            while True:
                views = await watcher.views(lambda: _in_order(watcher.jobs()))
                live.update(Group(*table.lines(views, header=self.header)), refresh=True)
                await watcher.next_change()

    async def _print_changes(self, watcher: JobWatcher, table: Table) -> None:
        shown: dict[str, JobView] = {}
        header = self.header
        while True:
            views = {view.found.uid: view for view in await watcher.views(lambda: _in_order(watcher.jobs()))}
            changed = [view for uid, view in views.items() if uid not in shown or _has_news(shown[uid], view)]
            if changed:
                self._print(changed, table, header=header)
                header = False
            for uid in shown.keys() - views.keys():
                remark(f"{shown[uid].found.reference} is gone")
            shown = views
            await watcher.next_change()


def _jobs_in(listed: KindResults[list[Document]]) -> list[FoundJob]:
    return _in_order(FoundJob(kind, job) for kind, documents in listed.answers.items() for job in documents)


def _has_news(before: JobView, after: JobView) -> bool:
    """The passing of time does not count."""
    if after.state.terminal and before.found.source is after.found.source and before.pods == after.pods:
        return False
    return before.as_data() | {"secondsLeft": None} != after.as_data() | {"secondsLeft": None}


def _in_order(jobs: Iterable[FoundJob]) -> list[FoundJob]:
    return sorted(jobs, key=lambda found: (found.namespace, found.name, found.reference))
