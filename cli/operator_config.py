"""From the flags of `shunter run` to the operator's configuration."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import click
import yaml

from shunter.cli.manifests.manifest import ParseError
from shunter.cli.manifests.parsing import decode
from shunter.controller.api.kind import Kind
from shunter.controller.api.options import FailureLog, Options
from shunter.controller.api.settings import PREFIX, parse_container_names, parse_setting
from shunter.controller.api.values import JsonObject, is_dns_label, suggestion
from shunter.controller.config import LeaderElection, OperatorConfig
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.service import ProgressConfig
from shunter.controller.sync.leader import LeaseTimings

Flags = Mapping[str, Any]
DEFAULT_NAMESPACE = "kubeflow-system"
_TEMPLATE_FIELD = re.compile(r"\{\{\s*\.(MasterAddr|InitContainerImage|MaxTries)\s*\}\}")


def operator_config(flags: Flags, service_account_namespace: str | None) -> OperatorConfig:
    """Raises click.UsageError for a bad value."""
    home = os.environ.get("MY_POD_NAMESPACE") or service_account_namespace or DEFAULT_NAMESPACE
    try:
        progress = _progress(flags, home)
        return OperatorConfig(
            options=_options(flags, status_server=progress is not None),
            namespaces=_namespaces(flags["namespace"]),
            kinds=_kinds(flags["enable_scheme"]),
            workers=flags["controller_threads"],
            qps=flags["kube_api_qps"],
            burst=flags["kube_api_burst"],
            leader_election=_election(flags, home, progress),
            progress=progress,
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _split(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (part.strip() for value in values for part in value.split(",")))))


def _namespaces(values: Iterable[str]) -> list[str]:
    names = _split(values)
    for name in names:
        if not is_dns_label(name):
            raise ValueError(f"--namespace: {name!r} is not the name of a namespace")
    return names


def _kinds(values: Iterable[str]) -> list[Kind]:
    known = {name.lower(): kind for name, kind in KINDS.items()}
    wanted = _split(value.lower() for value in values)
    for name in wanted:
        if name not in known:
            raise ValueError(f"--enable-scheme: {name!r} is not one of {', '.join(known)}{suggestion(name, known)}")
    return [known[name] for name in wanted or known]


def _options(flags: Flags, *, status_server: bool) -> Options:
    defaults = Options()
    init_image = flags["pytorch_init_container_image"]
    init_image = defaults.pytorch_init_image if init_image is None else init_image
    tries = flags["pytorch_init_container_max_tries"]
    return Options(
        worker_services=flags["worker_services"],
        sidecars=parse_container_names(flags["sidecar_containers"]),
        job_defaults=_job_defaults(flags["job_default"]),
        max_replicas=flags["max_replicas"],
        stop_failed_pods=flags["stop_failed_pods"],
        force_delete_after=flags["force_delete_after"],
        failure_log=FailureLog(flags["failure_log"]),
        status_server=status_server,
        gang_scheduler=flags["gang_scheduler_name"],
        cluster_domain=os.environ.get("CUSTOM_CLUSTER_DOMAIN", ""),
        pytorch_init_image=init_image,
        pytorch_init_max_tries=tries,
        pytorch_init_template=_init_template(Path(flags["pytorch_init_container_template_file"]), init_image, tries),
        mpi_kubectl_image=flags["mpi_kubectl_delivery_image"] or defaults.mpi_kubectl_image,
    )


def _job_defaults(values: Iterable[str]) -> dict[str, str]:
    defaults = {}
    for value in values:
        name, equals, text = value.removeprefix(PREFIX).partition("=")
        if not equals:
            raise ValueError(f"--job-default: write {value!r} as NAME=VALUE, such as profile=resilient")
        try:
            parse_setting(name, text)
        except ValueError as error:
            raise ValueError(f"--job-default: {name}: {error}") from error
        defaults[name] = text
    return defaults


def _init_template(path: Path, image: str, tries: int) -> Callable[[str], list[JsonObject]] | None:
    """Read the file now, so that a mistake in it stops the start rather than every job."""
    if not path.is_file():
        return None
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except ParseError as error:
        raise ValueError(f"{path}:{error.line}: {error.cause}") from error
    if "{{" in _TEMPLATE_FIELD.sub("", text):
        raise ValueError(
            f"{path}: only {{{{.MasterAddr}}}}, {{{{.InitContainerImage}}}} and {{{{.MaxTries}}}} can be filled in"
        )

    # Every sync asks for these containers, and YAML is slow to parse.
    @lru_cache(maxsize=1024)
    def parse(address: str) -> list[JsonObject]:
        values = {"MasterAddr": address, "InitContainerImage": image, "MaxTries": str(tries)}
        containers = yaml.safe_load(_TEMPLATE_FIELD.sub(lambda field: values[field[1]], text))
        if not isinstance(containers, list) or not all(
            isinstance(each, dict) and "name" in each for each in containers
        ):
            raise ValueError(f"{path} must hold a YAML list of containers, each with a name")
        return containers

    try:
        parse("job-master-0")
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    return lambda address: deepcopy(parse(address))


def _election(flags: Flags, home: str, progress: ProgressConfig | None) -> LeaderElection | None:
    if not flags["leader_elect"]:
        return None
    timings = LeaseTimings(
        lease=flags["leader_election_lease_duration"],
        renew_deadline=flags["leader_election_renew_deadline"],
        retry=flags["leader_election_retry_period"],
    )
    return LeaderElection(home, flags["leader_election_id"], timings, address=_advertised(flags, progress))


def _advertised(flags: Flags, progress: ProgressConfig | None) -> str:
    if progress is None:
        return ""
    bound, port = progress.address
    if given := flags["advertise_address"]:
        try:
            host = str(ip_address(given))
        except ValueError:
            raise ValueError(f"--advertise-address must be an IP address, not {given!r}") from None
    elif bound and bound not in ("0.0.0.0", "::"):
        host = bound
    else:
        return ""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _progress(flags: Flags, home: str) -> ProgressConfig | None:
    if not flags["status_server"] or flags["status_server_bind_address"] == "0":
        return None
    return ProgressConfig(
        bind_address=flags["status_server_bind_address"],
        service=flags["status_server_service"],
        namespace=home,
        secret=flags["status_server_secret"],
        secret_external=flags["status_server_secret_external"],
        url=flags["status_server_url"],
    )
