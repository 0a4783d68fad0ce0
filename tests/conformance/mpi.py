"""The software that MPI needs in a pod: an SSH server, and each implementation with mpi4py."""

import platform
import subprocess
from functools import cache

from shunter.sandbox.programs import Package, cache_folder, ensure_package
from tests.support.node import images
from tests.support.node.host import locked, run

OPEN_MPI = {"openmpi-bin": "mpirun", "python3-mpi4py": "/usr/lib/python3/dist-packages/mpi4py"}
"""Debian's packages of Open MPI 4."""
PACKAGES = {
    "open-mpi-5": Package("openmpi", "5.0.8", ()),
    "mpich": Package("mpich", "4.3.2", ()),
    "intel": Package("impi_rt", "2021.17.0", ()),
}
IMPLEMENTATIONS = ("open-mpi-4", *PACKAGES)
SSH_PORT = 2222
SSH_SERVER = cache_folder() / "openssh-server"


@cache
def import_ssh_image(built_in):
    """Return the name of an image that has sshd and its settings, and takes its programs from the host."""
    built_in.install_debian_packages(
        OPEN_MPI | {"openssh-client": "ssh", "libwrap0": f"/usr/lib/{platform.machine()}-linux-gnu/libwrap.so.0"}
    )
    folder = SSH_SERVER
    with built_in.outside(), locked("apt"):
        # Unpacked rather than installed, which would start a server on this machine.
        if not (folder / "usr/sbin/sshd").exists():
            folder.mkdir(exist_ok=True)
            subprocess.run(["apt-get", "update"], capture_output=True, check=False)
            subprocess.run(["apt-get", "download", "openssh-server"], cwd=folder, capture_output=True, check=True)
            run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    homes = {"root": (0, "/root"), "mpiuser": (1000, "/home/mpiuser"), "sshd": (100, "/run/sshd")}
    files = {
        "opt/sshd": folder / "usr/sbin/sshd",
        "run/sshd/empty": "",
        "etc/passwd": "".join(f"{user}:x:{uid}:{uid}::{home}:/bin/sh\n" for user, (uid, home) in homes.items()),
        "etc/ssh/ssh_config": f"Port {SSH_PORT}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
        "etc/ssh/sshd_config": f"Port {SSH_PORT}\nHostKey /root/.ssh/id_rsa\nStrictModes no\nPidFile none\n",
    }
    for _, home in homes.values():
        files[f"{home}/.sshd_config"] = f"Port {SSH_PORT}\nHostKey {home}/.ssh/id_rsa\nStrictModes no\nPidFile none\n"
    links = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}
    return built_in.import_image(images.small_image("localhost/mpi-ssh:1", files, links))


def with_mpi(built_in, name, templates):
    """Give these pod templates one implementation. Return the command that starts Python as each rank."""
    image, venv, prefix, python = import_ssh_image(built_in), "/usr", "/usr", ["/usr/bin/python3"]
    if name in PACKAGES:
        venv = built_in.venv("mpi4py")
        with built_in.outside():
            prefix = ensure_package(PACKAGES[name])
        python = ["/usr/bin/env", f"LD_LIBRARY_PATH={prefix}/lib", f"{venv}/bin/python"]
    for template in templates:
        built_in.with_python(template, venv, [prefix, "/etc/openmpi"])["spec"]["containers"][0]["image"] = image
    options = ["--allow-run-as-root", "--bind-to", "none"] if name.startswith("open-mpi") else []
    return [f"{prefix}/bin/mpiexec", *options, *python]
