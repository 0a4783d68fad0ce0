"""The status server: takes progress reports from pods, and stores them in their jobs' `status.trainerStatus`."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import anyio
import structlog
from yarl import URL

from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.progress.auth import FindJob, FindPod, Senders, TokenReviewer
from shunter.controller.progress.server import Listener, Protocols, ReportHandler, listen
from shunter.controller.progress.tls_secret import TlsSecret
from shunter.controller.progress.writer import WRITE_INTERVAL_SECONDS, WRITES_PER_SECOND, ReportWriter
from shunter.informers.client import ApiClient
from shunter.informers.resources import Resource
from shunter.metrics.address import parse_bind_address
from shunter.metrics.open_files import connection_limits

log = structlog.get_logger()

_FLUSH_SECONDS = 5.0
_SECRET_RETRY_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class ProgressConfig:
    """Raises ValueError for a bad address or URL."""

    bind_address: str
    service: str
    namespace: str
    secret: str
    secret_external: bool = False
    url: str = ""
    """Where pods find us, if not at the Service."""
    write_interval: float = WRITE_INTERVAL_SECONDS
    """Seconds between two writes to one job."""
    writes_per_second: float = WRITES_PER_SECOND
    """For all jobs together."""
    secret_poll_interval: float = 30.0

    def __post_init__(self) -> None:
        url = URL(self.base_url)
        if url.scheme != "https" or not url.raw_host or url.user or url.query_string or url.fragment:
            raise ValueError(f"{self.base_url!r} is not a URL for the status server; write it like https://host:10443")

    @property
    def address(self) -> tuple[str | None, int]:
        address = parse_bind_address(self.bind_address)
        if address is None:
            raise ValueError("the status server needs an address to listen on, such as :10443")
        return address

    @property
    def service_host(self) -> str:
        return f"{self.service}.{self.namespace}.svc"

    @property
    def base_url(self) -> str:
        _, port = self.address
        return self.url.rstrip("/") or f"https://{self.service_host}:{port}"


class ProgressService:
    """Runs on every replica. It paces its own requests, so `client` needs no rate limit, and must have no write guard.

    `find_job` and `find_pod` read caches that may lag. `on_report` gets each reply's HTTP code.
    """

    def __init__(
        self,
        config: ProgressConfig,
        client: ApiClient,
        *,
        resources: Sequence[Resource],
        find_job: FindJob,
        find_pod: FindPod,
        on_endpoint_change: Callable[[], None],
        on_report: Callable[[int], None],
        now: Callable[[], datetime],
        other_protocols: Protocols | None = None,
    ) -> None:
        self._other_protocols = other_protocols or {}
        self._config = config
        self._client = client
        self._resources = resources
        self._find_job = find_job
        self._senders = Senders(client, find_job, find_pod, now)
        self._on_endpoint_change = on_endpoint_change
        self._on_report = on_report
        self._now = now
        self._base_url = config.base_url
        hosts = [config.service_host, str(URL(self._base_url).raw_host)]
        self._secret = TlsSecret(
            client,
            config.namespace,
            config.secret,
            hosts=hosts,
            external=config.secret_external,
            now=now,
            protocols=list(self._other_protocols),
        )
        self._ready = anyio.Event()
        self.writer: ReportWriter
        """Set by the time that it is ready."""

    @property
    def endpoint(self) -> StatusEndpoint:
        secret = self._secret
        return StatusEndpoint(
            base_url=self._base_url, ca=secret.ca, error=secret.error, serving_since=secret.serving_since
        )

    async def wait_ready(self) -> None:
        """Return after the first attempt to load or make the Secret, whether or not it worked."""
        await self._ready.wait()

    async def run(self) -> None:
        """Serve until cancelled, then store the reports still unwritten. Raises BindError if the port is taken."""
        with listen(*self._config.address) as listening:
            log.info("status_server_listening", address=self._config.bind_address, url=self._base_url)
            accepting = anyio.CancelScope()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._serve, listening, accepting)
                tasks.start_soon(self._follow_secret)
                try:
                    await anyio.sleep_forever()
                finally:
                    accepting.cancel()

    async def _follow_secret(self) -> None:
        # Polled, since a watch would need the right to list every Secret in our namespace.
        while True:
            before = self.endpoint
            await self._secret.refresh()
            self._ready.set()
            if self.endpoint != before:
                self._on_endpoint_change()
            interval = self._config.secret_poll_interval
            await anyio.sleep(interval if self._secret.context else min(interval, _SECRET_RETRY_SECONDS))

    async def _serve(self, listening: socket.socket, accepting: anyio.CancelScope) -> None:
        """Stops in order, once `accepting` is cancelled: first the requests under way, then the writes."""
        config = self._config
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                tokens = TokenReviewer(self._client, tasks, self._now)
                writer = self.writer = ReportWriter(
                    self._client,
                    tasks,
                    self._find_job,
                    interval=config.write_interval,
                    writes_per_second=config.writes_per_second,
                    now=self._now,
                )
                handler = ReportHandler(self._resources, tokens, self._senders, writer, self._on_report)
                with accepting:
                    await Listener(
                        listening,
                        handler.http_server(),
                        lambda: self._secret.context,
                        self._other_protocols,
                        connection_limits().reports,
                    ).run()
                tasks.cancel_scope.cancel()
            with anyio.move_on_after(_FLUSH_SECONDS):
                await writer.flush()
