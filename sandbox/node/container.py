"""One container: its process, its restarts and its status."""

import asyncio
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

import anyio

from shunter.sandbox.admin import Object
from shunter.sandbox.errors import NotLaunchableError, SandboxError
from shunter.sandbox.guard import START_FAILED
from shunter.sandbox.node.launch import ProcessSpec
from shunter.sandbox.node.logs import Log
from shunter.sandbox.processes import started_pid

RETRY_LAUNCH_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 300.0
NEVER_STARTED = {"exitCode": 137, "reason": "ContainerStatusUnknown", "message": "The pod ended before this started"}


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class ContainerProcess:
    def __init__(self, spec: Object, restart_policy: str, first_reason: str, on_change: Callable[[], None]) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.restart_policy = restart_policy
        self.state: Object = {"waiting": {"reason": first_reason}}
        self.log: Log | None = None
        self.previous_log: Log | None = None
        self.launched = asyncio.Event()
        """Set once it has been started, or never will be."""
        self._last_state: Object = {}
        self._runs = 0
        self._on_change = on_change
        self._stopping = asyncio.Event()
        self._lifeline: socket.socket | None = None

    @property
    def running(self) -> bool:
        return "running" in self.state

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    def status(self) -> Object:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.running,
            "started": self.running,
            "restartCount": max(self._runs - 1, 0),
            "state": self.state,
            "lastState": self._last_state,
        }

    async def run(self, prepare: Callable[[Object], Awaitable[ProcessSpec]]) -> None:
        """Run and restart it until its policy, or `stop`, says no more."""
        while not self._stopping.is_set():
            try:
                launch = await prepare(self.spec)
            except NotLaunchableError as error:
                self._enter("waiting", reason="CreateContainerConfigError", message=str(error))
                await self._pause(RETRY_LAUNCH_SECONDS)
                continue
            if not self._stopping.is_set():
                await self._run_once(launch)
            done = self.restart_policy == "Never" or (self.restart_policy == "OnFailure" and self.succeeded)
            if done or self._stopping.is_set():
                return
            await self._back_off()

    def stop(self, grace_seconds: float) -> None:
        """Send SIGTERM once, and SIGKILL when the shortest grace that was given has passed."""
        if not self._stopping.is_set():
            self._stopping.set()
            self.launched.set()
            self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(grace_seconds, self._signal, signal.SIGKILL)

    def finish(self) -> None:
        """Settle the state of a container that was still waiting when its pod ended."""
        if "waiting" in self.state:
            self.state, self._last_state = self._last_state or {"terminated": NEVER_STARTED}, {}

    async def _back_off(self) -> None:
        self._last_state, self.previous_log = self.state, self.log
        # As with the kubelet, the first restart is immediate.
        if self._runs > 1:
            delay = min(2.0 ** min(self._runs - 2, 10), MAX_BACKOFF_SECONDS)
            self._enter("waiting", reason="CrashLoopBackOff", message=f"back-off {delay:g}s restarting {self.name}")
            await self._pause(delay)
        else:
            self._enter("waiting", reason="ContainerCreating")

    async def _run_once(self, launch: ProcessSpec) -> None:
        self._runs += 1
        self.log = log = Log()
        started_at = timestamp()
        try:
            code = await self._execute(launch, log, started_at)
        except (OSError, ValueError, SandboxError) as error:
            outcome: Object = {"exitCode": START_FAILED, "reason": "StartError", "message": str(error)}
        else:
            outcome = {"exitCode": code, "reason": "Error" if code else "Completed"}
        finally:
            log.close()
        if outcome["reason"] == "Error" and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            outcome["message"] = log.ending()
        self._enter("terminated", **outcome, startedAt=started_at, finishedAt=timestamp())
        self.launched.set()

    async def _execute(self, launch: ProcessSpec, log: Log, started_at: str) -> int:
        # Closing our end, on cancellation too, makes the guard kill everything that the command started.
        self._lifeline, theirs = socket.socketpair()
        with self._lifeline:
            self._lifeline.setblocking(False)
            with theirs:
                process = await anyio.open_process(
                    launch.command,
                    stdin=theirs.fileno(),
                    stderr=subprocess.STDOUT,
                    env=launch.env,
                    cwd=launch.directory,
                    start_new_session=True,
                )
            started_pid(await asyncio.get_running_loop().sock_recv(self._lifeline, 4096))
            self._enter("running", startedAt=started_at)
            self.launched.set()
            assert process.stdout
            async for chunk in process.stdout:
                log.write(chunk)
            return await process.wait()

    def _enter(self, state: str, **details: object) -> None:
        self.state = {state: details}
        self._on_change()

    async def _pause(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._stopping.wait()

    def _signal(self, number: signal.Signals) -> None:
        if self._lifeline:
            with suppress(OSError):
                self._lifeline.send(bytes([number]))
