"""What a pod needs in order to report its progress: an address, a token for this job alone, and our CA."""

from shunter.controller.api.description import DependentObject, JobRef, Lifetime
from shunter.controller.api.kind import Context, StatusEndpoint, token_audience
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


def _audience(ref: JobRef) -> str:
    return token_audience(ref.api_version, ref.kind, ref.namespace, ref.name)


def report_url(ref: JobRef, endpoint: StatusEndpoint) -> str:
    return f"{endpoint.base_url}/apis/{_audience(ref)}"


def credential_sources(ref: JobRef) -> list[JsonObject]:
    """Return the sources of a projected volume that has the job's token and our CA."""
    token = {"audience": _audience(ref), "expirationSeconds": _TOKEN_SECONDS, "path": _TOKEN_FILE}
    ca = {"name": _config_map_name(ref), "items": [{"key": _CA_FILE, "path": _CA_FILE}]}
    return [{"serviceAccountToken": token}, {"configMap": ca}]


def inject_status_server(pod_spec: JsonObject, ref: JobRef, endpoint: StatusEndpoint) -> None:
    """Equip every regular container, sidecars included, to report. Init containers get nothing."""
    variables = {
        "KUBEFLOW_TRAINER_SERVER_URL": report_url(ref, endpoint),
        "KUBEFLOW_TRAINER_SERVER_CA_CERT": f"{_MOUNT_PATH}/{_CA_FILE}",
        "KUBEFLOW_TRAINER_SERVER_TOKEN": f"{_MOUNT_PATH}/{_TOKEN_FILE}",
    }
    for container in pod_spec.get("containers") or ():
        upsert(container, "env", env_vars(variables))
        mount = {"name": _VOLUME, "mountPath": _MOUNT_PATH, "readOnly": True}
        upsert(container, "volumeMounts", [mount], by="mountPath")
    upsert(pod_spec, "volumes", [{"name": _VOLUME, "projected": {"sources": credential_sources(ref)}}])


def tls_config_maps(ref: JobRef, endpoint: StatusEndpoint, context: Context) -> list[DependentObject]:
    """Return the ConfigMap that carries the CA, unless the job has to wait for that CA first."""
    if blocked_by(endpoint, context):
        return []
    config_map = DependentObject(
        resource=CONFIG_MAPS,
        name=_config_map_name(ref),
        render=lambda: {"data": {_CA_FILE: endpoint.ca}},
        lifetime=Lifetime.WITH_JOB,
        # While we have no CA, the one that the job was given earlier stays.
        updated=not endpoint.error,
        independent=True,
        essential=not context.has_started,
    )
    return [config_map]


def blocked_by(endpoint: StatusEndpoint, context: Context) -> Waiting | None:
    """Say why the job may not start yet. Training code reads the CA only once, so a pod without it could never report.

    A job that has started is never held up, because its recovery matters more than its reports.
    """
    if endpoint.error and not context.has_started:
        return Waiting(reason="StatusServerUnavailable", message=endpoint.error)
    return None
