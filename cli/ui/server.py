"""Starting the server, and handing its secret address to the user."""

import os
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import anyio
import click
from aiohttp import web

from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, remark
from shunter.cli.ui.guards import add_security_headers, guard
from shunter.cli.ui.job_cache import JobCache, find_scope
from shunter.cli.ui.log_tails import LogTails
from shunter.cli.ui.pages import Pages

_LOOPBACK = "127.0.0.1"
_SHUTDOWN_SECONDS = 0.5


class ServerOptions(NamedTuple):
    everywhere: bool = False
    port: int = 0
    opens_browser: bool = False
    aside: bool = False
    """Print the address on standard error, since standard output is for something else."""


async def serve_until_terminated(session: Session, options: ServerOptions) -> None:
    """SIGTERM ends it in order, so that the file with the address is removed."""
    with anyio.open_signal_receiver(signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve, session, options)
            await anext(signals)
            tasks.cancel_scope.cancel()


async def serve(session: Session, options: ServerOptions) -> None:
    """Run until cancelled."""
    async with running_server(session, everywhere=options.everywhere, port=options.port) as address:
        with _forwarding_file(address) as link:
            click.echo(address, err=options.aside)
            remark(f"Paste that address into a browser, or open {link}. Keep it to yourself. Ctrl-C stops it.")
            if options.opens_browser:
                # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
            await anyio.sleep_forever()


@asynccontextmanager
async def running_server(session: Session, *, everywhere: bool = False, port: int = 0) -> AsyncIterator[str]:
    """Give the address, once the jobs have been listed."""
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener:
        jobs = JobCache(session, await find_scope(session, everywhere=everywhere))
        async with jobs.running(), anyio.create_task_group() as tasks:
            app = web.Application(middlewares=[guard(token)])
            app.on_response_prepare.append(add_security_headers)
            app.add_routes(Pages(session, f"/{token}", jobs, LogTails(session.client, tasks)).routes())
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
            finally:
                with anyio.CancelScope(shield=True):
                    await runner.cleanup()
                tasks.cancel_scope.cancel()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise CommandError(f"cannot listen on {_LOOPBACK}:{port}: {cause}; choose another --port") from None


@contextmanager
def _forwarding_file(address: str) -> Iterator[str]:
    """Every local user can see a browser's command line. So the browser gets a private file that leads on to us."""
    with TemporaryDirectory(prefix="shunter-ui-") as folder:
        path = Path(folder, "open.html")
        path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}"><title>Shunter</title>')
        yield path.as_uri()
