"""Stays on the host while a node runs: gives it cgroups and namespaces, ends it on time, and cleans up after it.

Usage: python -m tests.support.node.supervisor NAME [OWNER_PID]
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.support.node.state import NodeState
from tests.support.waiting import wait_for

NAMESPACES = ("--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup")


def own_cgroups():
    """Map each cgroup v1 hierarchy, such as `cpu,cpuacct` or `name=systemd`, to this process's path in it."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {hierarchy: path for _, hierarchy, path in entries if hierarchy}


def create_cgroups(created):
    """Children of our own cgroups become the node's root, so it stays within the caller's limits."""
    for hierarchy, path in own_cgroups().items():
        parent = Path("/sys/fs/cgroup", hierarchy.removeprefix("name="), path.lstrip("/"))
        cgroup = parent / f"shunter-node-{os.getpid()}"
        cgroup.mkdir()
        created.append(cgroup)
        if "cpuset" in hierarchy:
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (cgroup / setting).write_text((parent / setting).read_text())


def remove_cgroups(cgroups):
    for cgroup in cgroups:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
    return not any(cgroup.exists() for cgroup in cgroups)


def supervise(state, owner):
    # Taken from the loop below, so that no signal interrupts the clean-up.
    stop_signals = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    cgroups = []

    def prepare_child():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    # A chain of parent-death signals ends the node even if this process is killed.
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, sys.executable, "-P", "-m", "tests.support.node.machine", state.name]
    try:
        create_cgroups(cgroups)
        with subprocess.Popen(command, preexec_fn=prepare_child) as node:
            try:
                state.member_file.write_text(str(node.pid))
                while node.poll() is None and state.seconds_left > 0 and owner in (None, os.getppid()):
                    if signal.sigtimedwait(stop_signals, 0.5):
                        break
            finally:
                node.kill()
    finally:
        state.ready.unlink(missing_ok=True)
        wait_for(lambda: remove_cgroups(cgroups), "the node's processes to end")
        # Unpacked images and pods' volumes: large, and of no use for inspection.
        shutil.rmtree(state.folder / "var" / "lib", ignore_errors=True)
        print(f"stopped at {time.strftime('%X')}")


def main(name, owner=None):
    state = NodeState(name)
    with state.supervisor_file.open("w") as lock:
        print(os.getpid(), file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        supervise(state, owner and int(owner))


if __name__ == "__main__":
    main(*sys.argv[1:])
