"""One pod's life: its containers in order, its deadline, and the status that results."""

import asyncio
from collections.abc import Awaitable, Callable

import anyio

from shunter.sandbox.admin import Object
from shunter.sandbox.node.container import ContainerProcess, timestamp
from shunter.sandbox.node.launch import ProcessSpec
from shunter.sandbox.processes import LOOPBACK

DEADLINE_EXCEEDED = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}


def has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


class PodProcesses:
    """Sends no request. `changed` is set whenever `status()` may differ."""

    def __init__(self, body: Object) -> None:
        self.body = body
        self.changed = asyncio.Event()
        self.stopping = False
        self.ended = False
        self._start_time = timestamp()
        self._started_at = anyio.current_time()
        self._deadline: asyncio.TimerHandle | None = None
        self._failure: Object = {}
        self._conditions: dict[str, Object] = {}
        self._initialized = "initContainers" not in body["spec"]

        policy = body["spec"]["restartPolicy"]
        init_policy = "Never" if policy == "Never" else "OnFailure"
        reason = "ContainerCreating" if self._initialized else "PodInitializing"
        self._init, self._main = (
            [ContainerProcess(spec, spec.get("restartPolicy", default), reason, self.changed.set) for spec in specs]
            for specs, default in (
                (body["spec"].get("initContainers", []), init_policy),
                (body["spec"]["containers"], policy),
            )
        )
        self.containers = {container.name: container for container in (*self._init, *self._main)}
        self.update(body)

    def update(self, body: Object) -> None:
        """Take in the latest copy, and obey a deletion or a new deadline."""
        self.body = body
        if self.ended:
            return
        if has_ended(body):
            # Someone else has set a final phase, which cannot be taken back, so the processes must stop.
            self._stop(0)
        elif "deletionTimestamp" in body["metadata"]:
            self._stop(body["metadata"].get("deletionGracePeriodSeconds", 0))
        elif seconds := body["spec"].get("activeDeadlineSeconds"):
            self._cancel_deadline()
            self._deadline = asyncio.get_running_loop().call_at(self._started_at + seconds, self._exceed_deadline)

    async def run(self, prepare: Callable[[Object], Awaitable[ProcessSpec]]) -> None:
        async with anyio.create_task_group() as sidecars:
            for container in self._init:
                if container.restart_policy == "Always":
                    sidecars.start_soon(container.run, prepare)
                    await container.launched.wait()
                else:
                    await container.run(prepare)
                    if not container.succeeded:
                        break
            else:
                self._initialized = True
                async with anyio.create_task_group() as main:
                    for container in self._main:
                        main.start_soon(container.run, prepare)
            self._cancel_deadline()
            self._stop(self.body["spec"]["terminationGracePeriodSeconds"])
        # The kubelet leaves containers waiting behind an init container that failed by itself.
        if self._initialized or self._failure or "deletionTimestamp" in self.body["metadata"]:
            for container in self.containers.values():
                container.finish()
        self.ended = True
        self.changed.set()

    def status(self) -> Object:
        ready = all(container.running for container in self._main)
        conditions = {"Initialized": self._initialized, "ContainersReady": ready, "Ready": ready}
        return {
            "phase": self._phase(),
            **(self._failure if self.ended else {}),
            "startTime": self._start_time,
            "hostIP": LOOPBACK,
            "podIP": LOOPBACK,
            "conditions": [self._condition(name, holds) for name, holds in conditions.items()],
            "initContainerStatuses": [
                container.status() | ({"ready": True} if container.succeeded else {}) for container in self._init
            ],
            "containerStatuses": [container.status() for container in self._main],
        }

    def _phase(self) -> str:
        if self.ended:
            succeeded = not self._failure and all(container.succeeded for container in self._main)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(container.log for container in self._main) else "Pending"

    def _condition(self, name: str, holds: bool) -> Object:
        if self._conditions.get(name, {}).get("status") != str(holds):
            self._conditions[name] = {"type": name, "status": str(holds), "lastTransitionTime": timestamp()}
        return self._conditions[name]

    def _exceed_deadline(self) -> None:
        if not self.stopping:
            self._failure = DEADLINE_EXCEEDED
            self._stop(self.body["spec"]["terminationGracePeriodSeconds"])

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _stop(self, grace_seconds: float) -> None:
        self.stopping = True
        for container in self.containers.values():
            container.stop(grace_seconds)
