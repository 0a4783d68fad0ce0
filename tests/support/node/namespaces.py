"""Start a module as process 1 of new Linux namespaces."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.node.cgroups import child_cgroups, join_cgroups
from tests.support.node.host import ClusterError

NAMESPACES = ("--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup")


def module_command(module, *arguments):
    return [sys.executable, "-P", "-m", f"tests.support.node.{module}", *map(str, arguments)]


@contextmanager
def in_new_namespaces(command, cgroup_name, **options):
    """Yield a process that shares the command's network and mounts. Leaving the context kills all that it started."""
    # A chain of parent-death signals ends the command even if this process is killed.
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
    with child_cgroups(cgroup_name) as cgroups:

        def prepare_child():
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            join_cgroups(cgroups)

        with subprocess.Popen([*unshare, *command], preexec_fn=prepare_child, **options) as process:
            try:
                yield process
            finally:
                process.kill()


def check_is_process_1():
    if os.getpid() != 1:
        raise ClusterError("This would change the host's mounts and network. Only the supervisor may start it.")
