"""The fake cluster's nodes. Pods start and exit when a test says so; deletion and deadlines act by themselves."""

import asyncio

from shunter.controller.api.values import format_time, parse_time
from shunter.informers.resources import EVENTS, PODS
from tests.support.fake import sequences
from tests.support.fake.pod_status import has_ended

REACTION_TIME = 0.05


class Kubelet:
    def __init__(self, server):
        self.stop_seconds = REACTION_TIME
        """How long a deleted pod takes to stop."""
        self.stop_exit_code = 143
        self.dead_nodes = set()
        """Pods on these nodes never stop."""
        self._store = server.store
        server.store.listeners.append(self._observe)

    def bind(self, pod, node):
        if pod["spec"].get("nodeName"):
            return pod
        return self._store.put(PODS, pod | {"spec": pod["spec"] | {"nodeName": node}})

    def report(self, pod, next_status, *args, **kwargs):
        status = next_status(pod, self._store.now(), *args, **kwargs)
        return pod if status == pod["status"] else self._store.put(PODS, pod | {"status": status})

    def play(self, pod, writes):
        """Make the first of these writes now, and each of the others a moment after the one before."""
        if writes and not has_ended(pod):
            self.report(pod, writes[0])
            self._later(sequences.GAP_SECONDS, lambda current: self.play(current, writes[1:]), pod)

    def record_warning(self, pod, reason, message):
        involved = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")} | {"kind": "Pod"}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "kubelet"},
            "involvedObject": involved,
        }
        warning = {"type": "Warning", "reason": reason, "message": message}
        self._store.create(
            EVENTS, involved["namespace"], event | warning | {"lastTimestamp": format_time(self._store.now())}
        )

    def _observe(self, change):
        if change.resource != PODS or change.type != "MODIFIED":
            return
        pod, previous = change.body, change.previous
        if pod["metadata"].get("deletionGracePeriodSeconds") and "deletionTimestamp" not in previous["metadata"]:
            self._later(self.stop_seconds, self._finish_deletion, pod)
        if (deadline := _deadline(pod)) and deadline != _deadline(previous):
            self._later(max(REACTION_TIME, deadline - self._store.now().timestamp()), self._enforce_deadline, pod)

    def _later(self, delay, action, pod):
        def act():
            current = self._store.find(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"])
            same = current and current["metadata"]["uid"] == pod["metadata"]["uid"]
            if same and current["spec"].get("nodeName") not in self.dead_nodes:
                action(current)

        asyncio.get_running_loop().call_later(delay, act)

    def _finish_deletion(self, pod):
        for write in () if has_ended(pod) else sequences.deletion(self.stop_exit_code):
            pod = self.report(pod, write)
        self._store.delete(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"], {"gracePeriodSeconds": 0})

    def _enforce_deadline(self, pod):
        self.play(pod, sequences.deadline(self.stop_exit_code))


def _deadline(pod):
    seconds, started = pod["spec"].get("activeDeadlineSeconds"), parse_time(pod["status"].get("startTime"))
    return started.timestamp() + seconds if seconds and started else None
