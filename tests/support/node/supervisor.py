"""Stays on the host while a cluster runs: gives it cgroups and namespaces, ends it on time, and cleans up after it.

Usage: python -m tests.support.node.supervisor NAME [OWNER_PID]
"""

import fcntl
import os
import shutil
import signal
import sys
import time

from tests.support.node.namespaces import in_new_namespaces, module_command
from tests.support.node.state import ClusterState


def supervise(state, owner):
    # Taken from the loop below, so that no signal interrupts the clean-up.
    stop_signals = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    try:
        with in_new_namespaces(module_command("cluster_init", state.name), f"shunter-{os.getpid()}") as cluster:
            state.member_file.write_text(str(cluster.pid))
            while cluster.poll() is None and state.seconds_left > 0 and owner in (None, os.getppid()):
                if signal.sigtimedwait(stop_signals, 0.5):
                    break
    finally:
        state.ready.unlink(missing_ok=True)
        for node in state.nodes:
            # Unpacked images are large, and of no use for inspection.
            shutil.rmtree(node.folder / "var" / "lib", ignore_errors=True)
        print(f"stopped at {time.strftime('%X')}")


def main(name, owner=None):
    state = ClusterState(name)
    with state.supervisor_file.open("w") as lock:
        print(os.getpid(), file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        supervise(state, owner and int(owner))


if __name__ == "__main__":
    main(*sys.argv[1:])
