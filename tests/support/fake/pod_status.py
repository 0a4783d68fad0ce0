"""The statuses that a scheduler and a kubelet write. Each function takes a pod and returns its next status."""

from shunter.controller.api.values import deep_copy, format_time

MESSAGE_LINES, MESSAGE_BYTES = 80, 2048


def has_ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def _set_condition(status, type_, value, now, **fields):
    others = [entry for entry in status.get("conditions", ()) if entry["type"] != type_]
    condition = {"type": type_, "status": value, "lastTransitionTime": format_time(now), **fields}
    status["conditions"] = [*others, condition]
    return status


def _containers(specs, state, ready=False):
    return [
        {"name": spec["name"], "image": spec["image"], "imageID": "", "ready": ready, "restartCount": 0, "state": state}
        for spec in specs
    ]


def _on_node(pod, now, phase, init_state, state):
    status = deep_copy(pod["status"]) | {"phase": phase}
    status.setdefault("startTime", format_time(now))
    status["containerStatuses"] = _containers(pod["spec"]["containers"], state, ready=phase == "Running")
    if init_containers := pod["spec"].get("initContainers"):
        status["initContainerStatuses"] = _containers(init_containers, init_state)
    _set_condition(status, "PodScheduled", "True", now)
    _set_condition(status, "Initialized", str(not init_containers or "terminated" in init_state), now)
    return deep_copy(_set_ready(status, phase == "Running", now))


def _set_ready(status, ready, now):
    return _set_condition(_set_condition(status, "ContainersReady", str(ready), now), "Ready", str(ready), now)


def _exit(now, exit_code, reason=None, message=""):
    reason = reason or ("Error" if exit_code else "Completed")
    terminated = {"exitCode": exit_code, "reason": reason, "finishedAt": format_time(now)}
    return {"terminated": terminated | ({"message": message} if message else {})}


def unschedulable(pod, now, message):
    return _set_condition(
        deep_copy(pod["status"]), "PodScheduled", "False", now, reason="Unschedulable", message=message
    )


def waiting(pod, now, reason, message=""):
    """With the reason ContainerCreating, not even an init container has started."""
    init_state = {"waiting": {"reason": "PodInitializing"}} if reason == "ContainerCreating" else _exit(now, 0)
    return _on_node(pod, now, "Pending", init_state, {"waiting": {"reason": reason, "message": message}})


def initializing(pod, now):
    state = {"running": {"startedAt": format_time(now)}}
    return _on_node(pod, now, "Pending", state, {"waiting": {"reason": "PodInitializing"}})


def running(pod, now):
    return _on_node(pod, now, "Running", _exit(now, 0), {"running": {"startedAt": format_time(now)}})


def exited(pod, now, container, exit_code, *, log="", reason=None, crash_loop=False, settle=True):
    """One container exits. The pod's restart policy decides whether it starts again in place.

    With `settle`, the same write also has the phase that follows.
    """
    status = deep_copy(pod["status"])
    specs = {spec["name"]: spec for spec in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])}
    entries = {
        entry["name"]: entry for entry in (*status.get("initContainerStatuses", ()), *status["containerStatuses"])
    }
    entry = entries[container]
    quotes_log = exit_code and specs[container].get("terminationMessagePolicy") == "FallbackToLogsOnError"
    tail = "".join(log.splitlines(keepends=True)[-MESSAGE_LINES:]).encode()[-MESSAGE_BYTES:].decode(errors="ignore")
    state = _exit(now, exit_code, reason, tail if quotes_log else "")
    state["terminated"] |= entry["state"].get("running", {})

    policy = pod["spec"]["restartPolicy"]
    if "deletionTimestamp" not in pod["metadata"] and (policy == "Always" or (policy == "OnFailure" and exit_code)):
        backing_off = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}}
        entry["state"] = backing_off if crash_loop else {"running": {"startedAt": format_time(now)}}
        entry.update(lastState=state, restartCount=entry["restartCount"] + 1, ready=not crash_loop)
        return status

    entry.update(state=state, ready=False)
    _set_ready(status, False, now)
    return settled(pod | {"status": status}, now) if settle else status


def settled(pod, now):
    """The pod ends if its containers have all exited, or an init container has failed."""
    exits, init_exits = (
        [entry["state"].get("terminated") for entry in pod["status"].get(key, ())]
        for key in ("containerStatuses", "initContainerStatuses")
    )
    return ended(pod, now) if all(exits) or any(done and done["exitCode"] for done in init_exits) else pod["status"]


def stopped(pod, now, exit_code):
    """Every container has exited on the kubelet's signal. The phase does not say so yet."""
    status = deep_copy(pod["status"])
    for entry in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if "running" in entry["state"]:
            entry.update(state=_exit(now, exit_code), ready=False)
    return _set_ready(status, False, now)


def ended(pod, now, *, reason=None, message=""):
    """The final phase. With a `reason` of the kubelet's own, the pod fails whatever its containers returned."""
    status = deep_copy(pod["status"])
    exits = [entry["state"].get("terminated") for entry in status.get("containerStatuses", ())]
    clean = exits and all(done and not done["exitCode"] for done in exits)
    status["phase"] = "Succeeded" if clean and not reason else "Failed"
    if reason:
        status.update(reason=reason, message=message)
    return _set_ready(status, False, now)


def killed(pod, now, exit_code=137, **cause):
    """Both of those in one write, as when the kubelet merges them."""
    return ended(pod | {"status": stopped(pod, now, exit_code)}, now, **cause)


def rejected(pod, now, reason):
    return {"phase": "Failed", "reason": reason, "message": "Pod was rejected", "startTime": format_time(now)}


def unreachable(pod, now):
    """The node life-cycle controller writes this for a node that has fallen silent."""
    return _set_condition(deep_copy(pod["status"]), "Ready", "False", now)


def disrupted(pod, now, reason, message=""):
    return _set_condition(deep_copy(pod["status"]), "DisruptionTarget", "True", now, reason=reason, message=message)
