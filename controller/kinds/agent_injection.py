"""Puts a pod's command under the agent, which comes from a ConfigMap and runs on the image's own Python."""

import re
from base64 import b64encode

from shunter.controller.api.agents import AgentMode
from shunter.controller.api.description import DependentObject, JobRef, Lifetime, PodRevision
from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.api.owned_objects import AGENT_ANNOTATION
from shunter.controller.api.pod_spec import container_named, upsert
from shunter.controller.api.settings import AGENT_SETTINGS, JobSettings, RestartScope, Restriction
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.agent_archive import agent_archive
from shunter.controller.kinds.progress_injection import credential_sources, report_url
from shunter.informers.resources import CONFIG_MAPS

_VOLUME = "shunter-agent"
_MOUNT_PATH = "/var/run/shunter"
_ARCHIVE = "agent.pyz"
_DEFAULT_GRACE_SECONDS = 30
# An interpreter whose name shows that it is older than 3.8 cannot run the agent.
_INTERPRETER = re.compile(r"python(3(\.([89]|[1-9][0-9])t?)?)?")


def _config_map_name(ref: JobRef) -> str:
    return f"{ref.name}-agent"


def without_command(container: str, role: str) -> Restriction:
    """Only the node knows an image's ENTRYPOINT, so there is nothing that the agent could be told to run."""
    reason = f"needs the agent, which needs a command in container {container} of {role}"
    return Restriction(AGENT_SETTINGS, reason, refuses=False)


def agent_config_maps(ref: JobRef, settings: JobSettings, context: Context) -> list[DependentObject]:
    """It is never updated, so that an upgrade of the operator swaps no file under an agent that is running."""
    # The kubelet renews a pod's token only while it finds every other source of the same volume.
    if not (settings.needs_agent or any(pod.agent_mode for pod in context.pods)):
        return []
    config_map = DependentObject(
        resource=CONFIG_MAPS,
        name=_config_map_name(ref),
        render=lambda: {"binaryData": {_ARCHIVE: b64encode(agent_archive()).decode()}},
        lifetime=Lifetime.WHILE_RUNNING,
        independent=True,
    )
    return [config_map]


def inject_agent(
    pod: JsonObject,
    main_container: str,
    ref: JobRef,
    settings: JobSettings,
    endpoint: StatusEndpoint,
    revision: PodRevision,
) -> None:
    """The user's words stay separate entries of `command`, so the kubelet expands `$(VAR)` in them as it did before."""
    spec, in_place = pod["spec"], settings.restart_scope is RestartScope.IN_PLACE
    container = container_named(spec, main_container)
    assert container, "a job's checks have found its main container"
    grace = spec.get("terminationGracePeriodSeconds")
    container["command"] = [
        _python_for(container["command"][0]),
        # These keep the user's PYTHON* variables and site-packages out of the agent. Its command still gets them.
        *("-I", "-S", f"{_MOUNT_PATH}/{_ARCHIVE}"),
        *("--server", report_url(ref, endpoint)),
        *("--attempt", str(revision.attempt)),
        *("--grace-period", str(_DEFAULT_GRACE_SECONDS if grace is None else grace)),
        *(["--in-place"] if in_place else []),
        *(["--wait"] if revision.waits_at_barrier else []),
        "--",
        *container["command"],
    ]
    upsert(container, "volumeMounts", [{"name": _VOLUME, "mountPath": _MOUNT_PATH, "readOnly": True}], by="mountPath")
    sources = [{"configMap": {"name": _config_map_name(ref)}}, *credential_sources(ref)]
    upsert(spec, "volumes", [{"name": _VOLUME, "projected": {"sources": sources}}])
    mode = AgentMode.IN_PLACE if in_place else AgentMode.SINGLE_RUN
    pod["metadata"]["annotations"] = (pod["metadata"].get("annotations") or {}) | {AGENT_ANNOTATION: mode.value}
    if in_place:
        spec["restartPolicy"] = "Never"


def _python_for(program: str) -> str:
    return program if _INTERPRETER.fullmatch(program.rpartition("/")[2]) else "python3"
