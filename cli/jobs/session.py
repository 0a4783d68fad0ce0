"""A command's connection to the cluster, and the one line that each way of failing gets."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import structlog

from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import CommandError, warn
from shunter.controller.api.values import is_dns_label
from shunter.informers.client import ApiClient
from shunter.informers.connection import ConfigError, connect
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.transport import TransportError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Session:
    client: ApiClient
    namespace: str
    target: Target
    lasting: bool = True
    """Whether the cluster outlives the command."""

    def target_for(self, namespace: str) -> Target | None:
        """Return the flags that a suggested command needs, if a later command can work at all."""
        named = namespace if self.target.namespace or namespace != self.namespace else None
        return replace(self.target, namespace=named) if self.lasting else None


def run(target: Target, work: Callable[[Session], Awaitable[T]]) -> T:
    return asyncio.run(in_session(target, work))


async def in_session(target: Target, work: Callable[[Session], Awaitable[T]]) -> T:
    structlog.configure(processors=[_Warnings()], wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    try:
        async with connect(kubeconfig=target.kubeconfig, context=target.context) as connection:
            namespace = target.namespace or connection.namespace or "default"
            if not is_dns_label(namespace):
                raise CommandError(f"{namespace[:70]!r} is not a namespace; use lower-case letters, digits and '-'")
            return await work(Session(ApiClient(connection), namespace, target))
    except Exception as error:
        raise _for_the_user(error) from None


def _for_the_user(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    match error:
        case ConfigError():
            return CommandError(f"no cluster: {error}")
        case TransportError():
            return CommandError(f"cannot reach the cluster: {error}")
        case ForbiddenError():
            return CommandError(f"no permission: {error.message}")
        case ApiError(status=401):
            return CommandError("the cluster does not accept your credentials; log in again")
        case ApiError():
            return CommandError(str(error))
    return error


class _Warnings:
    """Shows what the informers log while they retry. They all meet the same outage, which is told once."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, logger: object, level: str, record: MutableMapping[str, Any]) -> NoReturn:
        text = f"{record['event'].replace('_', ' ')}: {record.get('error') or record.get('object')}"
        if text != self._last:
            self._last = text
            warn(text)
        raise structlog.DropEvent
