"""Record what a real kubelet writes when a pod ends, and rewrite tests/support/kubelet_records.

Usage: python -m tests.support.node.record [FAULT...]
"""

import json
from datetime import UTC, datetime

import click

from shunter.informers.resources import EVENTS, PODS
from tests.support.jobs import condition
from tests.support.node.built_in import running_cluster
from tests.support.node.host import CHECKOUT, ClusterError
from tests.support.node.scenarios import FAULTS
from tests.support.node.watch import watching
from tests.support.waiting import wait_for

RECORDS = CHECKOUT / "tests" / "support" / "kubelet_records"
KEPT_METADATA = ("deletionTimestamp", "deletionGracePeriodSeconds")
NOISE = {
    *("hostIP", "hostIPs", "podIP", "podIPs", "qosClass", "observedGeneration", "lastProbeTime"),
    *("containerID", "image", "imageID", "volumeMounts", "user", "resources", "allocatedResources"),
}
# The kubelet may send the Events of a start after the pod is Running.
STARTS = ("Pulled", "Created", "Started")


def record(fault, node, namespace):
    """Stage a fault, and return the record of each of its scenarios by name. The caller brings the node back."""
    pods, version = fault.pods(node), node.get()["status"]["nodeInfo"]["kubeletVersion"]
    with watching(namespace, PODS) as writes, watching(namespace, EVENTS) as events:

        def writes_to(name):
            return [write for write in writes if write.object["metadata"]["name"] == name]

        def events_of(name):
            return [event for event in events if event.object["involvedObject"]["name"] == name]

        def is_complete(name):
            reasons = [event.object["reason"] for event in events_of(name)]
            assert writes_to(name), f"{name} has not been seen"
            assert _is_last(fault, writes_to(name)[-1]), writes_to(name)[-1].object["status"]
            assert fault.event in (None, *reasons), f"{name} has only the events {reasons}"
            return True

        if not fault.rejects:
            for pod in pods.values():
                namespace.create(pod, PODS)
            wait_for(lambda: all(_has_started(namespace, writes_to(name)) for name in pods), "the pods to start")
        acted = _act(fault, node, namespace, pods)
        wait_for(lambda: all(map(is_complete, pods)), f"the pods to end by {fault.name}")
    return {name: _as_record(version, acted[name], writes_to(name), events_of(name)) for name in pods}


def _has_started(namespace, writes):
    pod = writes and writes[-1].object
    if not pod or (condition(pod, "Ready") or {}).get("status") != "True":
        return False
    return all(namespace.logs(pod["metadata"]["name"], container=each["name"]) for each in pod["spec"]["containers"])


def _act(fault, node, namespace, pods):
    """Return the time at which the fault began for each pod."""
    acted = dict.fromkeys(pods, datetime.now(UTC))
    if fault.on_node:
        fault.on_node(node)
    for name, pod in pods.items():
        if fault.rejects:
            acted[name] = datetime.now(UTC)
            namespace.create(pod, PODS)
        elif fault.on_pod:
            acted[name] = datetime.now(UTC)
            fault.on_pod(node, namespace, name)
    return acted


def _is_last(fault, write):
    status = write.object["status"]
    if fault.deletes:
        return write.type == "DELETED"
    exited = ["terminated" in container["state"] for container in status.get("containerStatuses", ())]
    if not fault.stops_sidecar and len(exited) > 1:
        return any(exited)
    return status["phase"] in ("Succeeded", "Failed") and all(exited)


def _as_record(version, acted, writes, events):
    def after(change):
        return round((change.time - acted).total_seconds(), 3)

    def as_write(write):
        # A rejected pod's record starts with its creation, which counts as the state before.
        created = write.type == "ADDED"
        return {
            "after": 0.0 if created else after(write),
            "time": write.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "type": "MODIFIED" if created else write.type,
            "metadata": {key: value for key, value in write.object["metadata"].items() if key in KEPT_METADATA},
            "status": _without_noise(write.object["status"]),
        }

    def as_event(event):
        return {"after": after(event), **{key: event.object[key] for key in ("type", "reason", "message")}}

    earlier = sum(write.time < acted for write in writes)
    return {
        "kubelet": version,
        "writes": [as_write(write) for write in writes[max(earlier - 1, 0) :]],
        "events": [as_event(event) for event in events if event.time >= acted and event.object["reason"] not in STARTS],
    }


def _without_noise(value):
    if isinstance(value, dict):
        return {key: _without_noise(each) for key, each in value.items() if key not in NOISE}
    return [_without_noise(each) for each in value] if isinstance(value, list) else value


def _as_text(value, indent=""):
    """Lay out JSON with each condition, container and event on one line."""
    inner = f"{indent}  "
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _as_text(each, inner) for each in value) + f"\n{indent}]"
    if isinstance(value, dict) and ("phase" in value or "metadata" in value or "writes" in value):
        fields = (f'{inner}"{key}": {_as_text(each, inner)}' for key, each in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    return json.dumps(value)


@click.command()
@click.argument("names", metavar="[FAULT]...", nargs=-1, type=click.Choice([fault.name for fault in FAULTS]))
def main(names):
    """Rewrite the records of these faults, or of all."""
    RECORDS.mkdir(exist_ok=True)
    try:
        with running_cluster() as cluster:
            node = cluster.spare_node()
            for fault in (fault for fault in FAULTS if not names or fault.name in names):
                namespace = cluster.new_namespace(fault.name)
                try:
                    records = record(fault, node, namespace)
                finally:
                    node.bring_back()
                    namespace.delete(PODS, gracePeriodSeconds="1")
                for name, each in records.items():
                    (RECORDS / f"{name}.json").write_text(f"{_as_text(each)}\n")
                    click.echo(f"{name}: {len(each['writes'])} writes")
    except ClusterError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main(prog_name="python -m tests.support.node.record")
