"""What the built-in cluster needs from the machine that it runs on."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from shunter.sandbox.programs import cache_folder

CHECKOUT = Path(__file__).resolve().parents[3]
NAME_A_CLUSTER = "Or name a cluster with SHUNTER_E2E_KUBECONFIG and SHUNTER_E2E_IMAGE (see docs/testing.md)."

# Each package with a file that proves it is there. Docker's own packages provide the first two as well.
NODE_PACKAGES = {
    "containerd": "containerd",
    "runc": "runc",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "busybox-static": "/usr/share/doc/busybox-static",
    "dbus-daemon": "dbus-daemon",
    "iproute2": "ip",
    "nftables": "nft",
    "iptables": "iptables",
}


class ClusterError(Exception):
    """The cluster cannot be set up or used. The message says what to do."""


def check_host():
    if os.geteuid() != 0:
        raise ClusterError(f"A kubelet needs root: run this with sudo. {NAME_A_CLUSTER}")
    if not Path("/sys/fs/cgroup/memory/cgroup.procs").exists():
        raise ClusterError(
            f"The built-in cluster needs cgroup v1, and this machine has none. Use one that has. {NAME_A_CLUSTER}"
        )
    for needed in (CHECKOUT, cache_folder()):
        if any(needed.is_relative_to(hidden) for hidden in ("/run", "/var/lib", "/var/log")):
            raise ClusterError(f"Each node has its own /run, /var/lib and /var/log, so it cannot see {needed}.")


def ensure_debian_packages(packages):
    """Install what is missing. `packages` maps a package to a program's name or an absolute path that it provides."""

    def missing():
        return [
            package
            for package, proof in packages.items()
            if not (Path(proof).exists() if proof.startswith("/") else shutil.which(proof))
        ]

    if not missing():
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise ClusterError(f"Install these Debian packages, or their like: {' '.join(missing())}")
    with locked("apt"):
        if absent := missing():
            apt = ["apt-get", "--quiet", "--yes", "-o", "DPkg::Lock::Timeout=300"]
            # One broken third-party source fails the update, though Debian's own lists arrived.
            subprocess.run([*apt, "update"], capture_output=True, check=False)
            run(*apt, "install", "--no-install-recommends", *absent, env={"DEBIAN_FRONTEND": "noninteractive"})


def run(*command, env=None, timeout=900):
    """Return a program's output, or raise with all that it said."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
    )
    if done.returncode:
        raise ClusterError(
            f"`{' '.join(words)}` exited with {done.returncode}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        )
    return done.stdout


def write_config(path, content):
    """Write text as it is, and anything else as JSON. Return the path."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@contextmanager
def locked(name):
    """Take turns with other test runs on this machine."""
    path = cache_folder() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def fingerprint(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
