"""Install pinned programs from conda-forge into the user's cache, each when it is first needed."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from shunter.sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34.3"
OVERRIDE_VARIABLE = "SHUNTER_K8S_BIN"

Progress = Callable[[str, int, int | None], None]
"""Told a package's name, the bytes downloaded and the total if known. Called from another thread."""


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    version: str
    programs: tuple[str, ...]


PACKAGES = (
    Package("etcd", "3.4.16", ("etcd", "etcdctl")),
    Package(
        "kubernetes-server",
        KUBERNETES_VERSION,
        ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"),
    ),
    Package("kubernetes-client", KUBERNETES_VERSION, ("kubectl",)),
    Package("kubernetes-helm", "4.2.0", ("helm",)),
    Package("coredns", "1.8.4", ("coredns",)),
    Package("prometheus", "2.34.0", ("prometheus",)),
)
_PACKAGE_OF = {program: package for package in PACKAGES for program in package.programs}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shunter")


def ensure_programs(*names: str, progress: Progress | None = None) -> dict[str, Path]:
    """Return the path of each program, downloading those that are missing. Concurrent callers share one download."""
    if unknown := [name for name in names if name not in _PACKAGE_OF]:
        raise SandboxError(f"no package is known for {', '.join(unknown)}; known: {', '.join(_PACKAGE_OF)}")
    if folder := os.environ.get(OVERRIDE_VARIABLE):
        return _find_in(Path(folder).absolute(), names)
    return {name: ensure_package(_PACKAGE_OF[name], progress) / "bin" / name for name in names}


def _find_in(folder: Path, names: tuple[str, ...]) -> dict[str, Path]:
    if missing := [name for name in names if not shutil.which(name, path=folder)]:
        raise SandboxError(f"{OVERRIDE_VARIABLE} names {folder}, which lacks {', '.join(missing)}")
    return {name: folder / name for name in names}


def ensure_package(package: Package, progress: Progress | None = None) -> Path:
    """Return the folder in which the package is installed."""
    prefix = cache_folder() / "programs" / f"{package.name}-{package.version}"
    # Written last, so that an interrupted install is never taken for a whole one.
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install_on_own_loop(package, prefix, progress)
                marker.touch()
    except Exception as error:  # rattler's errors share no base class.
        raise SandboxError(
            f"cannot install {package.name} {package.version} from conda-forge: {error}\n"
            f"To use programs of your own, set {OVERRIDE_VARIABLE} to their folder."
        ) from error
    return prefix


def _install_on_own_loop(package: Package, prefix: Path, progress: Progress | None) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        # The download runs in the caller's thread when possible, so that Ctrl-C cancels it.
        asyncio.run(_install(package, prefix, progress))
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(package, prefix, progress)).result()


async def _install(package: Package, prefix: Path, progress: Progress | None) -> None:
    import rattler  # rattler is imported here, because it is slow to import and is needed only for the first download.

    class Reporter(rattler.InstallerReporter):
        def __init__(self) -> None:
            self.names: dict[int, str] = {}

        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            self.names[operation] = package_name
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            if progress:
                progress(self.names[download_idx], done, total)

    records = await rattler.solve(
        ["conda-forge"],
        [f"{package.name} =={package.version}"],
        gateway=rattler.Gateway(cache_dir=cache_folder() / "conda" / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    reporter = Reporter()  # type: ignore[abstract]  # The other callbacks are optional.
    await rattler.install(records, prefix, cache_dir=cache_folder() / "conda" / "packages", reporter=reporter)
