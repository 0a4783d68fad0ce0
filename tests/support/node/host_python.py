"""Run a pod on the host's own software, so that a framework needs a virtual environment but no image."""

import sys
from pathlib import Path

from tests.support.node.host import CHECKOUT, fingerprint
from tests.support.node.images import HOST_IMAGE

SYSTEM_PATHS = ("/usr", "/etc/alternatives", "/etc/ld.so.cache")


def with_python(template, venv, paths=()):
    """Edit a pod template in place, and return it.

    Each container gets the host's /usr, the virtual environment first on its PATH, the checkout's examples/ and any
    further `paths`: all read-only, and where the host has them. It starts in the checkout, so `examples/...` resolves.
    """
    wanted = [Path(path) for path in (*SYSTEM_PATHS, sys.base_prefix, venv, CHECKOUT / "examples", *paths)]
    mounted = {
        f"host-{fingerprint(str(path))}": str(path)
        for path in wanted
        if not any(other in path.parents for other in wanted)
    }
    spec = template["spec"]
    _add(spec, "volumes", [{"name": name, "hostPath": {"path": path}} for name, path in mounted.items()])
    for container in spec["containers"]:
        container["image"] = HOST_IMAGE
        container.setdefault("workingDir", str(CHECKOUT))
        mounts = [{"name": name, "mountPath": path, "readOnly": True} for name, path in mounted.items()]
        _add(container, "volumeMounts", mounts)
        env = {"PATH": f"{venv}/bin:/usr/sbin:/usr/bin", "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
        _add(container, "env", [{"name": name, "value": value} for name, value in env.items()])
    return template


def _add(parent, field, entries):
    """What the template already has wins, which also makes a second call harmless."""
    present = {entry["name"] for entry in parent.get(field, ())}
    parent[field] = [*parent.get(field, ()), *(entry for entry in entries if entry["name"] not in present)]
