"""What a pod needs in order to report its progress: an address, a token for this job alone, and our CA."""

from shunter.controller.api.description import DependentObject, JobRef, Lifetime
from shunter.controller.api.kind import StatusEndpoint, token_audience
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.pod_spec import env_vars, upsert
from shunter.controller.api.values import JsonObject
from shunter.informers.resources import CONFIG_MAPS

_VOLUME = "kubeflow-trainer-token"
_MOUNT_PATH = "/var/run/secrets/kubeflow/trainer"
_CA_FILE = "ca.crt"
_TOKEN_FILE = "token"
_TOKEN_SECONDS = 3600


def _config_map_name(ref: JobRef) -> str:
    return f"{ref.name}-tls-config"


def inject_status_server(pod_spec: JsonObject, ref: JobRef, endpoint: StatusEndpoint) -> None:
    """Equip every regular container, sidecars included, to report. Init containers get nothing."""
    audience = token_audience(ref.api_version, ref.kind, ref.namespace, ref.name)
    variables = {
        "KUBEFLOW_TRAINER_SERVER_URL": f"{endpoint.base_url}/apis/{audience}",
        "KUBEFLOW_TRAINER_SERVER_CA_CERT": f"{_MOUNT_PATH}/{_CA_FILE}",
        "KUBEFLOW_TRAINER_SERVER_TOKEN": f"{_MOUNT_PATH}/{_TOKEN_FILE}",
    }
    for container in pod_spec.get("containers") or ():
        upsert(container, "env", env_vars(variables))
        mount = {"name": _VOLUME, "mountPath": _MOUNT_PATH, "readOnly": True}
        upsert(container, "volumeMounts", [mount], by="mountPath")
    sources = [
        {"serviceAccountToken": {"audience": audience, "expirationSeconds": _TOKEN_SECONDS, "path": _TOKEN_FILE}},
        {"configMap": {"name": _config_map_name(ref), "items": [{"key": _CA_FILE, "path": _CA_FILE}]}},
    ]
    upsert(pod_spec, "volumes", [{"name": _VOLUME, "projected": {"sources": sources}}])


def tls_config_map(ref: JobRef, endpoint: StatusEndpoint) -> DependentObject:
    """Return the ConfigMap that carries the CA. Leave it out while `blocked_by` holds, or it would be emptied."""
    return DependentObject(
        resource=CONFIG_MAPS,
        name=_config_map_name(ref),
        render=lambda: {"data": {_CA_FILE: endpoint.ca}},
        lifetime=Lifetime.WITH_JOB,
        updated=True,
        independent=True,
    )


def blocked_by(endpoint: StatusEndpoint) -> Waiting | None:
    """Say why no pod may start yet. Training code reads the CA only once, so a pod without it could never report."""
    return Waiting(reason="StatusServerUnavailable", message=endpoint.error) if endpoint.error else None
