"""The operator as a process: logging, the connection, the probes and signals."""

import gc
import logging
import signal
import sys

import anyio
import click
import structlog

from shunter.cli.heap import trim_periodically
from shunter.cli.operator_config import Flags, operator_config
from shunter.controller.api.gang import provider_for_scheduler
from shunter.controller.operator import Operator
from shunter.controller.sync.discovery import ServedApis
from shunter.controller.sync.leader import LeadershipLostError
from shunter.informers.client import ApiClient
from shunter.informers.connection import ConfigError, Connection, connect
from shunter.informers.errors import ApiError
from shunter.informers.resources import Resource
from shunter.informers.transport import TransportError
from shunter.metrics.server import BindError, parse_bind_address, serve_probes

log = structlog.get_logger()

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_FATAL = (ConfigError, BindError, OSError, LeadershipLostError, click.ClickException)


def serve(flags: Flags, webhook_flags: list[str]) -> None:
    configure_logging(flags["log_format"], flags["log_level"])
    for name in ("metrics_bind_address", "health_probe_bind_address"):
        try:
            parse_bind_address(flags[name])
        except ValueError as error:
            raise click.UsageError(f"--{name.replace('_', '-')}: {error}") from error
    operator_config(flags, None)  # A bad flag is reported even where no cluster can be found.
    if webhook_flags:
        log.warning("flags_ignored", flags=webhook_flags, why="Shunter has no webhooks")

    # The caches are large and hold no cycles; the default thresholds would walk them again and again.
    # The last threshold stays low, or cycles that outlive two collections would pile up for some 20,000 jobs. Python
    # still makes a full collection only once the oldest generation has grown by a quarter.
    gc.freeze()
    gc.set_threshold(20_000, 20, 1)
    fatal: BaseException | None = None
    try:
        anyio.run(_serve, flags, backend_options={"use_uvloop": True})
    except* _FATAL as errors:
        fatal = errors
    while isinstance(fatal, BaseExceptionGroup):
        fatal = fatal.exceptions[0]
    if fatal:
        log.error("stopped", why=str(fatal))
        sys.exit(1)
    log.info("stopped")


def configure_logging(style: str, level: str) -> None:
    name = "debug" if level.isdigit() else {"warn": "warning", "panic": "error"}.get(level.lower(), level.lower())
    if name not in _LEVELS:
        raise click.UsageError(f"--log-level: {level!r} is not one of {', '.join(_LEVELS)}")
    on_terminal = sys.stderr.isatty()
    renderers: list[structlog.typing.Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if style == "console" or (style == "auto" and on_terminal):
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(colors=on_terminal, repr_native_str=True, exception_formatter=plain)]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(_LEVELS[name]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


async def _serve(flags: Flags) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_operate, flags)
            tasks.start_soon(trim_periodically)
            received = await anext(signals)
            log.info("stopping", signal=received.name)
            tasks.cancel_scope.cancel()


async def _operate(flags: Flags) -> None:
    # The pool is larger than the limits of all the operator's clients together, so the Lease never waits for it.
    async with connect(kubeconfig=flags["kubeconfig"], context=flags["context"], pool_size=640) as connection:
        config = operator_config(flags, connection.namespace if connection.in_cluster else None)
        operator = Operator(config, connection)
        async with serve_probes(
            operator.metrics.registry,
            operator.health,
            metrics_address=flags["metrics_bind_address"],
            health_address=flags["health_probe_bind_address"],
        ):
            log.info("starting", server=connection.server, namespaces=list(config.namespaces) or "all")
            if provider := provider_for_scheduler(config.options.gang_scheduler):
                await _require_pod_groups(connection, provider.resource)
            await operator.run()


async def _require_pod_groups(connection: Connection, resource: Resource) -> None:
    while True:
        try:
            if await ServedApis(ApiClient(connection)).serves(resource):
                return
            raise click.ClickException(f"--gang-scheduler-name needs the PodGroup CRD of {resource.api_version}")
        except (ApiError, TransportError) as error:
            log.warning("discovery_failed", error=str(error))
            await anyio.sleep(1)
