"""One context of a kubeconfig, with each field meaning what it means to kubectl.

kubernetes-asyncio merges the files and loads the certificates and tokens. It passes over the fields that it does not
know, so every field is read here first, and the library is given only those that it handles.
"""

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import structlog
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger
from msgspec import Struct, field

from shunter.informers.exec_plugin import ExecConfig

log = structlog.get_logger()

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_AUTH_PROVIDERS = ("oidc", "gcp")
_RENEWED_BY_PROVIDERS = ("id-token", "refresh-token", "access-token", "expiry")


class _Entry(Struct, kw_only=True, rename="kebab", omit_defaults=True):
    extensions: list[dict[str, Any]] = []


class _Context(_Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Cluster(_Entry):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False


class _User(_Entry):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: dict[str, Any] | None = None
    exec: ExecConfig | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


_E = TypeVar("_E", bound=_Entry)


class KubeconfigContext:
    """Raises ValueError, with a line for the user, if the context cannot be used."""

    def __init__(self, files: list[Path], name: str | None) -> None:
        try:
            merger: Any = KubeConfigMerger(os.pathsep.join(map(str, files)))
        except (TypeError, AttributeError, KeyError):
            raise ValueError("it does not hold lists of named clusters, contexts and users") from None
        self._merger = merger
        # As for kubectl, the first file to name a context wins. The library would take the last.
        current = (file.get("current-context") for file in self._merger.config_files.values())
        name = name or next(filter(None, current), "")
        known = [entry["name"] for entry in self._merger.config.value["contexts"]]
        if name not in known:
            problem = f"it has no context {name!r}" if name else "it has no current context"
            raise ValueError(f"{problem} (choose from: {', '.join(known) or 'none'})")

        context = self._read("context", name, _Context)
        self.namespace = context.namespace or None
        self._user = self._read("user", context.user, _User)
        self._cluster = self._read("cluster", context.cluster, _Cluster)
        self._check_contradictions()
        self.headers = self._headers()
        """What every request carries besides its credentials. A name may come more than once."""
        user = self._user
        is_known = user.token or user.token_file or user.username or user.client_key or user.client_key_data
        self.plugin = None if is_known else user.exec
        """As for kubectl, credentials that the file holds itself win over a plugin."""

    def loader(self, issued: dict[str, str]) -> KubeConfigLoader:
        """Return the library's loader. `issued` holds a plugin's credentials, under a kubeconfig's field names."""
        user = msgspec.to_builtins(msgspec.structs.replace(self._user, exec=None, auth_provider=None)) | issued
        if self._user.token_file and Path(self._user.token_file).is_file():
            # A token file is renewed, so it wins over a token. The library has it the other way round.
            user.pop("token", None)
        if self._user.username:
            user.setdefault("password", "")
        save = None
        if provider := self._user.auth_provider:
            user["auth-provider"], save = self._auth_provider(provider)
        config = {
            "clusters": [{"name": "chosen", "cluster": msgspec.to_builtins(self._cluster)}],
            "users": [{"name": "chosen", "user": user}],
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        }
        return KubeConfigLoader(config, "chosen", config_persister=save)

    def cluster_info(self) -> dict[str, Any]:
        """Return what a plugin with `provideClusterInfo` is told."""
        info: dict[str, Any] = msgspec.to_builtins(self._cluster)
        if path := info.pop("certificate-authority", None):
            info["certificate-authority-data"] = _encoded_file(path)
        extensions = {entry.get("name"): entry.get("extension") for entry in info.pop("extensions", ())}
        return info | {"config": extensions.get(_EXEC_EXTENSION)}

    def _read(self, section: str, name: str, type_: type[_E]) -> _E:
        node = next((each for each in self._merger.config.value[f"{section}s"] if each["name"] == name), None)
        if node is None:
            if section != "user":
                raise ValueError(f"it has no {section} {name!r}")
            if name:
                _warn(f"there is no user {name!r}, so no credentials are sent")
            return type_()
        what = f"{section} {name!r}"
        if section not in node.value:
            raise ValueError(f"Expected key {section} in {what}")
        given = _given_fields(node.value[section], type_, what)
        if "exec" in given:
            given["exec"] = _given_fields(given["exec"], ExecConfig, f"the exec plugin of {what}")
        if isinstance(skip := given.get("insecure-skip-tls-verify"), str):
            if skip.lower() != "true":
                raise ValueError("insecure-skip-tls-verify must be true or false, without quotes")
            given["insecure-skip-tls-verify"] = True
        try:
            entry = msgspec.convert(given, type_)
        except msgspec.ValidationError as error:
            raise ValueError(f"{what}: {error}") from None
        _resolve_paths(entry, Path(node.path).absolute().parent)
        return entry

    def _check_contradictions(self) -> None:
        """kubectl refuses all of these. We only warn where the file can still work, so that an operator starts."""
        given = msgspec.to_builtins(self._cluster) | msgspec.to_builtins(self._user)
        for one, other in (
            ("certificate-authority", "certificate-authority-data"),
            ("certificate-authority", "insecure-skip-tls-verify"),
            ("certificate-authority-data", "insecure-skip-tls-verify"),
            ("client-certificate", "client-certificate-data"),
            ("client-key", "client-key-data"),
            ("token", "username"),
            ("tokenFile", "username"),
            ("exec", "auth-provider"),
        ):
            if one in given and other in given:
                _warn(f"it sets both {one} and {other}; remove one of them")
        if "password" in given and "username" not in given:
            _warn("it sets password without username")
        for name in ("as-uid", "as-groups", "as-user-extra"):
            if name in given and "as" not in given:
                raise ValueError(f"it sets {name} without as")
        if (provider := self._user.auth_provider) and provider.get("name") not in _AUTH_PROVIDERS:
            problem = f"the auth-provider {provider.get('name')!r} is not supported; use an exec plugin"
            if not given.keys() & {"token", "tokenFile", "username", "client-key", "client-key-data", "exec"}:
                raise ValueError(problem)
            _warn(problem)
            self._user.auth_provider = None

    def _headers(self) -> tuple[tuple[str, str], ...]:
        user = self._user
        headers = [
            ("Impersonate-User", user.as_user),
            ("Impersonate-Uid", user.as_uid),
            *(("Impersonate-Group", group) for group in user.as_groups),
            *(
                (f"Impersonate-Extra-{quote(key, safe='')}", value)
                for key, values in user.as_user_extra.items()
                for value in values
            ),
            ("Accept-Encoding", "identity" if self._cluster.disable_compression else ""),
        ]
        if any(character < " " for _, value in headers for character in value):
            raise ValueError("as, as-uid, as-groups and as-user-extra must not hold control characters")
        return tuple((name, value) for name, value in headers if value)

    def _auth_provider(self, provider: dict[str, Any]) -> tuple[dict[str, Any], Callable[[object], None]]:
        """Return a copy that the library understands, and the function that saves the tokens which it renews."""
        stored = provider.get("config") or {}
        # A public OIDC client has no secret, and the library reads the issuer's CA only as data.
        config = {"client-secret": ""} | stored
        if path := stored.get("idp-certificate-authority"):
            config.setdefault("idp-certificate-authority-data", _encoded_file(path))

        # An OIDC refresh token works once, so the next one must be saved. The library's own persister raises TypeError.
        def save(_: object) -> None:
            stored.update({key: config[key] for key in _RENEWED_BY_PROVIDERS if key in config})
            self._merger.save_changes()

        return {"name": provider["name"], "config": config}, save


def _given_fields(entry: object, type_: type[Struct], what: str) -> dict[str, Any]:
    """Leave out the empty fields, which count as absent, and warn of the unknown ones."""
    if not isinstance(entry, dict | None):
        raise ValueError(f"{what} must be a mapping")
    given = {key: value for key, value in (entry or {}).items() if value not in (None, "")}
    known = {each.encode_name for each in msgspec.structs.fields(type_)}
    if unknown := [str(key) for key in given if key not in known]:
        _warn(f"{what} has unknown fields, which kubectl ignores too: {', '.join(unknown)}")
    return {key: value for key, value in given.items() if key in known}


def _resolve_paths(entry: _Entry, folder: Path) -> None:
    """A path is relative to the file that holds it, whichever folder we run in."""
    for name in ("certificate_authority", "client_certificate", "client_key", "token_file"):
        if path := getattr(entry, name, ""):
            setattr(entry, name, str(folder / path))
    # A bare name is looked up in PATH.
    if isinstance(entry, _User) and entry.exec and os.sep in entry.exec.command:
        entry.exec.command = str(folder / entry.exec.command)


def _encoded_file(path: str) -> str:
    return base64.b64encode(Path(path).read_bytes()).decode()


def _warn(problem: str) -> None:
    log.warning("kubeconfig_problem", error=problem)
