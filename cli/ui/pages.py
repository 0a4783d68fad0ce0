"""The addresses that the server answers, and what each page is made from."""

import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from shunter.cli.jobs.finding import kind_names, where
from shunter.cli.jobs.session import Session
from shunter.cli.ui.job_cache import JobCache
from shunter.cli.ui.job_details import faults_of, ranks_of, ranks_to_show, suggestions_of
from shunter.cli.ui.job_list import JobList, JobQuery
from shunter.cli.ui.log_panel import log_panel
from shunter.cli.ui.log_tails import LogTails
from shunter.cli.ui.rendering import template_environment
from shunter.cli.ui.timeline import TimelineBar
from shunter.controller.view.cluster_report import ClusterReport
from shunter.controller.view.explanation import explain
from shunter.controller.view.job_report import JobReport
from shunter.controller.view.settings import setting_notes, settings_in_force

_Page = Callable[[web.Request], Awaitable[web.Response]]


class Pages:
    def __init__(self, session: Session, root: str, jobs: JobCache, logs: LogTails) -> None:
        """`root` begins every path."""
        self._session, self._root, self._jobs, self._logs = session, root, jobs, logs
        self._templates = template_environment()
        self._templates.globals.update(
            root=root,
            server_id=secrets.token_hex(16),
            context=session.target.context,
            namespace=jobs.scope.namespace,
            where=where(jobs.scope.namespace),
            forbidden_kinds=kind_names(jobs.scope.forbidden),
        )

    def routes(self) -> list[web.AbstractRouteDef]:
        pages: dict[str, _Page] = {
            "/": self._job_list,
            "/cluster": self._cluster,
            "/jobs/{key:.+}": self._job,
            "{other:.*}": self._unknown,
        }
        static = web.static(f"{self._root}/static", Path(__file__).with_name("static"))
        return [static, *(web.get(self._root + path, self._explaining_refusals(page)) for path, page in pages.items())]

    async def _job_list(self, request: web.Request) -> web.Response:
        query, views = JobQuery.parse(request.query), await self._jobs.views()
        return self._render("jobs.html", query=query, jobs=JobList(views.values(), query), job_count=len(views))

    async def _cluster(self, _: web.Request) -> web.Response:
        return self._render("cluster.html", report=ClusterReport.of((await self._jobs.views()).values()))

    async def _job(self, request: web.Request) -> web.Response:
        key, views = request.match_info["key"], await self._jobs.views()
        if not (view := views.get(key) or self._jobs.deleted.get(key)):
            raise web.HTTPNotFound(text=f"There is no job {key} {where(self._jobs.scope.namespace)}.")
        deleted, ledger = key not in views, view.state.ledger
        report, explanation, ranks = JobReport(view), explain(view), ranks_of(view)
        return self._render(
            "job.html",
            HTTPStatus.GONE if deleted else HTTPStatus.OK,
            view=view,
            deleted=deleted,
            report=report,
            explanation=explanation,
            suggestions=suggestions_of(explanation, self._session.target_for(view.found.namespace)),
            bar=TimelineBar(report.segments),
            faults=faults_of(report),
            ranks=ranks_to_show(ranks),
            rank_count=len(ranks),
            logs=None if deleted else await log_panel(view, ranks, request.query, self._logs),
            settings=settings_in_force(ledger),
            setting_notes=list(setting_notes(ledger)),
        )

    async def _unknown(self, request: web.Request) -> web.Response:
        if request.path == self._root:
            raise web.HTTPFound(f"{self._root}/")
        raise web.HTTPNotFound(text="There is no such page.")

    def _explaining_refusals(self, page: _Page) -> _Page:
        async def handle(request: web.Request) -> web.Response:
            try:
                return await page(request)
            except web.HTTPClientError as refusal:
                return self._render("refusal.html", refusal.status, refusal=refusal)

        return handle

    def _render(self, template: str, status: int = HTTPStatus.OK, **values: object) -> web.Response:
        shared = {"lost_at": self._jobs.lost_at, "now": datetime.now(UTC), "may_list_pods": self._jobs.may_list_pods}
        text = self._templates.get_template(template).render(shared | values)
        return web.Response(text=text, status=status, content_type="text/html")
