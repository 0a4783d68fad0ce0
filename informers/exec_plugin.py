"""Runs a kubeconfig's credential plugin as kubectl does. kubernetes-asyncio would hide its prompts."""

import json
import os
import subprocess
from datetime import datetime
from typing import Annotated, Any, Literal

import anyio
import msgspec
from msgspec import Struct


class _Variable(Struct):
    name: str
    value: str = ""


class ExecConfig(Struct, rename="camel"):
    """The `exec` field of a kubeconfig's user."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"

    @property
    def is_interactive(self) -> bool:
        """Whether the plugin may read the user's answer from standard input."""
        return self.interactive_mode != "Never" and os.isatty(0)


class ExecCredentialStatus(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: ExecCredentialStatus


async def run_plugin(plugin: ExecConfig, cluster: dict[str, Any]) -> ExecCredentialStatus:
    """Return the credentials that the plugin prints, or raise ValueError with a line for the user."""
    name = f"the exec plugin {plugin.command}"
    interactive = plugin.is_interactive
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{name} has interactiveMode Always, and standard input is not a terminal")
    spec = {"interactive": interactive} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": request}
    try:
        # Its standard error is ours, so that the user sees a prompt or a login URL while the plugin waits. Unless it is
        # interactive it gets no standard input, which may hold a manifest that is meant for us.
        process = await anyio.open_process(
            [plugin.command, *plugin.args], stdin=None if interactive else subprocess.DEVNULL, stderr=None, env=env
        )
    except FileNotFoundError:
        raise ValueError(f"{name} is not installed. {plugin.install_hint}") from None
    except OSError as error:
        raise ValueError(f"{name} cannot be run: {error.strerror}") from None
    async with process:
        assert process.stdout
        output = b"".join([chunk async for chunk in process.stdout])
    if process.returncode:
        raise ValueError(f"{name} failed with exit code {process.returncode}")
    return _parse(output, plugin, name)


def _parse(output: bytes, plugin: ExecConfig, name: str) -> ExecCredentialStatus:
    try:
        reply = msgspec.json.decode(output, type=_ExecCredential)
    except ValueError as error:
        raise ValueError(f"{name} did not print an ExecCredential: {error}") from None
    status = reply.status
    if reply.api_version != plugin.api_version:
        raise ValueError(f"{name} answered in {reply.api_version}, and the kubeconfig asks for {plugin.api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise ValueError(f"{name} gave only one of clientCertificateData and clientKeyData")
    if not (status.token or status.client_key_data):
        raise ValueError(f"{name} gave neither a token nor a client certificate")
    return status
