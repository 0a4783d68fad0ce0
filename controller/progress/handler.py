"""Answers one request. The reply never waits for the report to be stored."""

import logging
from collections.abc import Callable, Sequence

import anyio
import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from shunter.controller.api.values import JsonObject
from shunter.controller.progress.protocol import MAX_BODY_BYTES, RefusalError, parse_bearer, parse_report, parse_target
from shunter.controller.progress.senders import Senders
from shunter.controller.progress.tokens import TokenReviewer
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.resources import Resource

log = structlog.get_logger()

BODY_SECONDS = 4.0
_TOO_LARGE = f"a report has at most {MAX_BODY_BYTES} bytes"
# aiohttp logs a traceback for each request that is not HTTP, which anyone could send without end.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class ReportHandler:
    def __init__(
        self,
        resources: Sequence[Resource],
        tokens: TokenReviewer,
        senders: Senders,
        writer: ReportWriter,
        on_report: Callable[[int], None],
    ) -> None:
        self._resources = resources
        self._tokens = tokens
        self._senders = senders
        self._writer = writer
        self._on_report = on_report

    def http_server(self) -> web.Server:
        return web.Server(
            self._answer, access_log=None, logger=_SILENT, auto_decompress=False, handler_cancellation=True
        )

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        try:
            code, reply = 200, await self._accept(request)
        except RefusalError as refusal:
            code, reply = refusal.code, refusal.as_status()
            log.debug("report_refused", code=code, error=str(refusal), peer=request.remote)
        except Exception:
            log.exception("report_failed")
            code, reply = 500, RefusalError(500, "the report could not be handled; see the operator's log").as_status()
        self._on_report(code)
        response = web.Response(status=code, body=msgspec.json.encode(reply), content_type="application/json")
        response.force_close()
        return response

    async def _accept(self, request: web.BaseRequest) -> JsonObject:
        """The order of these checks is part of the protocol."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise RefusalError(413, _TOO_LARGE)
        target = parse_target(request.method, request.rel_url.raw_path, self._resources)
        identity = await self._tokens.identify(target, parse_bearer(request.headers.get("Authorization", "")))
        pod = await self._senders.live_pod(target, identity)
        report = parse_report(await _read_body(request))
        if report is None:
            return {}
        self._writer.submit(target, await self._senders.job_of(target, pod), pod, report)
        return {"trainerStatus": report}


async def _read_body(request: web.BaseRequest) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(BODY_SECONDS):
            while chunk := await request.content.readany():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise RefusalError(422, _TOO_LARGE)
    except TimeoutError as error:
        raise RefusalError(408, f"the body did not arrive within {BODY_SECONDS:g} seconds") from error
    except (OSError, HttpProcessingError, web.RequestPayloadError) as error:
        raise RefusalError(422, "the body was cut short or badly framed") from error
    return bytes(body)
