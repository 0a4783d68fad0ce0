"""The annotation through which `shunter restart` asks for new pods.

It names the job and the attempt that is to end. So it is met only once, without any record of its own, and a copy of
the job does not inherit it. Its prefix is not that of the settings, among which an earlier release would refuse it.
"""

from shunter.controller.api.values import JsonObject, parse_count

RESTART_ANNOTATION = "request.shunter.dev/restart"


def restart_request(uid: str, attempt: int) -> dict[str, str]:
    return {RESTART_ANNOTATION: f"{uid}/{attempt}"}


def attempt_to_end(metadata: JsonObject) -> int | None:
    uid, _, attempt = str((metadata.get("annotations") or {}).get(RESTART_ANNOTATION, "")).partition("/")
    return parse_count(attempt) if uid and uid == metadata.get("uid") else None
