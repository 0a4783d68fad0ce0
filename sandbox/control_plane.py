"""A real Kubernetes control plane, as child processes, driven from blocking code."""

import os
import secrets
import socket
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Self

from shunter.informers.resources import Resource
from shunter.sandbox.admin import CRDS, NAMESPACES, AdminClient, Object
from shunter.sandbox.credentials import Authority, write_key, write_kubeconfig, write_secret
from shunter.sandbox.processes import LOOPBACK, Process, free_port
from shunter.sandbox.programs import ensure_programs

Flags = Mapping[str, object]
"""Flags without their dashes. They replace ours of the same name, and None removes one."""

SERVICE_RANGE = "10.96.0.0/16"
IN_CLUSTER_NAMES = ("10.96.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc")


class ControlPlane:
    """etcd and the API server run while the context is open. The scheduler and controller manager start on request.

    `folder` receives the keys, data and logs. `users` get a token each, and no rights until RBAC grants some.
    """

    def __init__(
        self, folder: Path, *, address: str = LOOPBACK, api_server_flags: Flags | None = None, users: Iterable[str] = ()
    ) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.address = address
        self.port = free_port()
        self.server = f"https://{address}:{self.port}"
        self.authority = Authority(folder, "ca")
        self.etcd = Etcd(folder)
        self.tokens = {user: secrets.token_hex(24) for user in ("admin", *users)}
        self.token = self.tokens["admin"]
        self.kubeconfig = write_kubeconfig(folder / "kubeconfig", self.server, self.authority.certificate, self.token)
        self.api = AdminClient(self.server, self.authority.certificate, self.token)
        self.processes: dict[str, Process] = {}
        self._signing_key = folder / "service-accounts.key"
        write_key(self._signing_key)
        self._api_server_flags = {**self._default_api_server_flags(), **(api_server_flags or {})}

    def __enter__(self) -> Self:
        try:
            etcd = self.processes["etcd"] = self.etcd.start()
            etcd.wait_until(self.etcd.is_listening, "etcd to listen")
            self.start_api_server()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # They are killed, because the data is throwaway and a graceful API server waits a minute for open watches.
        while self.processes:
            self.processes.popitem()[1].kill()

    def check_running(self) -> None:
        for process in self.processes.values():
            process.check_running()

    def start_api_server(self) -> None:
        """Start the API server, on the same port each time, and wait until it is ready."""
        server = self._start("kube-apiserver", self._api_server_flags)
        server.wait_until(lambda: self.api.answers("/readyz"), "the API server to be ready")
        server.wait_until(lambda: self.api.find(NAMESPACES, None, "default"), "the default namespace")

    def stop_api_server(self) -> None:
        """Kill the API server, as a crash would. etcd keeps the data."""
        self.processes.pop("kube-apiserver").kill()

    def start_scheduler(self, flags: Flags | None = None) -> Process:
        return self._start("kube-scheduler", {**self._client_flags(), **(flags or {})})

    def start_controller_manager(self, flags: Flags | None = None) -> Process:
        """Install CRDs first: garbage collection looks for new kinds only every 30 seconds."""
        defaults = {
            **self._client_flags(),
            # The sandbox's node sends no heartbeats, and its pods' loopback address is no legal endpoint.
            "controllers": "*,-nodelifecycle,-endpoint,-endpointslice",
            "root-ca-file": self.authority.certificate,
            "service-account-private-key-file": self._signing_key,
            "flex-volume-plugin-dir": self.folder / "volume-plugins",
        }
        return self._start("kube-controller-manager", {**defaults, **(flags or {})})

    def install_crds(self, crds: Iterable[Object]) -> list[Resource]:
        """Create the CRDs, wait until discovery lists them, and return where their objects live."""
        resources = []
        for crd in crds:
            spec = self.api.create(CRDS, None, crd)["spec"]
            version = next(version["name"] for version in spec["versions"] if version["storage"])
            kind, plural = spec["names"]["kind"], spec["names"]["plural"]
            resources.append(Resource(f"{spec['group']}/{version}", kind, plural, spec["scope"] == "Namespaced"))
        for resource in resources:
            self.processes["kube-apiserver"].wait_until(partial(self._serves, resource), f"the {resource.kind} API")
        return resources

    def _serves(self, resource: Resource) -> bool:
        return self.api.answers(resource.group_path) and any(
            served["name"] == resource.plural for served in self.api.request("GET", resource.group_path)["resources"]
        )

    def _start(self, program: str, flags: Flags) -> Process:
        arguments = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        # The server connects only to local addresses, so it must not use the user's proxy.
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        command = [str(ensure_programs(program)[program]), *arguments]
        self.processes[program] = Process(program, command, self.folder / f"{program}.log", env=env)
        return self.processes[program]

    def _client_flags(self) -> Flags:
        return {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0, "bind-address": LOOPBACK}

    def _default_api_server_flags(self) -> Flags:
        serving = self.authority.issue("kube-apiserver", self.address, "localhost", *IN_CLUSTER_NAMES)
        to_kubelet = self.authority.issue("kubelet-client")
        users = "".join(
            f"{token},{user},{user}{',system:masters' if user == 'admin' else ''}\n"
            for user, token in self.tokens.items()
        )
        return {
            "bind-address": self.address,
            "advertise-address": self.address,
            "secure-port": self.port,
            "tls-cert-file": serving.certificate,
            "tls-private-key-file": serving.key,
            "cert-dir": self.folder,
            "etcd-servers": self.etcd.url,
            "etcd-cafile": self.etcd.authority.certificate,
            "etcd-certfile": self.etcd.identity.certificate,
            "etcd-keyfile": self.etcd.identity.key,
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "token-auth-file": write_secret(self.folder / "tokens.csv", users.encode()),
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "service-cluster-ip-range": SERVICE_RANGE,
            # A loopback address may not be an endpoint of the `kubernetes` Service.
            "endpoint-reconciler-type": "none" if self.address == LOOPBACK else None,
            # Only the node lifecycle controller would lift this plugin's not-ready taint.
            "disable-admission-plugins": "TaintNodesByCondition",
            "kubelet-preferred-address-types": "InternalIP",
            "kubelet-certificate-authority": self.authority.certificate,
            "kubelet-client-certificate": to_kubelet.certificate,
            "kubelet-client-key": to_kubelet.key,
        }


class Etcd:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._port = free_port()
        self.url = f"https://{LOOPBACK}:{self._port}"
        # etcd has a CA of its own, so that a kubelet's certificate cannot open the database.
        self.authority = Authority(folder, "etcd-ca")
        self.identity = self.authority.issue("etcd", LOOPBACK)

    def start(self) -> Process:
        peer_url = f"https://{LOOPBACK}:{free_port()}"
        tls = [
            f"cert-file={self.identity.certificate}",
            f"key-file={self.identity.key}",
            f"trusted-ca-file={self.authority.certificate}",
            "client-cert-auth",
        ]
        command = [
            str(ensure_programs("etcd")["etcd"]),
            f"--data-dir={self._folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            # Even a single member waits for one election timeout before it serves, so that timeout is kept short.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            *(f"--{prefix}{flag}" for prefix in ("", "peer-") for flag in tls),
        ]
        # etcd refuses to start if an ETCD_ variable shadows a flag, so it inherits none.
        return Process("etcd", command, self._folder / "etcd.log", env={})

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._port)) == 0
