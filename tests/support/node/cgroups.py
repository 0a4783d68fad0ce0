"""The cgroups of the cluster and of each node. Only cgroup v1 is supported."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.node.host import run
from tests.support.waiting import wait_for

ROOT = Path("/sys/fs/cgroup")


@contextmanager
def child_cgroups(name):
    """Make a child of our own cgroup in each hierarchy, so that what runs in it stays within the caller's limits.

    Leaving the context waits until every process in them has ended.
    """
    created = []
    try:
        for hierarchy, path in _own_cgroups().items():
            parent = _mount_point(hierarchy) / path.lstrip("/")
            cgroup = parent / name
            cgroup.mkdir()
            created.append(cgroup)
            if "cpuset" in hierarchy:
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / setting).write_text((parent / setting).read_text())
        yield created
    finally:
        wait_for(lambda: _remove(created), f"the processes of {name} to end")


def join_cgroups(cgroups):
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")


def mount_sys():
    """Mount /sys anew, so that it shows this process's network namespace, and its cgroups as the root ones."""
    run("umount", "--recursive", ROOT)
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("mount", "-t", "tmpfs", "tmpfs", ROOT)
    for hierarchy in _own_cgroups():
        options = f"none,{hierarchy}" if hierarchy.startswith("name=") else hierarchy
        _mount_point(hierarchy).mkdir()
        run("mount", "-t", "cgroup", "-o", options, "cgroup", _mount_point(hierarchy))


def _own_cgroups():
    """Map each hierarchy, such as `cpu,cpuacct` or `name=systemd`, to this process's path in it."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {hierarchy: path for _, hierarchy, path in entries if hierarchy}


def _mount_point(hierarchy):
    return ROOT / hierarchy.removeprefix("name=")


def _remove(cgroups):
    for cgroup in cgroups:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
    return not any(cgroup.exists() for cgroup in cgroups)
