"""MPI over SSH, for MPIJob v2beta1 and for a TrainJob's MPI policy: the key, the hostfile and the variables."""

from base64 import b64encode
from collections.abc import Iterable
from enum import StrEnum

from shunter.controller.api.values import JsonObject

CONFIG_FOLDER = "/etc/mpi"
HOSTFILE = "hostfile"
NAME_WAITER = "wait-for-dns"
_HOSTFILE_PATH = f"{CONFIG_FOLDER}/{HOSTFILE}"
_SSH_OPTIONS = "-o ConnectionAttempts=10"
_PRIVATE_KEY, _PUBLIC_KEY = "ssh-privatekey", "ssh-publickey"

# A pod's name reaches DNS only after the pod has started. Until then, mpirun takes the launcher's own line in the
# hostfile for another host, tries ssh, and fails. After a minute, or with no getent, we let it try anyway.
WAIT_FOR_OWN_NAME = """\
command -v getent >/dev/null || exit 0
tries=60
until getent hosts "$1" || [ "$tries" -eq 0 ]; do
  sleep 1
  tries=$((tries - 1))
done
"""


class Implementation(StrEnum):
    OPEN_MPI = "OpenMPI"
    INTEL = "Intel"
    MPICH = "MPICH"


def hostfile(implementation: Implementation, hosts: Iterable[str], slots: int) -> str:
    separator = " slots=" if implementation is Implementation.OPEN_MPI else ":"
    return "".join(f"{host}{separator}{slots}\n" for host in hosts)


def launcher_variables(implementation: Implementation, slots: int) -> dict[str, object]:
    """Return the variables that Kubeflow's operators set too."""
    match implementation:
        case Implementation.OPEN_MPI:
            return {
                "OMPI_MCA_orte_default_hostfile": _HOSTFILE_PATH,
                "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
                "OMPI_MCA_orte_set_default_slots": slots,
                "OMPI_MCA_plm_rsh_args": _SSH_OPTIONS,
            }
        case Implementation.INTEL:
            return {
                "I_MPI_HYDRA_HOST_FILE": _HOSTFILE_PATH,
                "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _SSH_OPTIONS,
                "I_MPI_PERHOST": slots,
            }
        case Implementation.MPICH:
            return {"HYDRA_HOST_FILE": _HOSTFILE_PATH, "HYDRA_LAUNCH_EXTRA_ARGS": _SSH_OPTIONS}


def open_mpi_5_variables(launcher: JsonObject, *, trains: bool) -> dict[str, object]:
    """Open MPI 5 starts its ranks with PRRTE, which has other names for the same settings.

    Kubeflow leaves these to the user, so those that the container has already stay as they are.
    """
    variables: dict[str, object] = {
        "PRTE_MCA_prte_default_hostfile": _HOSTFILE_PATH,
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_plm_ssh_args": _SSH_OPTIONS,
    }
    if trains:
        # Without a look-up, PRRTE does not know the launcher's line in the hostfile for its own, and tries ssh.
        variables["PRTE_MCA_prte_do_not_resolve"] = "false"
    given = [variable.get("name") for variable in launcher.get("env") or ()]
    return {name: value for name, value in variables.items() if name not in given}


def new_key() -> JsonObject:
    """Return the content of a Secret with one key pair, which every pod of the job gets."""
    # cryptography is imported here, because it is slow to import and most processes never make a key.
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    key = ec.generate_private_key(ec.SECP521R1())
    files = {
        _PRIVATE_KEY: key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()),
        _PUBLIC_KEY: key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    }
    data = {name: b64encode(content).decode() for name, content in files.items()}
    return {"type": "kubernetes.io/ssh-auth", "immutable": True, "data": data}


def key_files(private_mode: int) -> list[JsonObject]:
    """Return the `items` of the key's volume. Root owns them, and root's ssh refuses a key that others may read."""
    return [
        {"key": _PRIVATE_KEY, "path": "id_rsa", "mode": private_mode},
        {"key": _PUBLIC_KEY, "path": "id_rsa.pub", "mode": 0o644},
        {"key": _PUBLIC_KEY, "path": "authorized_keys", "mode": 0o644},
    ]


def name_waiter(launcher: JsonObject, address: str) -> JsonObject:
    """Return the init container for a launcher whose own name must be in DNS before it starts.

    It borrows from the launcher, so it needs no other image, passes the same policies, and keeps the QoS class.
    """
    borrowed = {key: launcher.get(key) for key in ("image", "imagePullPolicy", "securityContext", "resources")}
    waiter = borrowed | {
        "name": NAME_WAITER,
        "command": ["/bin/sh", "-c", WAIT_FOR_OWN_NAME, "sh", address],
        # This init container lacks the variables that a subPathExpr refers to, so such mounts are left out.
        "volumeMounts": [mount for mount in launcher["volumeMounts"] if "subPathExpr" not in mount],
    }
    return {key: value for key, value in waiter.items() if value}
